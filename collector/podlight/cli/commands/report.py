"""`podlight report`."""

import sys
from json import dumps
from pathlib import Path
from typing import Annotated

from typer import Option

from podlight.cli.options import Config, Json
from podlight.cli.text import say
from podlight.model.errors import PodlightError

_FORMATS = ("html", "json", "csv")


def command(
    since: Annotated[
        str, Option(help="A date, a time, or an age such as 30d. Default: 7 days before --until.")
    ] = "",
    until: Annotated[str, Option(help="The first moment left out. Default: now.")] = "",
    month: Annotated[str, Option(help="A calendar month, such as 2027-03.")] = "",
    install: Annotated[str | None, Option(help="Default: the configured one, or all.")] = None,
    team: Annotated[str | None, Option(help="Only this team's installs.")] = None,
    owner: Annotated[str | None, Option(help="Only the tasks of this Airflow owner.")] = None,
    form: Annotated[
        str, Option("--format", help="html, json or csv. Default: as --output ends, or html.")
    ] = "",
    output: Annotated[
        Path | None, Option("--output", "-o", help="The file to write. Default: standard output.")
    ] = None,
    json: Json = False,
    config: Config = None,
) -> None:
    """Report what tasks cost in a period, how they ended, and what could be saved."""
    import msgspec

    from podlight.cli.client import ask_tracker
    from podlight.config.load import load_settings
    from podlight.tracker.report import rendering
    from podlight.tracker.report.types import Report
    from podlight.tracker.requests import ReportQuestion

    if json and form.lower() not in ("", "json"):
        raise PodlightError(f"give --json or --format {form}, but not both")
    suffix = output.suffix[1:].lower() if output else ""
    form = "json" if json else form.lower() or {"": "html", "htm": "html"}.get(suffix, suffix)
    if form not in _FORMATS:
        raise PodlightError(f"a report is one of {', '.join(_FORMATS)}, not {form}: see --format")
    settings = load_settings(config)
    question = ReportQuestion(
        install=install or settings.install or None,
        team=team,
        owner=owner,
        since=since,
        until=until,
        month=month,
    )
    report = ask_tracker(settings, "/v1/report", question, Report)
    if not (report.tasks or report.components):
        say(f"nothing ran in that period for {report.scope}")
    if form == "json":
        text = dumps(msgspec.to_builtins(report), indent=2) + "\n"
    else:
        text = rendering.render_csv(report) if form == "csv" else rendering.render_html(report)
    if not output or str(output) == "-":
        sys.stdout.buffer.write(text.encode())
        return
    try:
        output.write_bytes(text.encode())
    except OSError as error:
        raise PodlightError(f"cannot write {output}: {error.strerror}") from None
    print(f"Wrote the report to {output}")
