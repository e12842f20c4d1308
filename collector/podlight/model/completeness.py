"""Whether an attempt's log is all there."""

from typing import Literal

import msgspec

from podlight.model.outcome import AttemptPods, Outcome
from podlight.model.record import MAX_PODS, MAX_SEGMENTS, AttemptRecord

LogState = Literal["complete", "empty", "shipping", "lost", "withheld", "unknown"]


class LogStatus(msgspec.Struct, frozen=True, gc=False):
    state: LogState
    """`empty`: no container ever started."""
    lines: int = 0
    size_bytes: int = 0
    lost: dict[str, int] = {}
    """Lines by reason."""
    withheld: int = 0
    """Lines that may be unmasked."""
    doubt: str = ""
    """Why the log cannot be vouched for, as a clause."""
    read: bool = False
    """An agent has read each container's output to its end."""
    withheld_sidecars: dict[str, int] = {}
    """Lines by sidecar or init container. The task's own log can be complete without them."""


def judge_log(record: AttemptRecord, pods: AttemptPods, outcome: Outcome) -> LogStatus:
    """Complete only if all was read with no gap, and the store acknowledged every line."""
    lines = size = withheld = 0
    lost: dict[str, int] = {}
    gap, read, delivered = False, True, True
    for segment in record.segments:
        shipped = segment.shipped
        lines, size = lines + shipped.lines, size + shipped.size_bytes
        withheld += sum(n for reason, n in shipped.withheld.items() if reason != "relayed")
        for reason, count in shipped.lost.items():
            if count:
                lost[reason] = lost.get(reason, 0) + count
        gap |= shipped.gap
        read &= shipped.read or shipped.delivered
        delivered &= shipped.delivered
    if outcome.ended_at is None:
        return LogStatus("lost" if lost else "shipping", lines, size, lost, withheld)

    expected = _list_consoles(record, pods)
    heard = {(one.pod_uid, name) for one in record.segments for name in (one.shipped.container, "")}
    unheard = not expected <= heard
    silent = not expected and not record.segments
    doubt = ""
    if outcome.cause and outcome.cause.kind == "node_lost":
        doubt = "its node was lost, perhaps with lines not yet shipped"
    elif not delivered and any(pod.lost for pod in pods.by_uid.values()):
        doubt = "a node was lost before its lines were all shipped"
    elif gap:
        doubt = "part of it was gone before an agent could read it"
    elif unheard or (silent and not _never_started(record, pods)):
        doubt = "no agent has reported on all of its containers"
    elif len(record.pods) >= MAX_PODS or len(record.segments) >= MAX_SEGMENTS:
        doubt = "it had more pods or containers than are kept track of"

    state: LogState = "complete"
    if lost or doubt:
        state = "lost" if lost else "unknown"
    elif withheld or silent or not delivered:
        state = "withheld" if withheld else "empty" if silent else "shipping"
    return LogStatus(state, lines, size, lost, withheld, doubt, read and not unheard)


def _list_consoles(record: AttemptRecord, pods: AttemptPods) -> set[tuple[str, str]]:
    """The containers that ran for the attempt. No name means any one of the pod's."""
    consoles = {(process.pod_uid, "") for process in record.processes}
    for pod in (*pods.executors, *pods.operators):
        if pod.state and pod.attempts[0][1] == record.attempt:
            consoles.update((pod.ref.uid, c.name) for c in pod.state.containers if c.started_at)
    return consoles


def _never_started(record: AttemptRecord, pods: AttemptPods) -> bool:
    if record.scheduled and record.scheduled.started_at and not pods.executors:
        return False
    return all(pod.missing_at is None or not pod.ref.node for pod in pods.by_uid.values())
