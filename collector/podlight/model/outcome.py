"""Decides an attempt's state. A pod's phase is not that: a pod exits 0 when its task fails."""

from collections.abc import Mapping
from typing import NamedTuple

from podlight.model import cause as causes
from podlight.model.cause import Cause
from podlight.model.facts.task import Ended
from podlight.model.record import AttemptRecord, PodRecord, Process
from podlight.model.states import FINAL_WORDS, OPEN_STATES, PAUSE_WORDS, State


class Outcome(NamedTuple):
    state: State
    ended_at: float | None = None
    cause: Cause | None = None
    reported: bool = False
    """The task's own process said that it had ended."""


class AttemptPods(NamedTuple):
    """An attempt's pods, oldest first."""

    by_uid: Mapping[str, PodRecord]
    executors: list[PodRecord]
    operators: list[PodRecord]


def sort_pods(pods: Mapping[str, PodRecord]) -> AttemptPods:
    own = sorted(
        (pod for pod in pods.values() if pod.dedicated),
        key=lambda pod: (find_creation(pod), pod.ref.uid),
    )
    operators = [pod for pod in own if pod.state and pod.state.role == "operator"]
    executors = [pod for pod in own if pod.state and pod.state.role != "operator"]
    return AttemptPods(pods, executors, operators)


def find_creation(pod: PodRecord) -> float:
    return (pod.state and pod.state.created_at) or pod.first_at


def find_finish(pod: PodRecord) -> float | None:
    """When a task's pod was done with it, though a sidecar may run on."""
    main = pod.state.main if pod.state else None
    if main and main.exit and main.exit.at and pod.over_at is None and not main.restarts:
        return main.exit.at
    return pod.ended_at


def decide_outcome(record: AttemptRecord, pods: AttemptPods) -> Outcome:
    """By the task's own word first, then the scheduler's, then by what became of its pods."""
    outcome = _observe(record, pods)
    row = record.scheduled
    final = FINAL_WORDS.get(row.state) if row else None
    if row and row.state == "removed" and outcome.state not in (*OPEN_STATES, "unknown"):
        return outcome
    if row and final and (not outcome.reported or outcome.state == "stopped"):
        cause = outcome.cause if final not in ("success", "skipped") else None
        if final == "failed" and row.heartbeat_lost and (not cause or cause.kind == "stopped"):
            evidence = ("The scheduler failed it for lack of a heartbeat",)
            cause = Cause("heartbeat_lost", "its heartbeats stopped", "", evidence)
        elif final == "stopped" and (not cause or cause.kind == "pod_deleted"):
            cause = Cause("stopped", "it was cleared or removed in Airflow")
        elif final == "failed" and not cause:
            evidence = (f"Airflow's database says {row.state}",)
            cause = Cause("unknown", "no process reported why", "", evidence)
        ended_at = outcome.ended_at or row.ended_at or record.scheduled_seen_at
        return Outcome(final, ended_at, cause, outcome.reported)
    if outcome.ended_at is not None:
        return outcome
    if record.abandoned_at >= record.last_at:
        return Outcome("unknown", record.abandoned_at)
    if row and not record.processes and not pods.executors:
        paused = row.state in PAUSE_WORDS
        state: State = "deferred" if paused else "running" if row.state == "running" else "waiting"
        return Outcome(state, None, outcome.cause)
    return outcome


def _observe(record: AttemptRecord, pods: AttemptPods) -> Outcome:
    last = record.processes[-1] if record.processes else None
    if last and last.ended and last.ended.state not in PAUSE_WORDS:
        return _believe(last, last.ended, pods)
    newest = pods.executors[-1] if pods.executors else None
    if newest and (
        not last or (newest.ref.uid != last.pod_uid and find_creation(newest) > last.started_at)
    ):
        return _watch_pod(newest, None)
    if not last:
        if pods.operators:
            return _watch_pod(pods.operators[-1], None)
        return Outcome("running" if record.segments else "waiting")
    child_wait = causes.find_wait(pods.operators[-1]) if pods.operators else None
    if last.ended:
        return Outcome("deferred", None, child_wait)
    if not (host := pods.by_uid.get(last.pod_uid)):
        return Outcome("running", None, child_wait)
    if host.dedicated:
        outcome = _watch_pod(host, last)
        return (
            outcome if outcome.ended_at else Outcome("running", None, outcome.cause or child_wait)
        )
    if death := causes.find_worker_death(host, last):
        return Outcome("failed", max(death[0], last.started_at), death[1])
    return Outcome("running", None, causes.find_unreachable(host) or child_wait)


def _believe(process: Process, ended: Ended, pods: AttemptPods) -> Outcome:
    state = FINAL_WORDS.get(ended.state, "unknown")
    host = pods.by_uid.get(process.pod_uid)
    children = pods.operators[-1:]
    if state in ("failed", "stopped"):
        cause: Cause | None = causes.find_process_death(
            ended, host if state == "failed" else None, children if state == "failed" else ()
        )
    else:
        kills = (causes.find_oom_kill(pod, None) for pod in filter(None, (host, *children)))
        cause = next(filter(None, kills), None)
    return Outcome(state, max(ended.ended_at, process.started_at), cause, reported=True)


def _watch_pod(pod: PodRecord, process: Process | None) -> Outcome:
    """For a pod in which no process has reported its end."""
    main = pod.state.main if pod.state else None
    if (finished_at := find_finish(pod)) is None:
        started = process or (main and main.started_at)
        cause = causes.find_unreachable(pod) or (None if process else causes.find_wait(pod))
        return Outcome("running" if started else "waiting", None, cause)
    finished_at = max(finished_at, process.started_at if process else find_creation(pod))
    if death := causes.find_pod_death(pod):
        # A pod that vanished unseen may have finished its task first.
        unseen = pod.over_at is None and pod.missing_at is not None and not pod.lost
        started = process or (main and main.started_at)
        return Outcome("unknown" if unseen and started else "failed", finished_at, death)
    return Outcome("unknown", finished_at, causes.find_oom_kill(pod, None))
