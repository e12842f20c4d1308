"""Implements `podlight exporter`, which runs the exporter, or backs up or restores its ledger."""

import logging
import sys
from pathlib import Path

import click

from podlight.cli import options
from podlight.model.errors import PodlightError


@click.command(cls=options.Command)
@click.option(
    "--backup", is_flag=True, help="Only write a copy of the SQLite ledger to standard output."
)
@click.option(
    "--restore", is_flag=True, help="Only read such a copy from standard input, for the next start."
)
@options.config
def command(backup: bool, restore: bool, config: Path | None) -> None:
    """Keep the ledger of attempts, serve their metrics and write their closing lines."""
    from podlight.config.load import load_settings
    from podlight.ledger import backup as backups

    settings = load_settings(config)
    if backup or restore:
        if backup == restore or (sys.stdout if backup else sys.stdin).isatty():
            raise PodlightError("use either `--backup > FILE` or `--restore < FILE`")
        if backup:
            return backups.back_up(settings, sys.stdout.buffer)
        backups.restore(settings, sys.stdin.buffer)
        return print("The backup is valid. It replaces the ledger when the exporter next starts.")

    from podlight.exporter.app import run_exporter

    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(levelname)s %(message)s")
    logging.getLogger("alembic").setLevel(logging.WARNING)
    backups.remove_leftovers(settings)
    return run_exporter(settings)
