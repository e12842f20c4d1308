"""Records how shared workers spend each hour, and adds that up for the report and the metrics."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from typing import Any

import sqlalchemy as sa

from podlight.config.settings import Settings
from podlight.explain.workers import MovedQueue, WorkerTotals
from podlight.ledger.counters import Increment
from podlight.model.metrics import launched as metrics
from podlight.model.record import PodRecord
from podlight.tracker.advice import recall_pools
from podlight.tracker.cost.charges import SHARED, CostDimensions, SharedPodInterval, Totals
from podlight.tracker.periods import Period
from podlight.tracker.schema import worker_hours
from podlight.tracker.scope import Scope
from podlight.tracker.storage import hash_key

_Entry = tuple[CostDimensions, Totals]
_FIGURES = {
    "starts": metrics.WORKER_STARTS,
    "start_seconds": metrics.WORKER_START_SECONDS,
    "seconds": metrics.WORKER_SECONDS,
    "idle_seconds": metrics.WORKER_IDLE_SECONDS,
}
_SUMS = [sa.func.sum(worker_hours.c[name]) for name in _FIGURES]
_LATE_SIGHTING_SECONDS = 300
"""A pod that was first seen this long after its creation is older than Podlight's record."""


def measure_hour(
    key: str, pod: PodRecord, since: float, until: float, hosted: Iterable[SharedPodInterval]
) -> dict[str, Any]:
    """Return the row for a worker's time between *since* and *until*, which are in one hour."""
    busy, reached = 0.0, since
    queues: Counter[str] = Counter()
    for one in sorted((one for one in hosted if one.until > since), key=lambda one: one.since):
        if one.since < until:
            queues[one.dimensions.queue] += 1
            busy += max(min(one.until, until) - max(one.since, reached), 0)
            reached = max(reached, one.until)
    main = pod.state.main if pod.state else None
    started_at = main.started_at if main and not main.restarts else None
    cold = bool(started_at) and since <= max(started_at or 0, pod.first_at) < until
    cold &= pod.first_at - pod.created_at < _LATE_SIGHTING_SECONDS
    return {
        "key": hash_key(key, since // 3600),
        "pod": key,
        "install": pod.install,
        "queue": max(sorted(queues), key=queues.__getitem__, default=""),
        "at": since,
        "starts": float(cold),
        "start_seconds": max(started_at - pod.created_at, 0) if cold and started_at else 0,
        "seconds": until - since,
        "idle_seconds": until - since - busy,
    }


def read_counts(connection: sa.Connection, key: str, until: float) -> list[float]:
    """Return what a worker's hours before *until* add to each of its counters."""
    select = sa.select(*_SUMS).where(worker_hours.c.pod == key, worker_hours.c.at < until)
    return [one or 0 for one in connection.execute(select).one()]


def count_hours(install: str, old: Sequence[float], new: Sequence[float]) -> list[Increment]:
    """Return the increments between two results of `read_counts`."""
    changes = zip(_FIGURES.values(), old, new, strict=True)
    return [(metric, (install,), after - before) for metric, before, after in changes]


def list_workers(
    connection: sa.Connection,
    settings: Settings,
    scope: Scope,
    period: Period,
    entries: Sequence[_Entry],
) -> list[WorkerTotals]:
    """*entries* are the period's totals. Workers serve every DAG, so a scope of DAGs gets none."""
    if scope.owners or scope.dag_id or scope.dag_ids is not None:
        return []
    table = worker_hours.c
    select = sa.select(table.install, table.queue, *_SUMS).group_by(table.install, table.queue)
    hours: defaultdict[str, dict[str, list[float]]] = defaultdict(dict)
    within = table.at >= period.since, table.at < period.until
    for install, queue, *figures in connection.execute(select.where(*within)):
        if scope.has_install(settings, install):
            hours[install][queue] = figures
    found = []
    for install, queues in sorted(hours.items()):
        own = [entry for entry in entries if entry[0].install == install]
        starts, start_seconds, seconds, idle = map(sum, zip(*queues.values(), strict=True))
        killed = ("failed", "pod_deleted", SHARED)
        kills = sum(one.attempts for key, one in own if (key.state, key.cause, key.size) == killed)
        by_queue = {queue: figures[0] for queue, figures in queues.items()}
        found.append(
            WorkerTotals(
                install=install,
                starts=round(starts),
                start_seconds=start_seconds,
                seconds=seconds,
                idle_seconds=idle,
                scale_down_kills=round(kills),
                moved_queues=_compare_queues(connection, settings, period, own, by_queue),
            )
        )
    return found


def _compare_queues(
    connection: sa.Connection,
    settings: Settings,
    period: Period,
    entries: Sequence[_Entry],
    starts: dict[str, float],
) -> list[MovedQueue]:
    """*entries* are one install's, and *starts* are its workers' by their busiest queue."""
    shared = [(key, one) for key, one in entries if key.size == SHARED]
    if not (everything := sum(one.attempts for _, one in shared)):
        return []
    unused = sum(one.cost for key, one in entries if key.component == "worker")
    queues = {(key.dag_id, key.task_id): key.queue for key, one in shared if one.attempts}
    moved = []
    for pool in recall_pools(connection, settings, shared[0][0].install, queues, period.until):
        tasks = set(pool.tasks)
        of_queue = [(key, one) for key, one in shared if key.queue == pool.queue]
        own = [one for key, one in of_queue if (key.dag_id, key.task_id) in tasks]
        attempts = sum(one.attempts for one in own)
        started = starts.get(pool.queue, 0) * attempts / sum(one.attempts for _, one in of_queue)
        moved.append(
            MovedQueue(
                queue=pool.queue,
                advice=pool,
                attempts=round(attempts),
                starts=round(started),
                cost=sum(one.cost for one in own) + unused * attempts / everything,
            )
        )
    return moved
