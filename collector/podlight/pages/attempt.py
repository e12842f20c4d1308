"""Builds the page of one attempt, or of all the instances of a mapped task."""

from collections.abc import Mapping
from typing import Annotated, Any, TypeVar

import msgspec
from msgspec.structs import asdict, replace

from podlight.explain.advice import Advice, list_recommendations
from podlight.explain.attempt import list_usage
from podlight.explain.comparison import Comparison, describe_comparison
from podlight.explain.errors import ErrorGroup
from podlight.explain.explanation import describe_states, explain_attempt
from podlight.explain.instances import INSTANCES_PER_PAGE, AttemptCost, InstanceList
from podlight.explain.profile import AttemptProfile, describe_gain
from podlight.explain.report import COST_PARTS
from podlight.explain.sections import AttemptSection, AttemptSections
from podlight.model.cause import WAIT_KINDS
from podlight.model.glue import GlueRun
from podlight.model.pod_roles import describe_failure
from podlight.model.query import AttemptList, Name
from podlight.model.states import OPEN_STATES
from podlight.model.summary import Summary
from podlight.pages.errors import prepare_error
from podlight.pages.flame import lay_out_flame
from podlight.pages.history import select_task_advice
from podlight.pages.visit import PageContent, PageError, Visit
from podlight.tracker.page_requests import CostRequest, InstancesRequest
from podlight.tracker.profile_requests import ProfileRequest
from podlight.tracker.requests import AdviceRequest, AttemptsRequest, SectionsRequest

T = TypeVar("T")

LIVE_SECONDS = 3
"""How often a page of something that still runs asks again."""
_ENDED_SECONDS = 30
"""An attempt that has ended can be cleared, and then has another try."""
_SETTLING_SECONDS = 120
_MOST_TRIES = 50
_Number = Annotated[int, msgspec.Meta(ge=0, lt=2**31)]


class AttemptAddress(msgspec.Struct, frozen=True, kw_only=True):
    """Names an attempt. What is left out is the latest, or for `map_index` all instances."""

    dag_id: Name
    task_id: Name
    run_id: Name
    map_index: _Number | None = None
    try_number: _Number | None = None
    loop: Name | None = None
    execution: _Number | None = None
    offset: _Number = 0


def build_attempt(visit: Visit, address: AttemptAddress) -> PageContent:
    ids = asdict(address)
    del ids["offset"]
    request = AttemptsRequest(dag_ids=(address.dag_id,), limit=1, **ids)
    if not (found := visit.require(request, AttemptList).attempts):
        text = (
            "Podlight learns of an attempt when it is queued or starts, and by default keeps it "
            "for 35 days. This page will update by itself."
        )
        raise PageError(404, "No attempt is on record", text, LIVE_SECONDS)
    if address.map_index is None and found[0].attempt.map_index >= 0:
        return _build_instances(visit, address, found[0])
    return _build_one(visit, found[0])


