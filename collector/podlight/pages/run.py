"""Builds the page of one run."""

import math
from typing import Annotated, get_args

import msgspec

from podlight.explain.attempt import describe_outcome
from podlight.explain.critical_path import PathPhase
from podlight.explain.run import RunExplanation
from podlight.model.query import AttemptList, Name
from podlight.model.states import OPEN_STATES
from podlight.pages.attempt import LIVE_SECONDS, hide_messages
from podlight.pages.charts import make_axis
from podlight.pages.visit import PageContent, PageError, Visit
from podlight.tracker.client import RequestRefused
from podlight.tracker.requests import AttemptsRequest
from podlight.tracker.run_requests import RunRequest

_ENDED_SECONDS = 30


class RunAddress(msgspec.Struct, frozen=True, kw_only=True):
    """Names a run. What is left out is the latest."""

    dag_id: Name
    run_id: Name | None = None
    execution: Annotated[int, msgspec.Meta(ge=0, lt=2**31)] | None = None


def build_run(visit: Visit, address: RunAddress) -> PageContent:
    request = RunRequest(waterfall=True, **msgspec.structs.asdict(address))
    try:
        explanation = visit.require(request, RunExplanation)
    except RequestRefused as error:
        if error.status != 400:
            raise
        text = "Podlight learns of a run when one of its tasks is queued or starts."
        raise PageError(404, "No run is on record", text, LIVE_SECONDS) from None
    run, rows = explanation.run, explanation.waterfall
    origin = min([run.started_at, *(row.start for row in rows)])
    ends = [(row.end or visit.now) - origin for row in rows]
    ends += [run.started_at - origin + row.usual[1] for row in rows if row.usual]
    forecast = explanation.forecast
    deadline = min(forecast.deadlines, key=lambda one: one.state == "met", default=None)
    marked = (
        ("change", "estimated finish", forecast.finishes_at),
        ("limit", "deadline", deadline and deadline.due_at),
    )
    # A line that is far off would squeeze the bars.
    moments = [one for one in marked if one[2] and 0 < one[2] - origin < 3 * max(ends, default=0)]
    ends += [(at or 0) - origin for *_, at in moments]
    values = {
        "open_step": _describe_open_step(visit, explanation),
        "deadline": deadline,
        "moments": moments,
        "notable_seconds": max(run.late_seconds / 10, 1) if run.late_seconds else math.inf,
        "explanation": explanation,
        "run": run,
        "origin": origin,
        "path_phases": get_args(PathPhase),
        "axis": make_axis(ends, "seconds", exact=True),
        "reads_logs": visit.viewer.may_read_logs(run.dag_id),
    }
    refresh = LIVE_SECONDS if run.ended_at is None else _ENDED_SECONDS
    return PageContent("run", f"{run.dag_id}, run {run.run_id}", values, refresh)


def _describe_open_step(visit: Visit, explanation: RunExplanation) -> str:
    """Say why the last step of a running run waits, or where it hangs. Empty if it does neither."""
    run, path = explanation.run, explanation.critical_path
    if run.ended_at or not path or path[-1].state not in OPEN_STATES:
        return ""
    ids = {name: getattr(path[-1], name) for name in ("task_id", "map_index", "try_number", "loop")}
    request = AttemptsRequest(dag_id=run.dag_id, run_id=run.run_id, limit=1, **ids)
    if not (found := visit.fetch_part(request, AttemptList).value) or not found.attempts:
        return ""
    summary = found.attempts[0]
    if not visit.viewer.may_read_logs(run.dag_id):
        summary = hide_messages(summary)
    return describe_outcome(summary, visit.now) if summary.cause or summary.location else ""
