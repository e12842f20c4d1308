"""Merges facts into records, with the same result in any order and however often each comes.

That holds because each field is a minimum, a maximum under some total order, or the greatest few
members of a union. Keep to those when adding one.
"""

from collections.abc import Iterable
from typing import Any, TypeVar

import msgspec
from msgspec.structs import astuple, replace

from podlight.model.attempt import AttemptId
from podlight.model.facts import Abandoned, Fact
from podlight.model.facts.pod import NodeLabels, NodeState, PodMissing, PodRef, PodState, PodWarning
from podlight.model.facts.scheduler import Scheduled
from podlight.model.facts.shipping import Shipped
from podlight.model.facts.task import Ended, Started
from podlight.model.facts.usage import Usage
from podlight.model.record import (
    MAX_PODS,
    MAX_SEGMENTS,
    AttemptRecord,
    LogSegment,
    PodRecord,
    Process,
    Wait,
)
from podlight.model.states import FINAL_WORDS

T = TypeVar("T")

_REMEMBERED = 16
_PHASES = {"Running": 1, "Succeeded": 2, "Failed": 2}
_ROUTINE_WAITS = ("", "ContainerCreating", "PodInitializing")
_MOMENTARY = ("cores", "memory_bytes", "connections")
_encode = msgspec.msgpack.Encoder(order="sorted").encode


def merge_attempt(record: AttemptRecord | None, attempt: AttemptId, fact: Fact) -> AttemptRecord:
    """*record*, or a new one, with a fact about *attempt* in it."""
    body, at = fact.body, fact.at
    record = record or AttemptRecord(fact.install, attempt, at, at)
    uid = fact.pod.uid if fact.pod else ""
    changes: dict[str, Any] = {}
    if uid and at > record.pods.get(uid, -1):
        changes["pods"] = pods = {**record.pods, uid: at}
        if len(pods) > MAX_PODS:
            del pods[min(pods, key=lambda one: (pods[one], one))]
    if isinstance(body, Started | Ended):
        changes["processes"] = _merge_process(record.processes, uid, body)
    elif isinstance(body, Shipped):
        changes["segments"] = _merge_stretch(record.segments, uid, body)
    elif isinstance(body, Scheduled):
        changes["scheduled"], changes["scheduled_seen_at"] = _merge_row(record, body, at)
    elif isinstance(body, Usage) and not uid:
        changes["peak_connections"] = _greatest(record.peak_connections, body.peak_connections)
    elif isinstance(body, Abandoned):
        changes["abandoned_at"] = max(record.abandoned_at, at)
    return replace(
        record, first_at=min(record.first_at, at), last_at=max(record.last_at, at), **changes
    )


def merge_pod(record: PodRecord | None, ref: PodRef, fact: Fact) -> PodRecord:
    """*record*, or a new one, with a fact from the pod *ref* in it."""
    body, at = fact.body, fact.at
    record = record or PodRecord(fact.install, ref, at)
    changes: dict[str, Any] = {}
    if ref != record.ref:
        changes["ref"] = max(ref, record.ref, key=lambda one: (one.node, one.namespace, one.name))
    if isinstance(body, PodState):
        changes.update(_merge_state(record, body, at))
        if fact.attempt:
            changes["attempts"] = _merge_link(record.attempts, fact.attempt, at)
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
    if at < record.first_at:
        changes["first_at"] = at
    return replace(record, **changes) if changes else record


def _outranks(rank: Any, value: object, old_rank: Any, old: object) -> bool:
    """By rank and, so that arrival never breaks a tie, then by content."""
    if rank != old_rank:
        return bool(rank > old_rank)
    return value != old and _encode(value) > _encode(old)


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


def _fuller(old: T | None, new: T) -> T:
    if old is None or old == new:
        return new
    return new if _outranks(len(_encode(new)), new, len(_encode(old)), old) else old


def _merge_process(
    processes: tuple[Process, ...], uid: str, body: Started | Ended
) -> tuple[Process, ...]:
    by_start = {process.started_at: process for process in processes}
    old = by_start.get(body.started_at) or Process(body.started_at)
    by_start[body.started_at] = Process(
        body.started_at,
        max(old.pod_uid, uid),
        _fuller(old.started, body) if isinstance(body, Started) else old.started,
        _fuller(old.ended, body) if isinstance(body, Ended) else old.ended,
    )
    first, *rest = (by_start[start] for start in sorted(by_start))
    return (first, *rest[1 - MAX_PODS :])


def _merge_stretch(
    segments: Iterable[LogSegment], uid: str, new: Shipped
) -> tuple[LogSegment, ...]:
    known = {
        (one.shipped.since, one.pod_uid, one.shipped.container, one.shipped.restart): one
        for one in segments
    }
    name = (new.since, uid, new.container, new.restart)
    if name in known:
        old = known[name].shipped
        new = Shipped(
            container=new.container,
            restart=new.restart,
            since=new.since,
            lines=max(old.lines, new.lines),
            size_bytes=max(old.size_bytes, new.size_bytes),
            lost=_greatest_of_each(old.lost, new.lost),
            withheld=_greatest_of_each(old.withheld, new.withheld),
            gap=old.gap or new.gap,
            read=old.read or new.read,
            delivered=old.delivered or new.delivered,
        )
    known[name] = LogSegment(uid, new)
    return tuple(known[one] for one in sorted(known)[-MAX_SEGMENTS:])


def _merge_row(record: AttemptRecord, new: Scheduled, at: float) -> tuple[Scheduled, float]:
    if not (old := record.scheduled):
        return new, at
    # Airflow overwrites these times when it resumes an attempt.
    lasting = {
        "scheduled_at": min(filter(None, (old.scheduled_at, new.scheduled_at)), default=None),
        "queued_at": min(filter(None, (old.queued_at, new.queued_at)), default=None),
        "heartbeat_lost": old.heartbeat_lost or new.heartbeat_lost,
    }
    rows = [(replace(old, **lasting), record.scheduled_seen_at), (replace(new, **lasting), at)]
    return max(rows, key=lambda row: (row[0].state in FINAL_WORDS, row[1], _encode(row[0])))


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


def _merge_state(record: PodRecord, state: PodState, at: float) -> dict[str, Any]:
    changes: dict[str, Any] = {}
    old, main = record.state, state.main
    if not old or _outranks(_rank_state(state), state, _rank_state(old), old):
        changes["state"] = state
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
        ordered = sorted(exits, key=lambda one: (one.at or 0, _encode(one)))
        changes["exits"] = tuple(ordered[-_REMEMBERED:])
    return changes


def _find_wait(state: PodState) -> Wait | None:
    if state.unschedulable:
        return Wait(state.revision, "", state.unschedulable)
    for container in state.containers:
        if container.waiting and container.waiting.reason not in _ROUTINE_WAITS:
            return Wait(state.revision, container.name, container.waiting)
    return None


def _merge_usage(record: PodRecord, usage: Usage, at: float) -> dict[str, Any]:
    changes: dict[str, Any] = {"usage": usage, "usage_at": max(record.usage_at, at)}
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