def _build_one(visit: Visit, summary: Summary) -> PageContent:
    attempt = summary.attempt
    own = (attempt.dag_id,)
    ids: dict[str, Any] = {**asdict(attempt), "execution": summary.execution}
    instance = {name: ids[name] for name in ("dag_id", "task_id", "run_id", "map_index")}
    sections_request, cost_request = SectionsRequest(**ids), CostRequest(dag_ids=own, **ids)
    tries_request = AttemptsRequest(dag_ids=own, limit=_MOST_TRIES, **instance)
    visit.start(tries_request, AttemptList)
    visit.start(cost_request, AttemptCost)
    visit.start(profile_request := ProfileRequest(dag_ids=own, **ids), AttemptProfile)
    sections = visit.fetch_part(sections_request, AttemptSections)
    tries = visit.fetch_part(tries_request, AttemptList).value
    cost = visit.fetch_part(cost_request, AttemptCost).value
    inside = visit.fetch_part(profile_request, AttemptProfile).value or AttemptProfile()
    advice_request = AdviceRequest(dag_ids=own, dag_id=attempt.dag_id, task_id=attempt.task_id)
    advice = visit.fetch_part(advice_request, Advice, slow=True).value

    reads_logs = visit.viewer.may_read_logs(attempt.dag_id)
    found = {one.name: one for one in (sections.value.sections if sections.value else ())}
    # The group is drawn as on the other pages, which hide its message by the same right.
    group = _read_data(found.pop("error_group", None), ErrorGroup)
    if not reads_logs:
        inside = AttemptProfile(curves=inside.curves)
        summary = hide_messages(summary)
        found = {name: one for name, one in found.items() if not one.from_log}
    comparison = _read_data(found.get("comparison"), Comparison)
    explanation = explain_attempt(summary, visit.now)
    answer = [explanation.outcome]
    answer += [describe_comparison(summary, comparison)] if comparison else []
    answer += [describe_gain(inside.gain)] if inside.gain else []
    values = {
        "summary": summary,
        "explanation": explanation,
        "answer": " ".join(filter(None, answer)),
        "reads_logs": reads_logs,
        "comparison": comparison,
        "error": group and prepare_error(visit, group),
        "glue_runs": _read_data(found.get("glue_runs"), list[GlueRun]) or [],
        "roles": [one for one in summary.roles if one.role],
        "describe_role_failure": describe_failure,
        "usage": list_usage(summary),
        "curves": inside.curves,
        "flame": lay_out_flame(inside.profile) if inside.profile else [],
        "sections": {one.name: one for one in inside.sections} | found,
        "sections_part": sections,
        "tries": tries.attempts[::-1] if tries else [],
        "cost": cost,
        "cost_shares": _describe_shares(cost.amounts) if cost else "",
        "advice": advice,
        "recommendations": select_task_advice(list_recommendations(advice)) if advice else [],
    }
    is_live = summary.ended_at is None or visit.now < summary.ended_at + _SETTLING_SECONDS
    title = f"{attempt.dag_id}.{attempt.task_id}, try {attempt.try_number}"
    return PageContent("attempt", title, values, LIVE_SECONDS if is_live else _ENDED_SECONDS)


def _read_data(section: AttemptSection | None, kind: type[T]) -> T | None:
    return msgspec.convert(section.data, kind) if section else None


def _describe_shares(amounts: Mapping[str, float]) -> str:
    """Name the largest part of a cost that has several, such as `Idle: 80%`."""
    if len(amounts) < 2:
        return ""
    kind = max(amounts, key=amounts.__getitem__)
    return f"{COST_PARTS.get(kind, kind)}: {amounts[kind] / sum(amounts.values()):.0%}"


def hide_messages(summary: Summary) -> Summary:
    """Leave out what the task itself wrote, for a user who may not read its log."""
    if cause := summary.cause:
        said_by_kubernetes = cause.detail if cause.kind in WAIT_KINDS else ""
        cause = replace(cause, detail=said_by_kubernetes, evidence=(), last_lines=(), frames=())
    return replace(summary, cause=cause, location=None)


def _build_instances(visit: Visit, address: AttemptAddress, latest: Summary) -> PageContent:
    request = InstancesRequest(
        dag_ids=(address.dag_id,),
        dag_id=address.dag_id,
        task_id=address.task_id,
        run_id=address.run_id,
        loop=latest.attempt.loop,
        offset=address.offset,
    )
    instances = visit.require(request, InstanceList)
    values = {
        "instances": instances,
        "loop": latest.attempt.loop,
        "outcome": describe_states(instances.states),
        "per_page": INSTANCES_PER_PAGE,
    }
    is_live = any(state in OPEN_STATES for state in instances.states)
    title = f"{address.dag_id}.{address.task_id}, all instances"
    return PageContent("instances", title, values, LIVE_SECONDS if is_live else _ENDED_SECONDS)
