"""The kinds of cause for which an attempt dies or waits. `diagnosis` finds which applies."""

from typing import Literal

import msgspec

CauseKind = Literal[
    "exception",
    "timeout",
    "oom_killed",
    "oom_child",
    "killed",
    "exit_code",
    "evicted",
    "preempted",
    "node_lost",
    "deadline",
    "pod_deleted",
    "start_error",
    "heartbeat_lost",
    "worker_died",
    "cleared",
    "marked_failed",
    "marked_success",
    "marked_skipped",
    "deleted",
    "stopped",
    "unschedulable",
    "image_pull",
    "missing_volume",
    "missing_secret",
    "unknown",
]
STOP_KINDS: tuple[CauseKind, ...] = (
    "cleared",
    "marked_failed",
    "marked_success",
    "marked_skipped",
    "deleted",
    "stopped",
)
"""The causes of the state `stopped`. The last is for a stop of which no source says more."""
OOM_KINDS: tuple[CauseKind, ...] = ("oom_killed", "oom_child")
WAIT_KINDS: tuple[CauseKind, ...] = (
    "unschedulable",
    "image_pull",
    "missing_volume",
    "missing_secret",
    "start_error",
)

MAX_FRAMES = 5

CAUSE_TEXTS: dict[CauseKind, str] = {
    "oom_killed": "out of memory",
    "oom_child": "a child process was killed, out of memory",
    "evicted": "its pod was evicted",
    "preempted": "its pod was preempted",
    "node_lost": "its node was lost",
    "deadline": "its pod passed its deadline",
    "pod_deleted": "its pod was deleted",
    "start_error": "its pod could not start",
    "unschedulable": "no node can take its pod",
    "image_pull": "its image cannot be pulled",
    "missing_volume": "a volume cannot be mounted",
    "missing_secret": "a Secret or ConfigMap is missing",
    "worker_died": "its worker ran out of memory",
    "cleared": "cleared in Airflow",
    "marked_failed": "marked failed in Airflow",
    "marked_success": "marked success in Airflow",
    "marked_skipped": "marked skipped in Airflow",
    "deleted": "its run or task was deleted in Airflow",
    "stopped": "cleared or given a state in Airflow",
}


class Cause(msgspec.Struct, frozen=True, gc=False):
    """Why an attempt failed, was stopped or still waits."""

    kind: CauseKind
    text: str
    """A clause, such as `out of memory`."""
    detail: str = ""
    """What Kubernetes or the exception said."""
    evidence: tuple[str, ...] = ()
    pod_uid: str = ""
    exit_code: int | None = None
    """That of the container that failed, if the cause is a container's exit."""
    last_lines: tuple[str, ...] = ()
    """The last masked lines of that container, if an operator copied them."""
    frames: tuple[str, ...] = ()
    """Where the task's own code raised, as in `Ended.error_frames`."""
    role: str = ""
    """The role of the launched pods that `text` is about, if it is."""


def describe_stop(kind: CauseKind) -> Cause:
    """Return the cause of an attempt that someone stopped. *kind* is one of `STOP_KINDS`."""
    return Cause(kind, CAUSE_TEXTS[kind])
