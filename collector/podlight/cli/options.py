"""The options that several commands share."""

from pathlib import Path
from typing import Annotated

import typer

Config = Annotated[
    Path | None, typer.Option("--config", help="The YAML file. Default: $PODLIGHT_CONFIG.")
]
Json = Annotated[bool, typer.Option("--json", help="Print JSON.")]
InstallName = Annotated[str | None, typer.Option(help="Default: the configured one, or all.")]
Team = Annotated[str | None, typer.Option(help="Only this team's installs.")]
Owner = Annotated[str | None, typer.Option(help="Only the tasks of this Airflow owner.")]
ExecutionNumber = Annotated[
    int | None,
    typer.Option(min=0, help="Of a run that was deleted and created again: 0 is the first."),
]
