"""Implements `podlight doctor`, which prints the findings of each part's checks."""

import os
from collections import Counter
from json import dumps
from pathlib import Path

import click

from podlight.cli import options
from podlight.cli.text import escape_control_chars
from podlight.model.errors import PodlightError
from podlight.model.units import format_count


@click.command(cls=options.Command)
@options.argument(
    "parts",
    nargs=-1,
    metavar="[PART]...",
    help="airflow, agent or exporter. Default: those found here.",
)
@click.option(
    "--at", default="", metavar="HOST", help="Where the agents or the exporter run, if not here."
)
@click.option("--write", is_flag=True, help="Also store one test line in each store.")
@options.json
@options.config
def command(parts: tuple[str, ...], at: str, write: bool, json: bool, config: Path | None) -> None:
    """Find why logs or metrics are missing, and say what to do about it."""
    from podlight.doctor.run import PARTS, run_checks

    if unknown := set(parts) - set(PARTS):
        raise PodlightError(f"{min(unknown)!r} is not one of {', '.join(PARTS)}")
    if config:  # The plugin reads only this.
        os.environ["PODLIGHT_CONFIG"] = str(config)
    rows: list[dict[str, str]] = []
    # Airflow logs to standard output as it loads, which would spoil the findings.
    with open(os.dup(1), "w", buffering=1, errors="backslashreplace") as output:
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
        for part, finding in run_checks(config, parts, at, write):
            if not json:
                heading = "" if rows and rows[-1]["part"] == part else f"{part}\n"
                line = f"{heading}  {finding.status:<8} {finding.check:<11} {finding.detail}"
                remedy = f"\n{'':<20}-> {finding.remedy}" if finding.remedy else ""
                print(escape_control_chars(line + remedy), file=output)
            rows.append({"part": part, **finding._asdict()})
        counts = Counter(row["status"] for row in rows)
        summary = ", ".join(
            (format_count(counts["failed"], "failure"), format_count(counts["warning"], "warning"))
        )
        print(dumps(rows, indent=2) if json else f"\n{summary}", file=output)
    if counts["failed"]:
        raise SystemExit(1)
