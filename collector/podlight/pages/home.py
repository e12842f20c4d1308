"""Builds the home page: what needs attention now, the week's cost and the top savings."""

from typing import Any

import msgspec

from podlight.explain.deadlines import DeadlineList
from podlight.explain.instances import WaitingList
from podlight.explain.profile import StalledAttempts, describe_stall
from podlight.explain.report import Report, choose_recommendations, describe_change
from podlight.explain.run import RunExplanation, RunList
from podlight.model.query import Name
from podlight.pages.errors import fetch_errors
from podlight.pages.visit import PageContent, Visit
from podlight.tracker.errors.requests import ErrorsRequest
from podlight.tracker.history_requests import DeadlinesRequest
from podlight.tracker.page_requests import WaitingRequest
from podlight.tracker.profile_requests import StalledRequest
from podlight.tracker.requests import ReportRequest
from podlight.tracker.run_requests import RunRequest, RunsRequest

_REFRESH_SECONDS = 15
_MOST_ROWS = 10
_MOST_EXPLAINED = 3


class HomeAddress(msgspec.Struct, frozen=True, kw_only=True):
    """Narrows the page to the DAGs that have this owner and this tag in Airflow."""

    owner: Name = ""
    tag: Name = ""


def build_home(visit: Visit, address: HomeAddress) -> PageContent:
    dags = visit.viewer.list_dags(visit.dag_ids)
    visit.dag_ids = tuple(
        one.dag_id
        for one in dags
        if address.owner in ("", *one.owners) and address.tag in ("", *one.tags)
    )
    stalled_request, deadlines_request = StalledRequest(limit=20), DeadlinesRequest()
    late_request = RunsRequest(late=True, since="1d", limit=_MOST_ROWS)
    visit.start(stalled_request, StalledAttempts)
    visit.start(deadlines_request, DeadlineList)
    visit.start(late_request, RunList)
    waiting = visit.require(WaitingRequest(), WaitingList)
    errors = fetch_errors(visit, ErrorsRequest(since="1d", limit=_MOST_ROWS))
    deadlines = visit.fetch_part(deadlines_request, DeadlineList)
    due = deadlines.value.deadlines if deadlines.value else []
    late = visit.fetch_part(late_request, RunList)
    reasons = [
        RunRequest(dag_id=run.dag_id, run_id=run.run_id, execution=run.execution)
        for run in (late.value.runs[:_MOST_EXPLAINED] if late.value else ())
    ]
    week = ReportRequest(since="7d", brief=True)
    values: dict[str, Any] = {
        "owners": sorted({name for one in dags for name in one.owners} | {address.owner} - {""}),
        "tags": sorted({name for one in dags for name in one.tags} | {address.tag} - {""}),
        "dag_count": len(visit.dag_ids),
        "waiting": waiting,
        "stalled": visit.fetch_part(stalled_request, StalledAttempts),
        "describe_stall": describe_stall,
        "deadlines": deadlines,
        "at_risk": [one for one in due if one.state in ("at_risk", "missed")],
        "late": late,
        "explained": [visit.fetch_part(one, RunExplanation).value for one in reasons],
        "errors": errors,
        "report": (report := visit.fetch_part(week, Report, slow=True)),
    }
    if report.value:
        values["recommendations"] = [
            one for one in choose_recommendations(report.value) if one.task or one.weekly_saving > 0
        ]
        values["change"] = describe_change(report.value, "cost")
    return PageContent("home", "Home", values, _REFRESH_SECONDS)
