"""Merges facts into records, with the same result in any order and however often each comes.

That holds because each field is a minimum, a maximum under some total order, or the greatest few
members of a union. Keep to those when adding one.
"""

from bisect import bisect_left
from collections.abc import Callable, Iterable
from typing import Any, TypeVar

from msgspec.structs import astuple, replace

from podlight.model.attempt import AttemptId
from podlight.model.code_samples import SampleBody, combine_curves, combine_samples, make_samples
from podlight.model.facts import Abandoned, Fact
from podlight.model.facts.curves import limit_points
from podlight.model.facts.launch import Attached, Relayed
from podlight.model.facts.pod import NodeLabels, NodeState, PodMissing, PodRef, PodState, PodWarning
from podlight.model.facts.scheduler import Scheduled
from podlight.model.facts.shipping import Shipped
from podlight.model.facts.task import Ended, MemoryGrew, Started
from podlight.model.facts.usage import Usage
from podlight.model.record import (
    Attachment,
    AttemptRecord,
    LogSegment,
    PodRecord,
    Process,
    TaskInstanceRow,
    Wait,
    encode_sorted,
)

T = TypeVar("T")

_REMEMBERED = 16
_MAX_PER_POD = 128
"""How many relayed containers and grown processes a pod's record keeps."""
_MAX_CURVES = 3
_PHASES = {"Running": 1, "Succeeded": 2, "Failed": 2}
_ROUTINE_WAITS = ("", "ContainerCreating", "PodInitializing")
_ABOUT_ATTEMPTS = (Started, Ended, Shipped)
_MOMENTARY = ("cores", "memory_bytes", "connections")


def merge_attempt(record: AttemptRecord | None, attempt: AttemptId, *facts: Fact) -> AttemptRecord:
    """Return *record*, or a new one, with *facts* about *attempt* in it."""
    record = record or AttemptRecord(facts[0].install, attempt, facts[0].at, facts[0].at)
    first_at, last_at, pods = record.first_at, record.last_at, record.pods.copy()
    processes, segments = record.processes, record.segments
    for fact in facts:
        body, at = fact.body, fact.at
        uid = body.pod_uid if type(body) is Attached else fact.pod.uid if fact.pod else ""
        if uid and at > pods.get(uid, -1):
            pods[uid] = at
        if at > last_at:
            last_at = at
        elif at < first_at:
            first_at = at
        if type(body) is PodState:
            continue
        if type(body) is Started:
            processes = _add_process(processes, Process(body.started_at, uid, body))
        elif type(body) is Ended:
            processes = _add_process(processes, Process(body.started_at, uid, None, body))
        elif type(body) is Shipped:
            segments = _add_segment(segments, LogSegment(uid, body))
        elif type(body) is Scheduled:
            record = replace(record, rows=_add_row(record.rows, TaskInstanceRow(at, body)))
        elif type(body) is Usage and not uid and body.peak_connections is not None:
            peaks = _merge_peaks(record.connection_peaks, {body.peak_connections: at})
            record = replace(record, connection_peaks=peaks)
        elif type(body) is Abandoned:
            record = replace(record, abandoned_at=max(record.abandoned_at, at))
        elif isinstance(body, SampleBody):
            process = Process(body.started_at, uid, samples=make_samples(body))
            processes = _add_process(processes, process)
    return replace(
        record,
        first_at=first_at,
        last_at=last_at,
        pods=pods,
        processes=processes,
        segments=segments,
    )


def merge_records(record: AttemptRecord, other: AttemptRecord) -> AttemptRecord:
    """Return *record* with the facts of *other* in it."""
    processes, segments, rows = record.processes, record.segments, record.rows
    for process in other.processes:
        processes = _add_process(processes, process)
    for segment in other.segments:
        segments = _add_segment(segments, segment)
    for row in other.rows:
        rows = _add_row(rows, row)
    later = {uid: at for uid, at in other.pods.items() if at > record.pods.get(uid, -1)}
    return replace(
        record,
        first_at=min(record.first_at, other.first_at),
        last_at=max(record.last_at, other.last_at),
        pods=record.pods | later,
        processes=processes,
        segments=segments,
        rows=rows,
        abandoned_at=max(record.abandoned_at, other.abandoned_at),
        connection_peaks=_merge_peaks(record.connection_peaks, other.connection_peaks),
        truncated=record.truncated or other.truncated,
    )


def merge_operator_facts(record: PodRecord, other: PodRecord) -> PodRecord:
    """Return *record* with what *other* holds of the operators that followed the same pod."""
    attachments, relayed = record.attachments, record.relayed
    for first_at, last_at, attempt in other.attachments:
        for at in (first_at, last_at):
            attachments = _add_attachment(attachments, attempt, at)
    for attempt, container in other.relayed:
        relayed = _add_relayed(relayed, attempt, container)
    first_at = min(record.first_at, other.first_at)
    return replace(record, first_at=first_at, attachments=attachments, relayed=relayed)


def find_subject_pod(fact: Fact) -> PodRef | None:
    """Return the pod that *fact* describes. An operator's facts describe the pod it follows."""
    if type(fact.body) is Attached or type(fact.body) is Relayed:
        return PodRef("", "", fact.body.pod_uid)
    return fact.pod


