"""The options that several commands share, and arguments that have a help text."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import click

F = TypeVar("F", bound=Callable[..., Any])

PATH = click.Path(readable=False, path_type=Path)

config = click.option("--config", type=PATH, help="The YAML file. Default: $PODLIGHT_CONFIG.")
json = click.option("--json", is_flag=True, help="Print JSON.")
install = click.option("--install", help="Default: the configured one, or all.")
team = click.option("--team", help="Only this team's installs.")
owner = click.option("--owner", help="Only the tasks of this Airflow owner.")
execution = click.option(
    "--execution",
    type=click.IntRange(0),
    help="Of a run that was deleted and created again: 0 is the first.",
)


class _DescribedArgument(click.Argument):
    def __init__(self, names: list[str], description: str, **attributes: Any) -> None:
        super().__init__(names, **attributes)
        self.description = description


def argument(name: str, help: str, **attributes: Any) -> Callable[[F], F]:
    """As `click.argument`, with a *help* text, which the click of older Airflow images lacks."""
    return click.argument(name, cls=_DescribedArgument, description=help, **attributes)


class Command(click.Command):
    """A command whose help lists its arguments, and which Ctrl-C stops quietly."""

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except KeyboardInterrupt:
            raise SystemExit(130) from None  # Click would print "Aborted!" and exit with 1.

    def get_short_help_str(self, limit: int = 0) -> str:
        return self.help or ""  # Click would cut it to one line.

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        described = [one for one in self.params if isinstance(one, _DescribedArgument)]
        if described:
            with formatter.section("Arguments"):
                formatter.write_dl(
                    [(one.human_readable_name, one.description) for one in described]
                )
        super().format_options(ctx, formatter)
