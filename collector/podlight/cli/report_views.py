"""Renders the report and the advice for a terminal."""

import textwrap
from collections.abc import Iterator, Sequence

from podlight.cli.text import escape_control_chars, format_cell, format_table
from podlight.explain.advice import (
    Advice,
    Recommendation,
    count_no_advice,
    describe_no_advice,
    describe_saving,
    list_recommendations,
)
from podlight.explain.errors import describe_spread, name_error
from podlight.explain.glue_report import describe_glue_counts, describe_glue_job
from podlight.explain.history import describe_slowed_task
from podlight.explain.report import (
    Report,
    choose_recommendations,
    describe_change,
    describe_period,
    has_several_installs,
    list_cost_parts,
    list_failures,
    name_previous_period,
)
from podlight.explain.run_sentences import describe_late_dag
from podlight.explain.workers import describe_workers
from podlight.model.units import format_count, format_money, format_seconds

_MOST_ROWS = 10


def format_advice(advice: Advice, list_all: bool) -> Iterator[str]:
    """Each recommendation with its snippet, then why the other tasks have none."""
    recommendations = list_recommendations(advice)
    for one in recommendations:
        yield from _format_recommendation(one, advice.currency)
        yield ""
        if one.snippet:
            yield from (textwrap.indent(escape_control_chars(one.snippet), "    "), "")
    if recommendations:
        yield "Savings are estimates, and can overlap."
    if advice.sizing:
        yield "The snippets need: from kubernetes.client import models as k8s"
    if not advice.no_advice:
        yield from [] if recommendations else ["No advice: no task has run in the last six weeks."]
        return
    yield from [""] if recommendations else []
    if list_all or len(advice.no_advice) <= _MOST_ROWS:
        yield "No advice on size for:"
        rows = [
            (f"[{one.install}] {one.dag_id}.{one.task_id}", describe_no_advice(one))
            for one in advice.no_advice
        ]
        yield from (f"  {line}" for line in format_table(rows))
    else:
        yield f"{count_no_advice(advice)} `podlight advise DAG` says why for each task."


def _format_recommendation(one: Recommendation, currency: str) -> Iterator[str]:
    yield format_cell(
        f"[{one.install}] {one.title}: {describe_saving(one.weekly_saving, currency)}"
    )
    yield from (f"  {format_cell(detail)}" for detail in one.details)


def format_report(report: Report) -> Iterator[str]:
    """The report's main parts as plain text."""
    totals, currency = report.period.totals, report.currency
    yield format_cell(f"Airflow report for {report.scope}")
    yield format_cell(f"{describe_period(report)} ({report.timezone}), cluster {report.cluster}")
    if report.period.partial:
        yield format_cell(f"Partial: {report.period.why_partial}")
    if not (totals.attempts or totals.cost):
        yield from ("", "No attempt ended in this period.")
        return
    figures = {
        "cost": ("Estimated cost", format_money(totals.cost, currency)),
        "attempts": ("Attempts", f"{totals.attempts:,}"),
        "failures": ("Failed attempts", f"{totals.failures:,}"),
        "run_seconds": ("Runtime", format_seconds(totals.run_seconds)),
    }
    rows = []
    for name, cells in figures.items():
        change = describe_change(report, name)
        rows.append((*cells, change and f"{change} on {name_previous_period(report)}"))
    yield from ("", *format_table(rows, right=[1]))

    def cost_cells(cost: float) -> tuple[str, str]:
        return format_money(cost), f"{cost / totals.cost:.0%}" if totals.cost else ""

    parts = [
        (name, *cost_cells(getattr(totals, part))) for part, name in list_cost_parts(report).items()
    ]
    yield from _format_section(("Cost", currency, "Share"), parts if totals.cost else [])
    yield from _format_failures(report)
    yield from _format_new_errors(report)
    yield from _format_slowed_tasks(report)
    yield from _format_workers(report)
    yield from _format_late_runs(report)
    if totals.attempts:
        yield from ("", "Advice")
        for one in choose_recommendations(report):
            yield from (f"  {line}" for line in _format_recommendation(one, currency))
        hint = "`podlight advise DAG` has the snippets, and the reason for each task."
        yield from (f"  {line}" for line in (count_no_advice(report.advice), hint) if line)
    several = has_several_installs(report)
    tasks = [
        (
            f"{f'[{row.install}] ' if several else ''}{row.dag_id}.{row.task_id}",
            f"{row.attempts:,}",
            f"{row.failures:,}",
            format_seconds(row.run_seconds),
            *cost_cells(row.cost),
        )
        for row in report.tasks[:_MOST_ROWS]
    ]
    yield from _format_section(("Tasks", "Attempts", "Failed", "Runtime", currency, "Share"), tasks)
    if rest := len(report.tasks[_MOST_ROWS:]):
        yield f"  and {format_count(rest, 'other task')}: --format csv lists them all"
    yield from _format_glue(report)
    teams = [(one.name, f"{one.attempts:,}", *cost_cells(one.cost)) for one in report.teams]
    yield from _format_section(("Teams", "Attempts", currency, "Share"), teams)
    yield from ("", "`podlight report --output report.html` writes the whole report, with charts.")


