"""A report as HTML, as CSV and as a message."""

import csv
import io
import math
import re
from collections.abc import Sequence
from datetime import date, datetime
from functools import cache
from typing import Any, NamedTuple
from zoneinfo import ZoneInfo

import jinja2

from podlight.model import units
from podlight.tracker.advice.wording import Tip, describe_saving, list_tips
from podlight.tracker.cost.pricing import format_amount
from podlight.tracker.message import Message, Text
from podlight.tracker.periods import format_moment
from podlight.tracker.report.types import Day, Figures, Report, Span

PARTS = ("used", "idle", "startup", "failed", "components")
_PAGE_TASKS = 200
_MAIL_TASKS = 25
"""Gmail cuts a message off at about 100 kB."""
_MOST_COLUMNS = 31
_CHART_PIXELS = 120
_CONTROL = re.compile(r"[\x00-\x09\x0b-\x1f\x7f-\x9f]")
_CSV_NAMES = ("install", "team", "owner", "dag_id", "task_id", "component")


class Bar(NamedTuple):
    """One column of a chart, in pixels, beside that of the period before."""

    label: str
    value: float
    parts: list[tuple[str, int]]
    before: int


def _chart(report: Report, parts: dict[str, Any]) -> list[Bar]:
    """*parts* gives, for the name of each, its value on a day."""
    step = math.ceil(len(report.period.days) / _MOST_COLUMNS)

    def add(days: Sequence[Day], at: int) -> dict[str, float]:
        return {name: sum(map(value, days[at : at + step])) for name, value in parts.items()}

    starts = range(0, len(report.period.days), step)
    now, before = ([add(one.days, at) for at in starts] for one in (report.period, report.previous))
    scale = _CHART_PIXELS / (max(sum(one.values()) for one in now + before) or 1)
    bars = []
    for at, own, earlier in zip(starts, now, before, strict=True):
        day = date.fromisoformat(report.period.days[at].date)
        label = f"{day:%a} {day.day}" if len(starts) <= 8 else f"{day.day} {day:%b}"
        heights = [(name, round(value * scale)) for name, value in reversed(own.items())]
        stack = [(name, pixels) for name, pixels in heights if pixels > 0]
        bars.append(Bar(label, sum(own.values()), stack, round(sum(earlier.values()) * scale)))
    return bars


def _describe_span(span: Span, report: Report) -> str:
    zone = ZoneInfo(report.timezone)
    return f"{format_moment(span.since, zone)} to {format_moment(span.until, zone)}"


def _name_previous(report: Report) -> str:
    days = round((report.period.until - report.period.since) / 86400, 1)
    return "the week before" if days == 7 else "the period before"


def _compare(report: Report, name: str) -> str:
    """A change is given only between two periods that the data covers."""
    now, before = (getattr(span.totals, name) for span in (report.period, report.previous))
    if report.period.partial or report.previous.partial or not before:
        return ""
    change = round((now - before) / before * 100)
    return f"{'▲' if change > 0 else '▼'} {abs(change):,}%" if change else "no change"


def _list_savings(report: Report) -> list[Tip]:
    return [tip for tip in list_tips(report.advice, 6) if tip.weekly_saving > 0][:5]


@cache
def _load_template() -> jinja2.Template:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("podlight.tracker.report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(
        amount=format_amount,
        number=units.format_number,
        bytes=units.format_bytes,
        seconds=units.format_seconds,
        counted=units.format_count,
    )
    return environment.get_template("report.html")


def render_html(report: Report, most_tasks: int = _PAGE_TASKS) -> str:
    """Tables with inline styles, which is what mail clients show: no script, image or SVG."""
    costs = {name: lambda day, name=name: getattr(day, name) for name in PARTS}
    attempts = {
        "used": lambda day: day.attempts - day.failures,
        "failed": lambda day: day.failures,
    }
    installs = {row.install for row in report.tasks} | {row.install for row in report.components}
    page = _load_template().render(
        report=report,
        span=_describe_span(report.period, report),
        previous_name=_name_previous(report),
        compare=lambda name: _compare(report, name),
        cost_bars=_chart(report, costs),
        attempt_bars=_chart(report, attempts),
        savings=_list_savings(report),
        most_tasks=most_tasks,
        several=len(installs) > 1,
    )
    return _CONTROL.sub("\ufffd", page)


def render_csv(report: Report) -> str:
    """A row for each task and each component, so the `cost` column adds up to the whole."""
    zone, period = ZoneInfo(report.timezone), report.period
    bounds = [
        datetime.fromtimestamp(at, zone).isoformat(timespec="seconds")
        for at in (period.since, period.until)
    ]
    figures = Figures.__struct_fields__
    text = io.StringIO()
    writer = csv.writer(text, quoting=csv.QUOTE_NONNUMERIC)
    writer.writerow((*_CSV_NAMES, *figures, "currency", "since", "until", "partial"))
    for row in (*report.tasks, *report.components):
        writer.writerow(
            (
                *(_keep_text(getattr(row, name, "")) for name in _CSV_NAMES),
                *(round(getattr(row, name), 9) + 0 for name in figures),
                report.currency,
                *bounds,
                str(period.partial).lower(),
            )
        )
    return text.getvalue()


def _keep_text(cell: str) -> str:
    """A spreadsheet runs a cell that begins like a formula, unless an apostrophe comes first."""
    cell = "".join(one if one.isprintable() else " " for one in cell)
    return f"'{cell}" if cell.lstrip().startswith(tuple("=+-@＝＋－＠")) else cell  # noqa: RUF001


def write_message(report: Report) -> Message:
    """Mail gets the whole report, and a chat its headlines."""
    totals, currency = report.period.totals, report.currency
    cost = f"{format_amount(totals.cost)} {currency}"
    change = _compare(report, "cost")
    lines = [
        f"{_describe_span(report.period, report)} ({report.timezone})",
        f"Partial: {report.period.why_partial}" if report.period.partial else "",
        f"Estimated cost: {cost}" + (f" ({change} on {_name_previous(report)})" if change else ""),
        f"{totals.attempts:,} attempts, of which {totals.failures:,} failed",
        *(
            f"{row.dag_id}.{row.task_id} ({row.install}): {format_amount(row.cost)} {currency}"
            for row in report.tasks[:5]
        ),
        *(
            f"{tip.title} ({tip.install}): {describe_saving(tip.weekly_saving, currency)}"
            for tip in _list_savings(report)[:3]
        ),
    ]
    partial = " (partial)" if report.period.partial else ""
    return Message(
        f"Airflow report for {report.scope}: about {cost}{partial}",
        "info",
        [Text(line) for line in lines if line],
        render_html(report, _MAIL_TASKS),
    )
