"""Implements `podlight exporter`, which runs the exporter, or copies its ledger."""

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
@click.option(
    "--move-ledger",
    is_flag=True,
    help="Only copy the SQLite ledger, while no exporter runs, to an empty exporter.ledger_url.",
)
@options.config
def command(backup: bool, restore: bool, move_ledger: bool, config: Path | None) -> None:
    """Keep the ledger of attempts, serve their metrics and write their closing lines."""
    from podlight.config.load import load_settings
    from podlight.ledger import backup as backups

    settings = load_settings(config)
    if move_ledger:
        from podlight.ledger import moving

        if backup or restore:
            raise PodlightError("--move-ledger goes with neither --backup nor --restore")
        if (rows := moving.move_ledger(settings)) is None:
            return print("This ledger was already moved to PostgreSQL.")
        return print(f"Copied {rows:,} rows to PostgreSQL. The SQLite file is no longer used.")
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