def _format_glue(report: Report) -> Iterator[str]:
    glue = report.glue
    rows = [
        (
            f"{row.job}: {describe_glue_job(row)}",
            format_seconds(row.run_seconds),
            format_money(row.cost),
        )
        for row in glue.jobs[:_MOST_ROWS]
    ]
    yield from _format_section(("AWS Glue jobs", "Runtime", report.currency), rows)
    if rest := len(glue.jobs[_MOST_ROWS:]):
        yield f"  and {format_count(rest, 'other job')}: --format json lists them all"
    advice = (f"{one.job}: {one.text}" for one in glue.advice[:_MOST_ROWS])
    yield from (f"  {format_cell(line)}" for line in (*describe_glue_counts(glue), *advice))


def _format_failures(report: Report) -> Iterator[str]:
    if failures := list_failures(report):
        yield from ("", "Failures")
    for task, attempts, cause, command in failures[:_MOST_ROWS]:
        count = format_count(attempts, "attempt")
        yield f"  {format_cell(f'{task.dag_id}.{task.task_id}, {count}: {cause}')}"
        yield f"    {format_cell(command)}"
    if rest := sum(one.attempts for one in failures[_MOST_ROWS:]):
        yield f"  and {rest:,} more: podlight attempts --state failed"


def _format_new_errors(report: Report) -> Iterator[str]:
    if report.new_errors:
        yield from ("", "New errors")
    for group in report.new_errors:
        yield f"  {format_cell(name_error(group))}"
        yield f"    {format_count(group.count, 'failure')} in {format_cell(describe_spread(group))}"


def _format_slowed_tasks(report: Report) -> Iterator[str]:
    if report.slowed_tasks:
        yield from ("", "Tasks that slowed most")
    for task in report.slowed_tasks:
        install = f" ({task.install})" if has_several_installs(report) else ""
        name = f"{task.dag_id}.{task.task_id}{install}"
        yield f"  {format_cell(f'{name}: {describe_slowed_task(task)}')}"


def _format_workers(report: Report) -> Iterator[str]:
    if report.workers:
        yield from ("", "Warm workers")
    for one in report.workers:
        for sentence in describe_workers(one, report.currency):
            yield f"  {format_cell(f'[{one.install}] {sentence}')}"


def _format_late_runs(report: Report) -> Iterator[str]:
    if report.late_dags:
        yield from ("", "Late runs")
    for dag in report.late_dags:
        text, command = describe_late_dag(dag, has_several_installs(report))
        yield from (f"  {format_cell(f'{dag.dag_id}: {text}')}", f"    {format_cell(command)}")


def _format_section(header: Sequence[str], rows: Sequence[Sequence[str]]) -> Iterator[str]:
    """A table whose first header is its title, and whose other columns are figures."""
    if rows:
        title, *lines = format_table([header, *rows], right=range(1, len(header)))
        yield from ("", f"{header[0]}  {title.removeprefix(header[0])}")
        yield from (f"  {line}" for line in lines)
