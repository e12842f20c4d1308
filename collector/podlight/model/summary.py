"""What an attempt's record and its pods' records come to. Everything shown is drawn from this."""

from collections.abc import Iterator, Mapping, Sequence
from operator import attrgetter
from typing import Any

import msgspec

from podlight.model.attempt import AttemptId
from podlight.model.cause import OOM_KINDS, Cause
from podlight.model.completeness import LogStatus, judge_log
from podlight.model.facts.pod import Resources
from podlight.model.facts.scheduler import Scheduled
from podlight.model.facts.task import Started
from podlight.model.location import Location, find_location
from podlight.model.outcome import AttemptPods, Outcome, decide_outcome, sort_pods
from podlight.model.pod_roles import RoleTotals, add_up_roles, explain_by_role
from podlight.model.record import AttemptRecord, PodRecord
from podlight.model.resources import (
    PodInterval,
    Used,
    add_usage,
    find_main_interval,
    list_intervals,
)
from podlight.model.states import FINAL_STATES, State
from podlight.model.timeline import RUN_PHASES, Phase, PhaseName, build_timeline


class Context(msgspec.Struct, frozen=True, kw_only=True, gc=False):
    """What Airflow knows of the task and its run. Empty or None where no source said."""

    ti_id: str = ""
    run_type: str = ""
    logical_date: float | None = None
    run_after: float | None = None
    run_started_at: float | None = None
    data_interval: tuple[float, float] | None = None
    queue: str = ""
    pool: str = ""
    operator: str = ""
    owner: str = ""
    tags: tuple[str, ...] = ()
    max_tries: int | None = None
    traceparent: str = ""
    airflow_version: str = ""
    plugin_version: str = ""
    python_version: str = ""
    dag_hash: str = ""
    params_hash: str = ""
    conf_hash: str = ""


class Summary(msgspec.Struct, frozen=True, kw_only=True, gc=False):
    """One attempt. Times are Unix seconds."""

    install: str
    attempt: AttemptId
    execution: int = 0
    """Above 0 if the ledger already had an attempt of this id, in a run that was deleted."""
    state: State
    will_retry: bool | None = None
    """Of one that failed. None if no source said."""
    cause: Cause | None = None
    """Why it died or, while it is open, why it waits. A success may have lost a child to OOM."""
    location: Location | None = None
    """Where its code was when it was interrupted or, if it runs and is silent, where it is."""
    began_at: float
    """When it was first scheduled, given a pod or started."""
    started_at: float | None = None
    """Airflow's `start_date` or, if no source gave that, when its process or container started."""
    ended_at: float | None = None
    """Airflow's `end_date` or, if it was killed, when it died. None while it is open."""
    wait_seconds: float | None = None
    """From `began_at` until it first started, or ended with no start. None while it waits."""
    timeline: tuple[Phase, ...] = ()
    used: Used = Used()
    requests: Resources = Resources()
    limits: Resources = Resources()
    """With `requests`, those of the container that did the work. None on a shared worker."""
    image_digest: str = ""
    """The first digits of that container's image digest, on a shared worker too."""
    log: LogStatus = LogStatus("unknown")
    context: Context = Context()
    intervals: tuple[PodInterval, ...] = msgspec.field(default=(), name="stays")
    roles: tuple[RoleTotals, ...] = ()
    """The pods that it launched, by role."""
    pod_labels: dict[str, str] = {}
    reported: bool = False
    """The task's own process said how it ended."""
    measured: bool = False
    """Its own pods have all ended and given their last figures."""
    unconfirmed: bool = False
    """All that is known of it comes from pods that name a launcher which has not confirmed them."""

    @property
    def duration(self) -> float | None:
        """From its start to its end, as Airflow counts."""
        if self.started_at is None or self.ended_at is None:
            return None
        return max(self.ended_at - self.started_at, 0)

    def phase_seconds(self, now: float = 0) -> dict[PhaseName, float]:
        """The total for each kind of phase, counting one that still lasts up to *now*."""
        totals: dict[PhaseName, float] = {}
        for phase in self.timeline:
            totals[phase.name] = totals.get(phase.name, 0) + phase.seconds(now)
        return totals


_AT_ONCE = 100
_FAILURES = ("failed", "up_for_retry")
_CONTEXT_FIELDS = frozenset(Context.__struct_fields__)
_SHARED_FIELDS = {
    source: [name for name in source.__struct_fields__ if name in _CONTEXT_FIELDS]
    for source in (Scheduled, Started)
}
_GET_SHARED = {source: attrgetter(*names) for source, names in _SHARED_FIELDS.items()}


def summarize(record: AttemptRecord, pod_records: Mapping[str, PodRecord]) -> Summary:
    """Work out all that is shown of an attempt. *pod_records* are its pods, by UID."""
    return next(_summarize_some([record], [pod_records]))


def summarize_all(
    records: Sequence[AttemptRecord], pod_records: Sequence[Mapping[str, PodRecord]]
) -> list[Summary]:
    """As `summarize`, for each record and its pods."""
    parts = (slice(at, at + _AT_ONCE) for at in range(0, len(records), _AT_ONCE))
    return [one for part in parts for one in _summarize_some(records[part], pod_records[part])]


