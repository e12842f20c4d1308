"""`podlight report`."""

import sys
from json import dumps
from pathlib import Path

import click

from podlight.cli import options
from podlight.cli.text import print_note
from podlight.model.errors import PodlightError

_FORMATS = ("text", "html", "json", "csv")


@click.command(cls=options.Command)
@click.option(
    "--since",
    default="",
    help="A date, a time, or an age such as 30d. Default: 7 days before --until.",
)
@click.option("--until", default="", help="The first moment left out. Default: now.")
@click.option("--month", default="", help="A calendar month, such as 2027-03.")
@options.install
@options.team
@options.owner
@click.option(
    "--format",
    "form",
    default="",
    help="text, html, json or csv. Default: as --output ends; or else "
    "text on a terminal, and html elsewhere.",
)
@click.option(
    "--output", "-o", type=options.PATH, help="The file to write. Default: standard output."
)
@options.json
@options.config
def command(
    since: str,
    until: str,
    month: str,
    install: str | None,
    team: str | None,
    owner: str | None,
    form: str,
    output: Path | None,
    json: bool,
    config: Path | None,
) -> None:
    """Report what tasks cost in a period, how they ended, and what could be saved."""
    import msgspec

    from podlight.cli.client import fetch_answer
    from podlight.cli.report_views import format_report
    from podlight.config.load import load_settings
    from podlight.explain.report import Report
    from podlight.tracker.requests import ReportRequest

    if json and form.lower() not in ("", "json"):
        raise PodlightError(f"give --json or --format {form}, but not both")
    suffix = output.suffix[1:].lower() if output else ""
    to_stdout = not output or str(output) == "-"
    default = "text" if to_stdout and sys.stdout.isatty() else "html"
    by_suffix = {"": default, "htm": "html", "txt": "text"}.get(suffix, suffix)
    form = "json" if json else form.lower() or by_suffix
    if form not in _FORMATS:
        raise PodlightError(f"a report is one of {', '.join(_FORMATS)}, not {form}: see --format")
    settings = load_settings(config)
    request = ReportRequest(
        install=install or settings.install or None,
        team=team,
        owner=owner,
        since=since,
        until=until,
        month=month,
    )
    report = fetch_answer(settings, request, Report)
    if not (report.tasks or report.components):
        print_note(f"nothing ran in that period for {report.scope}")
    if form == "json":
        text = dumps(msgspec.to_builtins(report), indent=2) + "\n"
    elif form == "text":
        text = "".join(f"{line}\n" for line in format_report(report))
    else:
        from podlight.tracker.report import rendering

        text = rendering.render_csv(report) if form == "csv" else rendering.render_html(report)
    if not output or to_stdout:
        sys.stdout.buffer.write(text.encode())
        return
    try:
        output.write_bytes(text.encode())
    except OSError as error:
        raise PodlightError(f"cannot write {output}: {error.strerror}") from None
    print(f"Wrote the report to {output}")
