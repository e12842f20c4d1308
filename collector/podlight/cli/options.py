"""The options that several commands share."""

from pathlib import Path
from typing import Annotated

import typer

Config = Annotated[
    Path | None, typer.Option("--config", help="The YAML file. Default: $PODLIGHT_CONFIG.")
]
Json = Annotated[bool, typer.Option("--json", help="Print JSON.")]