def _summarize_some(
    records: Sequence[AttemptRecord], pod_records: Sequence[Mapping[str, PodRecord]]
) -> Iterator[Summary]:
    """Take each step for all of them in turn. Short loops save a third, as a CPU predicts them."""
    pods = list(map(sort_pods, [record.attempt for record in records], pod_records))
    outcomes = list(map(decide_outcome, records, pods))
    timelines = list(map(build_timeline, records, pods, outcomes))
    intervals = list(map(list_intervals, records, pods, [one.ended_at for one in outcomes]))
    roles = list(map(_list_roles, records, pods, intervals))
    outcomes = list(map(_consider_roles, outcomes, pods, roles))
    logs = list(map(judge_log, records, pods, outcomes))
    contexts = list(map(_gather_context, records, pods))
    return map(_assemble, records, pods, outcomes, timelines, intervals, roles, logs, contexts)


def _list_roles(
    record: AttemptRecord, pods: AttemptPods, intervals: tuple[PodInterval, ...]
) -> tuple[RoleTotals, ...]:
    if not (pods.operators or record.archived):
        return ()
    return add_up_roles(pods.operators, intervals, record.archived.roles if record.archived else ())


def _consider_roles(outcome: Outcome, pods: AttemptPods, roles: tuple[RoleTotals, ...]) -> Outcome:
    if not roles:
        return outcome
    return explain_by_role(outcome, roles, {pod.ref.uid for pod in pods.operators})


def _assemble(
    record: AttemptRecord,
    pods: AttemptPods,
    outcome: Outcome,
    timeline: tuple[Phase, ...],
    intervals: tuple[PodInterval, ...],
    roles: tuple[RoleTotals, ...],
    log: LogStatus,
    context: Context,
) -> Summary:
    own, archived, ended_at = (*pods.executors, *pods.operators), record.archived, outcome.ended_at
    cause = outcome.cause
    main = find_main_interval(intervals, cause.pod_uid if cause else "")
    oom = cause is not None and cause.kind in OOM_KINDS
    used = add_usage(record, intervals, main, pods, oom)
    if archived:
        intervals = archived.intervals + intervals
    began_at = ended_at or record.first_at
    for phase in timeline:
        if phase.name not in RUN_PHASES:
            began_at = phase.start
            break
    started_at, first_started_at = _find_starts(record, intervals)
    waited_until = first_started_at or ended_at
    return Summary(
        install=record.install,
        attempt=record.attempt,
        execution=record.execution,
        state=outcome.state,
        will_retry=_will_retry(record, outcome, context),
        cause=cause,
        location=find_location(record, cause, ended_at is None),
        began_at=began_at,
        started_at=started_at,
        ended_at=ended_at,
        wait_seconds=waited_until and max(waited_until - began_at, 0),
        timeline=timeline,
        used=used,
        requests=main.requests if main else Resources(),
        limits=main.limits if main else Resources(),
        image_digest=_find_image(pods.by_uid.get(main.pod.uid) if main else None),
        log=log,
        context=context,
        intervals=intervals,
        roles=roles,
        pod_labels={k: v for pod in own if pod.state for k, v in pod.state.labels.items()},
        reported=outcome.reported,
        measured=ended_at is not None
        and all(pod.measured for pod in own)
        and (not archived or archived.measured),
        unconfirmed=bool(own and own[0].launch_id)
        and not record.rows
        and all(pod.launch_id and not pod.launcher for pod in pods.by_uid.values()),
    )


def _find_image(pod: PodRecord | None) -> str:
    main = pod.state.main if pod and pod.state else None
    return main.image_digest if main else ""


def _gather_context(record: AttemptRecord, pods: AttemptPods) -> Context:
    values: dict[str, Any] = {}
    for pod in pods.executors:
        values["airflow_version"] = pod.state.labels.get("airflow_version", "") if pod.state else ""
    for source in (record.scheduled, *[process.started for process in record.processes]):
        if source:
            kind = type(source)
            for name, value in zip(_SHARED_FIELDS[kind], _GET_SHARED[kind](source), strict=True):
                if value or value == 0:
                    values[name] = value
    return Context(**values)


def _find_starts(
    record: AttemptRecord, intervals: tuple[PodInterval, ...]
) -> tuple[float | None, float | None]:
    """Return the start from which Airflow counts the duration, and the attempt's first start.

    They differ where Airflow starts to count again each time that a sensor is rescheduled.
    """
    row, processes = record.scheduled, record.processes
    start_date = None
    for process in processes:
        start_date = (process.started and process.started.start_date) or start_date
    if row and row.started_at and (row.state in FINAL_STATES or not start_date):
        start_date = row.started_at
    first: float | None
    if processes:
        first = (record.archived and record.archived.started_at) or processes[0].started_at
    else:
        first = next((one.started_at for one in intervals if one.started_at), None)
    if not (first and start_date):
        return start_date or first, start_date or first
    resumed = len(processes) > 1 or sum(one.role == "executor" for one in intervals) > 1
    return start_date, min(first, start_date) if resumed else start_date


def _will_retry(record: AttemptRecord, outcome: Outcome, context: Context) -> bool | None:
    if outcome.state != "failed":
        return None
    if outcome.reported and (ended := record.processes[-1].ended) and ended.state in _FAILURES:
        return ended.state == "up_for_retry"
    if record.scheduled and record.scheduled.state == "up_for_retry":
        return True
    return None if context.max_tries is None else record.attempt.try_number <= context.max_tries
