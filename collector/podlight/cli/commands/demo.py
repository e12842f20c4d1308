"""`podlight demo`."""

from pathlib import Path

import click

from podlight.cli import options
from podlight.model.errors import PodlightError


@click.command(cls=options.Command)
@click.option("--once", is_flag=True, help="Exit after the table of attempts.")
@click.option(
    "--folder",
    default=Path(".podlight"),
    show_default=True,
    type=options.PATH,
    help="Where the demo keeps its files. Each start replaces them.",
)
@click.option(
    "--port",
    default=0,
    type=click.IntRange(0, 65535),
    help="The port of Airflow's UI. 0 is any free one.",
)
@click.option(
    "--dags", type=options.PATH, help="Run the DAGs in this folder, instead of the examples."
)
@click.option(
    "--runs", type=click.IntRange(1), help="With --dags: how often to run each. Default: once."
)
@options.config
def command(
    once: bool, folder: Path, port: int, dags: Path | None, runs: int | None, config: Path | None
) -> None:
    """Run a real Airflow, agent and exporter on this machine, with example DAGs or your own."""
    import importlib.util

    if runs and not dags:
        raise PodlightError("--runs needs --dags FOLDER")
    if not importlib.util.find_spec("airflow"):
        raise ModuleNotFoundError(name="airflow")
    from podlight.config.load import load_settings
    from podlight.demo.run import OwnDags, run_demo

    run_demo(load_settings(config), folder, port, once, OwnDags(dags, runs or 1) if dags else None)
