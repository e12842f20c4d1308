"""Whether an attempt's log is all there."""

import math
from copy import deepcopy
from typing import Literal

import msgspec

from podlight.model.outcome import AttemptPods, Outcome
from podlight.model.record import AttemptRecord, PodRecord
from podlight.model.units import format_count

LogState = Literal["complete", "empty", "shipping", "lost", "withheld", "unknown"]


class LogStatus(msgspec.Struct, frozen=True, gc=False):
    """How much of an attempt's log is in the stores."""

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


class LogTotals(msgspec.Struct, kw_only=True, omit_defaults=True, gc=False):
    """What some of an attempt's log segments add up to."""

    lines: int = 0
    size_bytes: int = 0
    lost: dict[str, int] = {}
    withheld: int = 0
    withheld_sidecars: dict[str, int] = {}
    unrelayed: int = 0
    """Lines that were left for an operator to copy, with no proof that it did."""
    any_container: bool = False
    unreported_container: bool = False
    gap: bool = False
    read: bool = True
    delivered: bool = True
    node_lost: bool = False


def add_up_log(record: AttemptRecord, pods: AttemptPods, whole: bool) -> LogTotals:
    """Add the segments of *record* to its archive's totals. It is *whole* if it has all of them."""
    totals = deepcopy(record.archived.log) if record.archived else LogTotals()
    reported = set()
    for segment in record.segments:
        shipped = segment.shipped
        reported |= {(segment.pod_uid, shipped.container), (segment.pod_uid, "")}
        totals.lines += shipped.lines
        totals.size_bytes += shipped.size_bytes
        for reason, count in shipped.withheld.items():
            if reason == "sidecar":
                _add_count(totals.withheld_sidecars, shipped.container, count)
            elif reason != "relayed":
                totals.withheld += count
            elif not _was_relayed(record, pods, segment.pod_uid, shipped.container):
                totals.unrelayed += count
        for reason, count in shipped.lost.items():
            _add_count(totals.lost, reason, count)
        totals.gap |= shipped.gap
        totals.read &= shipped.read or shipped.delivered
        totals.delivered &= shipped.delivered
    # A process on a shared worker and its segment may be in different archive pages.
    expected = {(process.pod_uid, "") for process in record.processes if whole}
    for pod in (*pods.executors, *pods.operators):
        if pod.state and not pod.state.inherits and pod.attempts[0][1] == record.attempt:
            expected |= {(pod.ref.uid, c.name) for c in pod.state.containers if c.started_at}
    totals.any_container |= bool(expected or reported or record.processes)
    totals.unreported_container |= not expected <= reported
    for pod in pods.by_uid.values():
        totals.node_lost |= pod.lost
    return totals


def _add_count(counts: dict[str, int], name: str, count: int) -> None:
    if count:
        counts[name] = counts.get(name, 0) + count


def _was_relayed(record: AttemptRecord, pods: AttemptPods, uid: str, container: str) -> bool:
    """Whether an operator has copied all that a container printed to its task's log."""
    if not (pod := pods.by_uid.get(uid)):
        return False
    owners = [record.attempt, *(attempt for _, attempt in pod.owners)]
    if any(one.container == container and attempt in owners for attempt, one in pod.relayed):
        return True
    return not pod.launch_id and _outlived_by_launcher(record, pods, pod)


def _outlived_by_launcher(record: AttemptRecord, pods: AttemptPods, pod: PodRecord) -> bool:
    """An older plugin gives no proof. Its operator copies one pod, if it outlives that pod."""
    ended = record.processes[-1].ended if record.processes else None
    if not ended or ended.signal or ended.timed_out or ended.state == "server_terminated":
        return False
    first = bool(pods.operators) and pod is pods.operators[0]
    return first and (pod.finished_at or math.inf) <= ended.ended_at + 1


def judge_log(record: AttemptRecord, pods: AttemptPods, outcome: Outcome) -> LogStatus:
    """A log is complete only if all was read with no gap, and every line is in the stores."""
    totals = add_up_log(record, pods, whole=not record.archived)
    state: LogState = "shipping"
    doubt, read = "", False
    if outcome.ended_at is not None:
        doubt = _find_doubt(record, pods, outcome, totals)
        read = totals.read and not totals.unreported_container
        if doubt:
            state = "unknown"
        elif totals.withheld:
            state = "withheld"
        elif totals.delivered:
            state = "complete" if totals.any_container else "empty"
    return LogStatus(
        "lost" if totals.lost else state,
        totals.lines,
        totals.size_bytes,
        totals.lost,
        totals.withheld,
        doubt,
        read,
        totals.withheld_sidecars,
    )


def _find_doubt(
    record: AttemptRecord, pods: AttemptPods, outcome: Outcome, totals: LogTotals
) -> str:
    if outcome.cause and outcome.cause.kind == "node_lost":
        return "its node was lost, perhaps with lines not yet shipped"
    if totals.node_lost and not totals.delivered:
        return "a node was lost before its lines were all shipped"
    if totals.gap:
        return "part of it was gone before an agent could read it"
    if totals.unreported_container or not (totals.any_container or _never_started(record, pods)):
        return "no agent has reported on all of its containers"
    if totals.unrelayed:
        lines = format_count(totals.unrelayed, "line")
        return f"its operator was to copy {lines} from a pod, and did not follow that to its end"
    if record.truncated:
        return "it had more processes or containers than are kept track of"
    return ""


def _never_started(record: AttemptRecord, pods: AttemptPods) -> bool:
    if record.scheduled and record.scheduled.started_at and not pods.executors:
        return False
    return all(pod.missing_at is None or not pod.ref.node for pod in pods.by_uid.values())
