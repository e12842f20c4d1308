"""Decides an attempt's state. A pod's phase is not that: a pod exits 0 when its task fails."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

from podlight.model import diagnosis
from podlight.model.attempt import AttemptId
from podlight.model.cause import Cause, CauseKind, describe_stop
from podlight.model.facts.scheduler import Scheduled
from podlight.model.facts.task import Ended
from podlight.model.record import AttemptRecord, PodRecord, Process, TaskInstanceRow
from podlight.model.states import FINAL_STATES, PAUSED_STATES, State

_STOP_STATES: dict[str, CauseKind] = {"restarting": "cleared", "removed": "deleted"}
_MARKS: dict[str, CauseKind] = {
    "failed": "marked_failed",
    "success": "marked_success",
    "skipped": "marked_skipped",
}
_EFFECTS_OF_A_STOP = ("pod_deleted", "killed")
"""What Airflow itself does to a pod or a process when someone stops the task."""
REPLICA_ROLES = ("executor", "worker")
_CLUSTER_ROLES = (*REPLICA_ROLES, "head")
"""Such pods come and go while their job is well, and are deleted as it ends."""


class Outcome(NamedTuple):
    """An attempt's state, with when and why it ended."""

    state: State
    ended_at: float | None = None
    cause: Cause | None = None
    reported: bool = False
    """The task's own process said that it had ended."""


class AttemptPods(NamedTuple):
    """An attempt's pods, with its own in order of creation."""

    by_uid: Mapping[str, PodRecord]
    executors: list[PodRecord]
    operators: list[PodRecord]
    """Those that the task launched."""

    @property
    def followed(self) -> PodRecord | None:
        """The last launched pod whose end is the end of the work, such as a Spark driver."""
        for pod in reversed(self.operators):
            if pod.state and pod.state.launch_role not in _CLUSTER_ROLES:
                return pod
        return None


def sort_pods(attempt: AttemptId, pods: Mapping[str, PodRecord]) -> AttemptPods:
    """Pick out the pods that were made for *attempt*, or that it attached to."""
    own = AttemptPods(pods, [], [])
    ordered: Iterable[PodRecord] = pods.values()
    if len(pods) > 1:
        ordered = sorted(ordered, key=lambda pod: (pod.created_at, pod.ref.uid))
    for pod in ordered:
        for _, owner in pod.owners:
            if owner == attempt and pod.state:
                (own.operators if pod.state.role == "operator" else own.executors).append(pod)
    return own


def decide_outcome(record: AttemptRecord, pods: AttemptPods) -> Outcome:
    """Decide by the process's own report first, then by Airflow's database, then by the pods."""
    outcome, row = _observe(record, pods), record.row
    if row and row.scheduled.state in FINAL_STATES:
        return _add_final_row(record, outcome, row)
    if outcome.ended_at is not None and not (row and _is_still_open(outcome, row)):
        return outcome
    if record.superseded_at is not None:
        return Outcome("stopped", record.superseded_at, describe_stop("deleted"))
    if record.abandoned_at >= record.last_at:
        return Outcome("unknown", record.abandoned_at)
    if row and (outcome.ended_at is not None or not (record.processes or pods.executors)):
        word = row.scheduled.state
        state: State = "running" if word == "running" else "waiting"
        cause = outcome.cause if outcome.ended_at is None else None
        return Outcome("deferred" if word in PAUSED_STATES else state, None, cause)
    return outcome


def _is_still_open(outcome: Outcome, row: TaskInstanceRow) -> bool:
    """Whether an open row outranks the end of a pod in which no process reported its end."""
    paused_later = row.scheduled.state in PAUSED_STATES and row.seen_at > (outcome.ended_at or 0)
    return not outcome.reported and (outcome.state == "unknown" or paused_later)


def _add_final_row(record: AttemptRecord, outcome: Outcome, final: TaskInstanceRow) -> Outcome:
    row, cause = final.scheduled, outcome.cause
    state = FINAL_STATES[row.state]
    # Airflow notices a killed task minutes late, and counts those minutes as its duration.
    ended_at = row.ended_at or outcome.ended_at or final.seen_at
    observed = None if outcome.state == "stopped" else outcome.ended_at
    if observed is not None and ended_at > observed + 1:
        ended_at = observed
    timed_out = state == "failed" and row.heartbeat_lost
    if not timed_out and (stop := _find_stop(outcome, final)):
        return Outcome("stopped", ended_at, describe_stop(stop), outcome.reported)
    if state == "stopped":
        return outcome
    if outcome.reported and outcome.state != "stopped":
        return outcome._replace(ended_at=ended_at)
    if state != "failed":
        cause = cause if cause and cause.kind == "oom_child" else None
    elif not cause or outcome.state == "stopped":
        cause = _explain_failed_row(record, row)
    return Outcome(state, ended_at, cause, outcome.reported)