def merge_pod(record: PodRecord | None, ref: PodRef, fact: Fact) -> PodRecord:
    """Return *record*, or a new one, with a fact about the pod *ref* in it."""
    body, at = fact.body, fact.at
    record = record or PodRecord(fact.install, ref, at)
    changes: dict[str, Any] = {}
    if ref != record.ref:
        changes["ref"] = max(ref, record.ref, key=lambda one: (one.node, one.namespace, one.name))
    if type(body) is PodState:
        _merge_state(changes, record, body, at)
        if fact.attempt:
            changes["attempts"] = _merge_link(record.attempts, fact.attempt, at)
    elif type(body) in _ABOUT_ATTEMPTS:
        pass
    elif isinstance(body, Usage):
        changes.update(_merge_usage(record, body, at))
    elif isinstance(body, PodWarning):
        if not record.warning or _outranks(at, body, record.warning_at, record.warning):
            changes.update(warning=body, warning_at=at)
    elif isinstance(body, PodMissing):
        changes["missing_at"] = _earliest(record.missing_at, at)
    elif isinstance(body, NodeState):
        if not record.node or _outranks(at, body, record.node_at, record.node):
            changes.update(node=body, node_at=at)
    elif isinstance(body, NodeLabels):
        changes["node_labels"] = _greatest_of_each(record.node_labels, body.labels)
    elif isinstance(body, MemoryGrew):
        changes["memory_growth"] = _add_growth(record.memory_growth, body)
    elif isinstance(body, Attached) and fact.attempt:
        changes["attachments"] = _add_attachment(record.attachments, fact.attempt, body.attached_at)
    elif isinstance(body, Relayed) and fact.attempt:
        changes["relayed"] = _add_relayed(record.relayed, fact.attempt, body)
    if at < record.first_at:
        changes["first_at"] = at
    return replace(record, **changes) if changes else record


def _outranks(rank: Any, value: object, old_rank: Any, old: object) -> bool:
    """By rank and, so that arrival never breaks a tie, then by content."""
    if rank != old_rank:
        return bool(rank > old_rank)
    return value != old and encode_sorted(value) > encode_sorted(old)


def _earliest(old: float | None, new: float) -> float:
    return new if old is None else min(old, new)


def _greatest(old: Any, new: Any) -> Any:
    if isinstance(old, dict) and isinstance(new, dict):
        return _greatest_of_each(old, new)
    return new if old is None else old if new is None or old >= new else new


def _greatest_of_each(old: dict[str, T], new: dict[str, T]) -> dict[str, T]:
    if old == new:
        return old
    return {name: _greatest(old.get(name), new.get(name)) for name in sorted({*old, *new})}


def _fuller(old: T | None, new: T | None) -> T | None:
    if old is None or new is None or old == new:
        return new or old
    sizes = len(encode_sorted(new)), len(encode_sorted(old))
    return new if _outranks(sizes[0], new, sizes[1], old) else old


def _insert(
    items: tuple[T, ...], new: T, key: Callable[[T], Any], combine: Callable[[T, T], T]
) -> tuple[T, ...]:
    """Put *new* among *items*, which are sorted by *key*, combined with any that has its key."""
    if not items:
        return (new,)
    wanted = key(new)
    place = bisect_left(items, wanted, key=key)
    if place < len(items) and key(items[place]) == wanted:
        return (*items[:place], combine(items[place], new), *items[place + 1 :])
    return (*items[:place], new, *items[place:])


def _add_process(processes: tuple[Process, ...], new: Process) -> tuple[Process, ...]:
    return _insert(processes, new, lambda one: one.started_at, _combine_processes)


def _combine_processes(old: Process, new: Process) -> Process:
    started, ended = _fuller(old.started, new.started), _fuller(old.ended, new.ended)
    if old.ended and new.ended and old.ended.ended_at != new.ended.ended_at:
        # A supervisor may correct the end that it reported first.
        ended = max(old.ended, new.ended, key=lambda one: one.ended_at)
    samples = combine_samples(old.samples, new.samples)
    return Process(old.started_at, max(old.pod_uid, new.pod_uid), started, ended, samples)


def _add_segment(segments: tuple[LogSegment, ...], new: LogSegment) -> tuple[LogSegment, ...]:
    return _insert(segments, new, _identify_segment, _combine_segments)


def _identify_segment(one: LogSegment) -> tuple[float, str, str, int]:
    return one.shipped.since, one.pod_uid, one.shipped.container, one.shipped.restart


def _combine_segments(segment: LogSegment, other: LogSegment) -> LogSegment:
    old, new = segment.shipped, other.shipped
    shipped = replace(
        new,
        lines=max(old.lines, new.lines),
        size_bytes=max(old.size_bytes, new.size_bytes),
        lost=_greatest_of_each(old.lost, new.lost),
        withheld=_greatest_of_each(old.withheld, new.withheld),
        gap=old.gap or new.gap,
        read=old.read or new.read,
        delivered=old.delivered or new.delivered,
    )
    return LogSegment(segment.pod_uid, shipped)


