"""Keeps an attempt's record small and its totals exact, however many pods and processes it has.

The oldest move into archive pages, a fixed number at a time, and the record keeps their totals. A
page is itself a record, with the totals of the pages before it. To merge a late or repeated fact,
the pages back to its time are restored and archived again, so nothing is counted twice.
"""

import math
from collections.abc import Mapping
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from podlight.model.code_samples import CodeSamples, SampleBody
from podlight.model.completeness import LogTotals, add_up_log
from podlight.model.facts import Fact
from podlight.model.facts.shipping import Shipped
from podlight.model.facts.task import Ended, Started
from podlight.model.merge import find_subject_pod, merge_records
from podlight.model.outcome import Outcome, sort_pods
from podlight.model.pod_roles import RoleTotals, add_up_roles
from podlight.model.record import AttemptRecord, LogSegment, PodRecord, Process
from podlight.model.resources import (
    PodInterval,
    Used,
    add_usage,
    combine_intervals,
    find_main_interval,
    list_intervals,
)
from podlight.model.timeline import Phase, build_timeline

MAX_INTERVALS = 30
"""A record keeps this many pods of its own and processes on shared workers."""
PAGE_INTERVALS = 20
MAX_RESTORED_PAGES = 250
"""A fact that comes later than this many pages is dropped."""
MAX_PODS = 200
MAX_PROCESSES = 200
MAX_SEGMENTS = 1000
"""These three are what may remain after archiving. Only a task that misbehaves has more."""


class ArchivedTotals(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True, gc=False):
    """What all of an attempt's archive pages add up to. The ledger stores it by field name."""

    pages: int
    until: float
    """All that is archived began at or before this time."""
    started_at: float | None
    """When the first archived process started."""
    timeline: tuple[Phase, ...]
    intervals: tuple[PodInterval, ...]
    used: Used
    log: LogTotals
    measured: bool
    roles: tuple[RoleTotals, ...] = ()


class _Part(NamedTuple):
    """A pod of the attempt's own or, with no UID, a process on a shared worker."""

    at: float
    uid: str


def archive_oldest(
    record: AttemptRecord, pods: Mapping[str, PodRecord]
) -> tuple[AttemptRecord, list[AttemptRecord]]:
    """Return *record* within its limits, and the new pages. *pods* are its pods by UID."""
    pages = []
    record = _drop_earlier_samples(record)
    if len(record.pods) + len(record.processes) > MAX_INTERVALS:
        parts = _list_parts(record, pods)
        for start in range(0, len(parts) - MAX_INTERVALS, PAGE_INTERVALS):
            end = start + PAGE_INTERVALS
            page, record = _take_page(record, pods, parts[start:end], parts[end].at)
            pages.append(page)
    if len(record.processes) > MAX_PROCESSES or len(record.segments) > MAX_SEGMENTS:
        processes, segments = record.processes[-MAX_PROCESSES:], record.segments[-MAX_SEGMENTS:]
        record = replace(record, processes=processes, segments=segments, truncated=True)
    if len(record.pods) > MAX_PODS:
        used = {one.pod_uid for one in record.processes}
        used.update(uid for uid, pod in pods.items() if pod.dedicated)
        ranked = sorted(record.pods, key=lambda uid: (uid in used, record.pods[uid], uid))
        record = replace(record, pods={uid: record.pods[uid] for uid in ranked[-MAX_PODS:]})
    return record, pages


def _drop_earlier_samples(record: AttemptRecord) -> AttemptRecord:
    """Keep the last process's stacks, and the latest profile and curves of any."""
    if not any(process.samples for process in record.processes[:-1]):
        return record
    *earlier, last = record.processes
    later = last.samples or CodeSamples()
    for place in reversed(range(len(earlier))):
        if samples := earlier[place].samples:
            profile = None if later.profile else samples.profile
            curves = None if later.curves else samples.curves
            kept = CodeSamples(profile=profile, curves=curves) if profile or curves else None
            earlier[place] = replace(earlier[place], samples=kept)
            later = CodeSamples(profile=later.profile or profile, curves=later.curves or curves)
    return replace(record, processes=(*earlier, last))


