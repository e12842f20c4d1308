"""Puts the commands together."""

import importlib
import pkgutil
from typing import Annotated

import typer

from podlight.cli import commands


def _print_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print(f"podlight {version('podlight')}")
        raise typer.Exit


_Version = Annotated[
    bool,
    typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version."),
]


def build_app(wanted: list[str]) -> typer.Typer:
    """With the *wanted* commands, or else all. Each module's `command` is a function or a group."""
    app = typer.Typer(
        no_args_is_help=True,
        add_completion=False,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,  # Rich's boxes would double the time that --help takes.
        context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
    )

    @app.callback()
    def podlight(version: _Version = False) -> None:
        """Logs, traces and metrics for Apache Airflow task pods on Kubernetes."""

    names = [module.name for module in pkgutil.iter_modules(commands.__path__)]
    for name in [name for name in names if name in wanted] or names:
        command = importlib.import_module(f"{commands.__name__}.{name}").command
        if isinstance(command, typer.Typer):
            app.add_typer(command, name=name)
        else:
            app.command(name, short_help=command.__doc__)(command)
    return app
