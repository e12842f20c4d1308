"""Renders a report as HTML, as CSV and as a message."""

import csv
import io
import math
import re
from collections.abc import Sequence
from datetime import date, datetime
from functools import cache
from types import SimpleNamespace
from typing import Any, NamedTuple
from zoneinfo import ZoneInfo

import jinja2

from podlight.explain.advice import count_no_advice, describe_saving
from podlight.explain.errors import describe_spread, name_error
from podlight.explain.glue_report import describe_glue_counts, describe_glue_job
from podlight.explain.history import describe_slowed_task
from podlight.explain.report import (
    COST_PARTS,
    DayTotals,
    Figures,
    Report,
    choose_recommendations,
    describe_change,
    describe_outcome_name,
    describe_period,
    has_several_installs,
    list_cost_parts,
    list_failures,
    name_previous_period,
)
from podlight.explain.run_sentences import describe_late_dag
from podlight.explain.workers import describe_workers
from podlight.model import units
from podlight.model.units import format_money
from podlight.tracker.message import Message, Text

_PAGE_TASKS = 200
_MAIL_TASKS = 25
"""Gmail cuts a message off at about 100 kB."""
_MOST_COLUMNS = 31
_CHART_PIXELS = 120
_CONTROL = re.compile(r"[\x00-\x09\x0b-\x1f\x7f-\x9f]")
_CSV_NAMES = ("install", "team", "owner", "dag_id", "task_id", "component")


class ChartColumn(NamedTuple):
    """One column of a chart, in pixels, beside that of the period before."""

    label: str
    value: float
    parts: list[tuple[str, int]]
    before: int


def _chart(report: Report, parts: dict[str, Any]) -> list[ChartColumn]:
    """*parts* gives, for the name of each, its value on a day."""
    step = math.ceil(len(report.period.days) / _MOST_COLUMNS)

    def add(days: Sequence[DayTotals], at: int) -> dict[str, float]:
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
        bars.append(
            ChartColumn(label, sum(own.values()), stack, round(sum(earlier.values()) * scale))
        )
    return bars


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
        amount=format_money,
        glue_job=describe_glue_job,
        saving=describe_saving,
        outcome=describe_outcome_name,
        late_dag=describe_late_dag,
        workers=describe_workers,
        number=units.format_number,
        bytes=units.format_bytes,
        seconds=units.format_seconds,
        slowed_task=describe_slowed_task,
        error_name=name_error,
        error_spread=describe_spread,
        counted=units.format_count,
    )
    return environment.get_template("report.html")


def render_html(report: Report, most_tasks: int = _PAGE_TASKS) -> str:
    """Tables with inline styles, which is what mail clients show: no script, image or SVG."""
    costs = {name: lambda day, name=name: getattr(day, name) for name in COST_PARTS}
    attempts = {
        "used": lambda day: day.attempts - day.failures,
        "failed": lambda day: day.failures,
    }
    page = _load_template().render(
        report=report,
        cost_parts=list_cost_parts(report),
        glue_counts=describe_glue_counts(report.glue),
        period=describe_period(report),
        previous_name=name_previous_period(report),
        compare=lambda name: describe_change(report, name),
        cost_bars=_chart(report, costs),
        attempt_bars=_chart(report, attempts),
        recommendations=choose_recommendations(report),
        no_advice=count_no_advice(report.advice),
        failures=list_failures(report),
        most_tasks=most_tasks,
        several=has_several_installs(report),
    )
    return _CONTROL.sub("\ufffd", page)


def render_csv(report: Report) -> str:
    """A row for each task, component and Glue job, so the `cost` column adds up to the whole."""
    zone, period = ZoneInfo(report.timezone), report.period
    bounds = [
        datetime.fromtimestamp(at, zone).isoformat(timespec="seconds")
        for at in (period.since, period.until)
    ]
    figures = Figures.__struct_fields__
    text = io.StringIO()
    writer = csv.writer(text, quoting=csv.QUOTE_NONNUMERIC)
    writer.writerow((*_CSV_NAMES, *figures, "currency", "since", "until", "partial"))
    jobs = [
        SimpleNamespace(
            install=job.install,
            component=f"glue: {job.account}/{job.job}",
            **dict.fromkeys(figures, 0) | dict.fromkeys(("cost", "glue"), job.cost_outside_tasks),
        )
        for job in report.glue.jobs
        if job.cost_outside_tasks
    ]
    for row in (*report.tasks, *report.components, *jobs):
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
    cost, change = format_money(totals.cost, currency), describe_change(report, "cost")
    lines = [
        f"{describe_period(report)} ({report.timezone})",
        f"Partial: {report.period.why_partial}" if report.period.partial else "",
        f"Estimated cost: {cost}" + (change and f" ({change} on {name_previous_period(report)})"),
        f"{totals.attempts:,} attempts, of which {totals.failures:,} failed",
        *(
            f"{row.dag_id}.{row.task_id} ({row.install}): {format_money(row.cost, currency)}"
            for row in report.tasks[:5]
        ),
        *(
            f"Glue job {row.job} ({row.install}): {format_money(row.cost, currency)}"
            for row in report.glue.jobs[:3]
        ),
        *(
            f"{one.task.dag_id}.{one.task.task_id} ({one.task.install}): "
            f"{units.format_count(one.attempts, 'failure')}, {one.cause}"
            for one in list_failures(report)[:3]
        ),
        *(
            f"New error in {describe_spread(one)}: {name_error(one)}"
            for one in report.new_errors[:3]
        ),
        *(
            f"{one.title} ({one.install}): {describe_saving(one.weekly_saving, currency)}"
            for one in choose_recommendations(report)[:3]
        ),
    ]
    partial = " (partial)" if report.period.partial else ""
    return Message(
        f"Airflow report for {report.scope}: about {cost}{partial}",
        "info",
        [Text(line) for line in lines if line],
        render_html(report, _MAIL_TASKS),
    )
