"""Lets `python -m podlight` stand for the command."""

from podlight.cli import main

main()
