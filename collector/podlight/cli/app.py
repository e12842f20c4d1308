"""Puts the commands together."""

import importlib
import os

import click

from podlight.cli import commands


def build_app(wanted: list[str]) -> click.Group:
    """Return the `podlight` command, with the *wanted* subcommands or else all of them."""

    @click.group(context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100})
    @click.version_option(
        package_name="podlight", message="podlight %(version)s", help="Print the version."
    )
    def podlight() -> None:
        """Logs, traces and metrics for Apache Airflow task pods on Kubernetes."""

    files = os.listdir(commands.__path__[0])
    names = [file.removesuffix(".py") for file in files if file[0] != "_" and file.endswith(".py")]
    for name in [name for name in names if name in wanted] or names:
        podlight.add_command(importlib.import_module(f"{commands.__name__}.{name}").command, name)
    return podlight