def _add_row(
    rows: tuple[TaskInstanceRow, ...], new: TaskInstanceRow
) -> tuple[TaskInstanceRow, ...]:
    return _insert(rows, new, lambda one: one.identity, TaskInstanceRow.combine)


def _merge_peaks(old: dict[int, float], new: dict[int, float]) -> dict[int, float]:
    peaks = sorted({*old, *new})[-_REMEMBERED:]
    return {peak: max(old.get(peak, 0), new.get(peak, 0)) for peak in peaks}


def _add_growth(growth: Iterable[MemoryGrew], new: MemoryGrew) -> tuple[MemoryGrew, ...]:
    def rank(one: MemoryGrew) -> tuple[float, int, float]:
        return one.sampled_at, -one.rss_bytes, one.started_at

    latest = {one.started_at: one for one in sorted((*growth, new), key=rank)}
    return tuple(sorted(latest.values(), key=rank)[-_MAX_PER_POD:])


def _add_attachment(
    attachments: tuple[Attachment, ...], attempt: AttemptId, at: float
) -> tuple[Attachment, ...]:
    def combine(old: Attachment, _: Attachment) -> Attachment:
        return Attachment(min(old.first_at, at), max(old.last_at, at), attempt)

    merged = _insert(attachments, Attachment(at, at, attempt), lambda one: one.attempt, combine)
    return merged[-_MAX_PER_POD:]


def _add_relayed(
    relayed: tuple[tuple[AttemptId, Relayed], ...], attempt: AttemptId, new: Relayed
) -> tuple[tuple[AttemptId, Relayed], ...]:
    merged = _insert(
        relayed,
        (attempt, new),
        lambda one: (one[0], one[1].container),
        lambda *both: max(both, key=lambda one: one[1].last_lines),
    )
    return merged[-_MAX_PER_POD:]


def _merge_link(
    links: tuple[tuple[float, AttemptId], ...], attempt: AttemptId, at: float
) -> tuple[tuple[float, AttemptId], ...]:
    if len(links) == 1 and links[0][1] == attempt and links[0][0] <= at:
        return links
    since = {one: time for time, one in links}
    since[attempt] = _earliest(since.get(attempt), at)
    return tuple(sorted((time, one) for one, time in since.items())[:_REMEMBERED])


def _rank_state(state: PodState) -> tuple[int, bool, int]:
    return state.revision, state.deleted, _PHASES.get(state.phase, 0)


def _merge_state(changes: dict[str, Any], record: PodRecord, state: PodState, at: float) -> None:
    old, main = record.state, state.main
    newer = not old or state.revision > old.revision
    if newer or (old and _outranks(_rank_state(state), state, _rank_state(old), old)):
        changes["state"] = state
    if state.launch_id > record.launch_id:
        changes["launch_id"] = state.launch_id
    final = _PHASES.get(state.phase) == 2
    if final or state.deleted:
        changes["over_at"] = _earliest(record.over_at, at)
    if state.deleting_at is not None and not final and not (main and main.exit):
        changes["interrupted_at"] = _earliest(record.interrupted_at, state.deleting_at)
    wait = _find_wait(state)
    if wait and (
        not record.wait or _outranks(wait.revision, wait, record.wait.revision, record.wait)
    ):
        changes["wait"] = wait
    if state.role == "component" and main and (main.exit or main.previous_exit):
        exits = {*record.exits, *filter(None, (main.exit, main.previous_exit))}
        ordered = sorted(exits, key=lambda one: (one.at or 0, encode_sorted(one)))
        changes["exits"] = tuple(ordered[-_REMEMBERED:])


def _find_wait(state: PodState) -> Wait | None:
    if state.unschedulable:
        return Wait(state.revision, "", state.unschedulable)
    for container in state.containers:
        if container.waiting and container.waiting.reason not in _ROUTINE_WAITS:
            return Wait(state.revision, container.name, container.waiting)
    return None


def _merge_usage(record: PodRecord, usage: Usage, at: float) -> dict[str, Any]:
    curves = usage.curves
    usage = replace(usage, curves=None) if curves else usage
    changes: dict[str, Any] = {"usage": usage, "usage_at": max(record.usage_at, at)}
    if curves:
        new = limit_points(curves)
        merged = _insert(record.curves, new, lambda one: one.started_at, combine_curves)
        changes["curves"] = merged[-_MAX_CURVES:]
    if old := record.usage:
        pairs = zip(Usage.__struct_fields__, astuple(old), astuple(usage), strict=True)
        values = {name: _greatest(one, other) for name, one, other in pairs}
        if at != record.usage_at:
            latest = usage if at > record.usage_at else old
            values.update((name, getattr(latest, name)) for name in _MOMENTARY)
        changes["usage"] = Usage(**values)
    if kills := usage.oom_kills:
        seen = {**record.oom_kills_seen, kills: _earliest(record.oom_kills_seen.get(kills), at)}
        changes["oom_kills_seen"] = dict(sorted(seen.items())[-_REMEMBERED:])
    return changes
