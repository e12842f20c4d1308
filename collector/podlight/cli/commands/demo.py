"""`podlight demo`."""

from pathlib import Path
from typing import Annotated

import typer

from podlight.cli.options import Config
from podlight.model.errors import PodlightError


def command(
    once: Annotated[bool, typer.Option("--once", help="Exit after the table of attempts.")] = False,
    folder: Annotated[
        Path, typer.Option(help="Where the demo keeps its files. Each start replaces them.")
    ] = Path(".podlight"),
    port: Annotated[
        int, typer.Option(min=0, max=65535, help="The port of Airflow's UI. 0 is any free one.")
    ] = 0,
    dags: Annotated[
        Path | None, typer.Option(help="Run the DAGs in this folder, instead of the examples.")
    ] = None,
    runs: Annotated[
        int | None, typer.Option(min=1, help="With --dags: how often to run each. Default: once.")
    ] = None,
    config: Config = None,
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