def find_time(fact: Fact, pod_times: Mapping[str, float]) -> float:
    """Return the time by which *fact* is archived. *pod_times* has that of each dedicated pod."""
    body, pod = fact.body, find_subject_pod(fact)
    if pod and pod.uid in pod_times:
        return pod_times[pod.uid]
    if isinstance(body, Started | Ended | SampleBody):
        return body.started_at
    return body.since if isinstance(body, Shipped) else math.inf


def restore_page(record: AttemptRecord, page: AttemptRecord) -> AttemptRecord:
    """Return *record* with its latest archive *page* back in it."""
    return replace(merge_records(record, page), archived=page.archived)


def _list_parts(record: AttemptRecord, pods: Mapping[str, PodRecord]) -> list[_Part]:
    """List what may be archived, oldest first. The pod or process that runs the task may not."""
    own = sort_pods(record.attempt, pods)
    uids = {pod.ref.uid for pod in (*own.executors, *own.operators)}
    current = {process.pod_uid for process in record.processes[-1:]}
    current.update(pod.ref.uid for pod in (*own.executors[-1:], own.followed) if pod)
    shared = (one for one in record.processes[:-1] if one.pod_uid not in uids)
    return sorted(
        [
            *(_Part(pods[uid].created_at, uid) for uid in uids - current),
            *(_Part(process.started_at, "") for process in shared),
        ]
    )


def _take_page(
    record: AttemptRecord, pods: Mapping[str, PodRecord], parts: list[_Part], until: float
) -> tuple[AttemptRecord, AttemptRecord]:
    uids = {part.uid for part in parts if part.uid}
    starts = {part.at for part in parts if not part.uid}

    def is_shared(uid: str) -> bool:
        return uid not in pods or not pods[uid].dedicated

    def moves(process: Process) -> bool:
        return process.pod_uid in uids or process.started_at in starts

    processes = tuple(filter(moves, record.processes))
    kept_processes = tuple(one for one in record.processes if not moves(one))
    segments: list[LogSegment] = []
    kept_segments: list[LogSegment] = []
    for one in record.segments:
        old = one.pod_uid in uids or (one.shipped.since < until and is_shared(one.pod_uid))
        (segments if old else kept_segments).append(one)
    uids.update(one.pod_uid for one in processes)
    uids.update(one.pod_uid for one in segments)
    kept = {*(one.pod_uid for one in kept_processes), *(one.pod_uid for one in kept_segments)}
    page = AttemptRecord(
        record.install,
        record.attempt,
        record.first_at,
        record.first_at,
        {uid: record.pods[uid] for uid in uids if uid in record.pods},
        processes,
        tuple(segments),
        archived=record.archived,
    )
    return page, replace(
        record,
        pods={uid: at for uid, at in record.pods.items() if uid in kept or uid not in uids},
        processes=kept_processes,
        segments=tuple(kept_segments),
        archived=_add_up(page, {uid: pods[uid] for uid in page.pods if uid in pods}, until),
    )


def _add_up(page: AttemptRecord, by_uid: Mapping[str, PodRecord], until: float) -> ArchivedTotals:
    before, pods = page.archived, sort_pods(page.attempt, by_uid)
    intervals = list_intervals(page, pods, until)
    started_at = page.processes[0].started_at if page.processes else None
    turns = pods._replace(operators=[])
    return ArchivedTotals(
        pages=before.pages + 1 if before else 1,
        until=max(until, before.until) if before else until,
        started_at=(before and before.started_at) or started_at,
        timeline=build_timeline(page, turns, Outcome("deferred")),
        intervals=combine_intervals((*(before.intervals if before else ()), *intervals), until),
        used=add_usage(page, intervals, find_main_interval(intervals), pods, oom=False),
        roles=add_up_roles(pods.operators, intervals, before.roles if before else ()),
        log=add_up_log(page, pods, whole=False),
        measured=(not before or before.measured)
        and all(pod.measured for pod in (*pods.executors, *pods.operators)),
    )
