"""The `podlight` command."""

import importlib
import pkgutil
import sys

import typer

from podlight.cli import commands
from podlight.model.errors import PodlightError

_EXTRAS = {"airflow": "demo", "grafana_client": "grafana"}


def build_app(names: list[str]) -> typer.Typer:
    """An application with these commands. Each module's `command` is a function or a group."""
    app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)

    @app.callback()
    def podlight() -> None:
        """Logs, traces and metrics for Apache Airflow task pods on Kubernetes."""

    for name in names:
        command = importlib.import_module(f"{commands.__name__}.{name}").command
        if isinstance(command, typer.Typer):
            app.add_typer(command, name=name)
        else:
            app.command(name)(command)
    return app


def main() -> None:
    names = [module.name for module in pkgutil.iter_modules(commands.__path__)]
    try:
        build_app([name for name in names if [name] == sys.argv[1:2]] or names)(
            prog_name="podlight"
        )
    except PodlightError as error:
        sys.exit(f"podlight: {error}")
    except ModuleNotFoundError as error:
        extra = _EXTRAS.get(error.name or "", "collector")
        sys.exit(f"podlight: {error.name} is missing: install Podlight with its `{extra}` extra")
