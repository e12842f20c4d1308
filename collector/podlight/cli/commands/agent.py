"""`podlight agent`."""

from pathlib import Path

import click

from podlight.cli import options
from podlight.cli.agent_start import run_agent


@click.command(cls=options.Command)
@options.config
def command(config: Path | None) -> None:
    """Ship this node's pod logs to the stores, and their facts to the exporter."""
    run_agent(config)
