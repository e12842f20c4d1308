"""Builds the page of one run."""

from typing import Annotated, get_args

import msgspec

from podlight.explain.critical_path import PathPhase
from podlight.explain.run import RunExplanation
from podlight.model.query import Name
from podlight.pages.attempt import LIVE_SECONDS
from podlight.pages.charts import make_axis
from podlight.pages.visit import PageContent, PageError, Visit
from podlight.tracker.client import RequestRefused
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
    values = {
        "explanation": explanation,
        "run": run,
        "origin": origin,
        "path_phases": get_args(PathPhase),
        "axis": make_axis(ends, "seconds", exact=True),
        "reads_logs": visit.viewer.may_read_logs(run.dag_id),
    }
    refresh = LIVE_SECONDS if run.ended_at is None else _ENDED_SECONDS
    return PageContent("run", f"{run.dag_id}, run {run.run_id}", values, refresh)