def _find_stop(outcome: Outcome, final: TaskInstanceRow) -> CauseKind | None:
    """What someone did to the attempt in Airflow, unless it had ended by itself before that."""
    row = final.scheduled
    stop = row.intervention or _STOP_STATES.get(row.state)
    kind = outcome.cause.kind if outcome.cause else None
    if outcome.state == "stopped":
        if stop == "cleared" or kind == "stopped":
            return stop or _MARKS.get(row.state)
        return kind
    if outcome.ended_at is None or outcome.state == "unknown":
        return stop
    if row.state == "removed" and not row.intervention:
        return stop if kind == "pod_deleted" else None  # When it was deleted is not known.
    if kind in _EFFECTS_OF_A_STOP and stop == "cleared":
        return stop  # Airflow may date this end later, when the task has been terminated.
    first = row.ended_at is not None and row.ended_at <= outcome.ended_at + 1
    return stop if first and (not outcome.reported or kind in _EFFECTS_OF_A_STOP) else None


def _explain_failed_row(record: AttemptRecord, row: Scheduled) -> Cause:
    if row.heartbeat_lost:
        evidence = ("The scheduler failed it for lack of a heartbeat",)
        return Cause("heartbeat_lost", "its heartbeats stopped", "", evidence)
    text = "no process reported why"
    if record.processes:
        ended = record.processes[-1].ended
        paused = ended and ended.state in PAUSED_STATES
        text = f"Airflow failed it while it was {'deferred' if paused else 'running'}"
    return Cause("unknown", text, "", (f"Airflow's database says {row.state}",))


def _observe(record: AttemptRecord, pods: AttemptPods) -> Outcome:
    """Decide by what its processes and pods show, without Airflow's database."""
    last = record.processes[-1] if record.processes else None
    launched = pods.followed
    if launched and launched.owners[-1][1] != record.attempt and last:
        launched = None  # A later try has attached to it, and has its end.
    if last and last.ended and last.ended.state not in PAUSED_STATES:
        return _read_report(last, last.ended, pods.by_uid.get(last.pod_uid), launched)
    newest = pods.executors[-1] if pods.executors else None
    if newest and (
        not last or (newest.ref.uid != last.pod_uid and newest.created_at > last.started_at)
    ):
        return _observe_pod(newest, None)
    if not last:
        if pods.operators:
            return _observe_pod(launched or pods.operators[-1], None)
        return Outcome("running" if record.segments else "waiting")
    wait = diagnosis.find_wait(launched) if launched else None
    if last.ended:
        return Outcome("deferred", None, wait)
    if not (host := pods.by_uid.get(last.pod_uid)):
        return Outcome("running", None, wait)
    if host.dedicated:
        outcome = _observe_pod(host, last)
        return outcome if outcome.ended_at else Outcome("running", None, outcome.cause or wait)
    if death := diagnosis.find_worker_death(host, last):
        return Outcome("failed", max(death[0], last.started_at), death[1])
    return Outcome("running", None, diagnosis.find_unreachable(host) or wait)


def _read_report(
    process: Process, ended: Ended, host: PodRecord | None, launched: PodRecord | None
) -> Outcome:
    state = "stopped" if ended.intervention else FINAL_STATES.get(ended.state, "unknown")
    cause: Cause | None
    if state == "stopped":
        cause = describe_stop(ended.intervention or _STOP_STATES.get(ended.state, "stopped"))
    elif state == "failed":
        cause = diagnosis.find_process_death(ended, host, launched)
    else:
        kills = (diagnosis.find_oom_kill(pod, None) for pod in (host, launched) if pod)
        cause = next(filter(None, kills), None)
    ended_at = max(ended.end_date or ended.ended_at, process.started_at)
    return Outcome(state, ended_at, cause, reported=True)


def _observe_pod(pod: PodRecord, process: Process | None) -> Outcome:
    """Decide by a pod in which no process has reported its end."""
    main = pod.state.main if pod.state else None
    started = process or (main and main.started_at)
    if (finished_at := pod.finished_at) is None:
        cause = diagnosis.find_unreachable(pod) or (None if process else diagnosis.find_wait(pod))
        return Outcome("running" if started else "waiting", None, cause)
    finished_at = max(finished_at, process.started_at if process else pod.created_at)
    if death := diagnosis.find_pod_death(pod):
        # A pod that vanished unseen may have finished its task first.
        unseen = pod.over_at is None and pod.missing_at is not None and not pod.lost
        return Outcome("unknown" if unseen and started else "failed", finished_at, death)
    return Outcome("unknown", finished_at, diagnosis.find_oom_kill(pod, None))
