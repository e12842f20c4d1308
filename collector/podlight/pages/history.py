"""Builds the pages of a task and of a DAG, which show their past runs."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import msgspec

from podlight.explain.advice import Advice, Recommendation, describe_no_advice, list_recommendations
from podlight.explain.deadlines import DeadlineList
from podlight.explain.history import History, HistoryPoint
from podlight.explain.report import Report, choose_recommendations
from podlight.explain.run import RunList
from podlight.model.baseline import UsualRange
from podlight.model.query import AttemptList, Name
from podlight.model.units import format_bytes, format_money, format_seconds
from podlight.pages.charts import Axis, Unit, make_axis
from podlight.pages.errors import fetch_errors
from podlight.pages.visit import PageContent, Visit
from podlight.tracker.errors.requests import ErrorsRequest
from podlight.tracker.history_requests import DeadlinesRequest, HistoryRequest
from podlight.tracker.requests import AdviceRequest, AttemptsRequest, ReportRequest
from podlight.tracker.run_requests import RunsRequest

REFRESH_SECONDS = 30
_MOST_ROWS = 10


class DagAddress(msgspec.Struct, frozen=True, kw_only=True):
    """Names a DAG."""

    dag_id: Name


class TaskAddress(DagAddress, frozen=True, kw_only=True):
    """Names a task."""

    task_id: Name


class ChartMark(NamedTuple):
    """One run in a chart. It has the column from `left` that is `HistoryChart.width` wide."""

    point: HistoryPoint
    left: float
    value: float | None
    text: str
    usual: UsualRange | None


class HistoryChart(NamedTuple):
    """One figure over past runs."""

    title: str
    axis: Axis
    width: float
    marks: list[ChartMark]


def build_task(visit: Visit, address: TaskAddress) -> PageContent:
    own: dict[str, Any] = {"dag_ids": (address.dag_id,), **msgspec.structs.asdict(address)}
    attempts, errors = AttemptsRequest(limit=_MOST_ROWS, **own), ErrorsRequest(limit=10, **own)
    visit.start(attempts, AttemptList)
    values = _draw_history(visit.require(HistoryRequest(**own), History))
    values["attempts"] = visit.fetch_part(attempts, AttemptList)
    values["errors"] = fetch_errors(visit, errors)
    values["advice"] = advice = visit.fetch_part(AdviceRequest(**own), Advice, slow=True)
    if advice.value:
        values["recommendations"] = select_task_advice(list_recommendations(advice.value))
        values["no_advice"] = [describe_no_advice(one) for one in advice.value.no_advice]
    return PageContent("task", f"{address.dag_id}.{address.task_id}", values, REFRESH_SECONDS)


def build_dag(visit: Visit, address: DagAddress) -> PageContent:
    own: dict[str, Any] = {"dag_ids": (address.dag_id,), "dag_id": address.dag_id}
    runs, deadlines = RunsRequest(limit=_MOST_ROWS, **own), DeadlinesRequest(**own)
    visit.start(runs, RunList)
    visit.start(deadlines, DeadlineList)
    values = _draw_history(visit.require(HistoryRequest(**own), History))
    values["runs"] = visit.fetch_part(runs, RunList)
    values["deadlines"] = visit.fetch_part(deadlines, DeadlineList).value
    values["errors"] = fetch_errors(visit, ErrorsRequest(limit=10, **own))
    week = ReportRequest(dag_ids=own["dag_ids"], since="7d", brief=True)
    values["report"] = report = visit.fetch_part(week, Report, slow=True)
    values["recommendations"] = select_task_advice(
        choose_recommendations(report.value) if report.value else []
    )
    return PageContent("dag", address.dag_id, values, REFRESH_SECONDS)


def select_task_advice(some: Sequence[Recommendation]) -> list[Recommendation]:
    """Leave out the advice on queues, which one DAG's attempts cannot support."""
    return [one for one in some if one.task]


def _draw_history(history: History) -> dict[str, Any]:
    points = history.points
    duration = [(one.seconds, one.baseline and one.baseline.duration) for one in points]
    memory = [(one.peak_memory_bytes, one.baseline and one.baseline.memory) for one in points]
    is_mapped = history.task_id and any(one.attempts > 1 for one in points)
    of_instances = ", mean of its instances" if is_mapped else ""
    width = 100 / max(len(points), 1)

    def draw(
        title: str, unit: Unit, form: Callable[[float], str], figures: Sequence[tuple[Any, Any]]
    ) -> HistoryChart:
        marks = [
            ChartMark(point, at * width, value, "" if value is None else form(value), usual)
            for at, (point, (value, usual)) in enumerate(zip(points, figures, strict=True))
        ]
        heights = [one.value for one in marks] + [one.usual.high for one in marks if one.usual]
        return HistoryChart(title, make_axis(heights, unit), width, marks)

    drawn = (
        draw(f"Duration{of_instances}", "seconds", format_seconds, duration),
        draw("Peak memory", "bytes", format_bytes, memory),
        draw(
            f"Estimated cost, {history.currency}",
            "number",
            lambda amount: format_money(amount, history.currency, per="run"),
            [(one.cost, None) for one in points],
        ),
    )
    shown = [chart for chart in drawn if any(mark.value for mark in chart.marks)]
    return {"history": history, "history_charts": shown}
