"""What an attempt's record and its pods' records come to. Everything shown is drawn from this."""

from collections.abc import Mapping
from typing import Any

import msgspec

from podlight.model.attempt import AttemptId
from podlight.model.cause import OOM_KINDS, Cause
from podlight.model.completeness import LogStatus, judge_log
from podlight.model.facts.pod import Resources
from podlight.model.facts.scheduler import Scheduled
from podlight.model.facts.task import Started
from podlight.model.outcome import AttemptPods, Outcome, decide_outcome, sort_pods
from podlight.model.record import AttemptRecord, PodRecord
from podlight.model.resources import PodInterval, Used, add_usage, find_principal, list_stays
from podlight.model.states import State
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
    log: LogStatus = LogStatus("unknown")
    context: Context = Context()
    intervals: tuple[PodInterval, ...] = msgspec.field(default=(), name="stays")
    pod_labels: dict[str, str] = {}
    reported: bool = False
    """The task's own process said how it ended."""
    measured: bool = False
    """Its own pods have all ended and given their last figures."""
    unconfirmed: bool = False
    """All that is known of it comes from pods that name a launcher which has not confirmed them."""

    @property
    def stays(self) -> tuple[PodInterval, ...]:
        return self.intervals

    @property
    def duration(self) -> float | None:
        """From its first start to its end, as Airflow counts."""
        if self.started_at is None or self.ended_at is None:
            return None
        return max(self.ended_at - self.started_at, 0)

    def phase_seconds(self, now: float = 0) -> dict[PhaseName, float]:
        """The total for each kind of phase, counting one that still lasts up to *now*."""
        totals: dict[PhaseName, float] = {}
        for phase in self.timeline:
            totals[phase.name] = totals.get(phase.name, 0) + phase.seconds(now)
        return totals


_FAILURES = ("failed", "up_for_retry")
_SHARED_FIELDS = {
    source: [name for name in Context.__struct_fields__ if name in source.__struct_fields__]
    for source in (Scheduled, Started)
}


def summarize(record: AttemptRecord, pod_records: Mapping[str, PodRecord]) -> Summary:
    """*pod_records* are the attempt's pods, by UID."""
    pods = sort_pods(pod_records)
    own = (*pods.executors, *pods.operators)
    outcome = decide_outcome(record, pods)
    cause = outcome.cause
    timeline = build_timeline(record, pods, outcome)
    stays = list_stays(record, pods, outcome.ended_at)
    principal = find_principal(stays, cause.pod_uid if cause else "")
    context = _gather_context(record, pods)
    began = (phase.start for phase in timeline if phase.name not in RUN_PHASES)
    return Summary(
        install=record.install,
        attempt=record.attempt,
        state=outcome.state,
        will_retry=_will_retry(record, outcome, context),
        cause=cause,
        began_at=next(began, outcome.ended_at or record.first_at),
        started_at=_find_start(record, stays),
        ended_at=outcome.ended_at,
        timeline=timeline,
        used=add_usage(
            record, stays, principal, pods, oom=cause is not None and cause.kind in OOM_KINDS
        ),
        requests=principal.requests if principal else Resources(),
        limits=principal.limits if principal else Resources(),
        log=judge_log(record, pods, outcome),
        context=context,
        intervals=stays,
        pod_labels={k: v for pod in own if pod.state for k, v in pod.state.labels.items()},
        reported=outcome.reported,
        measured=outcome.ended_at is not None and all(map(_is_measured, own)),
    )


def _is_measured(pod: PodRecord) -> bool:
    ran = pod.state is not None and any(one.started_at for one in pod.state.containers)
    return pod.over_at is not None and (not ran or (pod.usage is not None and pod.usage.final))


def _gather_context(record: AttemptRecord, pods: AttemptPods) -> Context:
    values: dict[str, Any] = {}
    for pod in pods.executors:
        values["airflow_version"] = pod.state.labels.get("airflow_version", "") if pod.state else ""
    for source in (record.scheduled, *(process.started for process in record.processes)):
        for name in _SHARED_FIELDS[type(source)] if source else ():
            if (value := getattr(source, name)) or value == 0:
                values[name] = value
    return Context(**values)


def _find_start(record: AttemptRecord, stays: tuple[PodInterval, ...]) -> float | None:
    if record.processes:
        return record.processes[0].started_at
    if record.scheduled and record.scheduled.started_at:
        return record.scheduled.started_at
    return next((stay.started_at for stay in stays if stay.started_at), None)


def _will_retry(record: AttemptRecord, outcome: Outcome, context: Context) -> bool | None:
    if outcome.state != "failed":
        return None
    if outcome.reported and (ended := record.processes[-1].ended) and ended.state in _FAILURES:
        return ended.state == "up_for_retry"
    if record.scheduled and record.scheduled.state == "up_for_retry":
        return True
    return None if context.max_tries is None else record.attempt.try_number <= context.max_tries
