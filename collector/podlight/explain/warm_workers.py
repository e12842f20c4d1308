"""Models what short tasks would have come to on a pool of warm, autoscaled workers."""

from collections.abc import Iterable, Iterator
from heapq import heappop, heappush
from typing import NamedTuple

import numpy as np

from podlight.config.tracker import WarmWorkers
from podlight.explain.advice import PoolFigures, WarmPool
from podlight.explain.samples import SampleColumn, Samples

_LEAST_SLOT_CORES = 0.1
_NOTABLY_SOONER = 0.9
"""The share of the recorded start-up time below which a pool counts as saving time."""
_CHUNK = 65536


class Replay(NamedTuple):
    """What a pool came to when a week's attempts were replayed on it."""

    workers: int
    start_seconds: float
    worker_seconds: float


def replay(
    arrivals: Iterable[tuple[float, float]], worker_start_seconds: float, pool: WarmWorkers
) -> Replay:
    """*arrivals* are each attempt's time and length, in order of time.

    An attempt takes a free slot of the oldest worker, even one that is still starting. If there
    is none, it starts a worker. A worker stops when it has been idle for `idle_seconds`.
    """
    slots, idle, task_start = pool.slots, pool.idle_seconds, pool.task_start_seconds
    started: list[float] = []
    last_end: list[float] = []
    busy: list[int] = []
    ends: list[tuple[float, int]] = []
    free: list[int] = []
    waited = 0.0
    # This runs once for every attempt, so it keeps to heaps and local names.
    for at, seconds in arrivals:
        while ends and ends[0][0] <= at:
            worker = heappop(ends)[1]
            if busy[worker] == slots:
                heappush(free, worker)
            busy[worker] -= 1
        while free and last_end[free[0]] + idle <= at:
            heappop(free)
        if not free:
            free.append(len(started))
            started.append(at)
            last_end.append(at)
            busy.append(0)
        worker = free[0]
        busy[worker] += 1
        if busy[worker] == slots:
            heappop(free)
        ready = started[worker] + worker_start_seconds
        start = (ready if ready > at else at) + task_start
        waited += start - at
        end = start + seconds
        heappush(ends, (end, worker))
        if end > last_end[worker]:
            last_end[worker] = end
    worker_seconds = sum(end + idle - start for start, end in zip(started, last_end, strict=True))
    return Replay(len(started), waited, worker_seconds)


def can_move(samples: Samples, pool: WarmWorkers) -> bool:
    """Whether every one of a task's attempts would have fitted a worker's slot."""
    return bool(
        samples["alone"].all()
        and not samples["oom"].any()
        and not samples["gpus"].any()
        and samples["run_seconds"].max() <= pool.max_task_minutes * 60
        and 0 < _list_memory(samples).max() <= pool.max_task_gib
    )


def _list_memory(samples: Samples) -> SampleColumn:
    return np.where(np.isnan(samples["peak_gib"]), samples["request_gib"], samples["peak_gib"])


def model_pool(
    install: str, queue: str, tasks: list[tuple[str, str]], samples: Samples, pool: WarmWorkers
) -> WarmPool | None:
    """The pool for these tasks, or None if it would save neither money nor time.

    A slot has the attempts' mean CPU and greatest memory. A worker starts as their pods did.
    """
    cores = np.where(np.isnan(samples["cores"]), samples["request_cores"], samples["cores"])
    slot = max(float(np.average(cores, weights=samples["run_seconds"] + 1e-3)), _LEAST_SLOT_CORES)
    worker_cores, worker_gib = slot * pool.slots, float(_list_memory(samples).max()) * pool.slots
    core_rate, gib_rate = (samples.total(one) / len(samples) for one in ("core_rate", "gib_rate"))
    starting = float(np.median(samples["start_seconds"]))
    result = replay(_iterate_arrivals(samples), starting, pool)
    spent, waited = samples.total("cost"), samples.total("start_seconds")
    cost = (core_rate * worker_cores + gib_rate * worker_gib) * result.worker_seconds / 3600
    if cost >= spent and result.start_seconds >= waited * _NOTABLY_SOONER:
        return None
    return WarmPool(
        install=install,
        queue=queue,
        tasks=tasks,
        attempts=len(samples),
        worker_slots=pool.slots,
        worker_cores=round(worker_cores, 2),
        worker_gib=round(worker_gib, 2),
        recorded=PoolFigures(pods=len(samples), start_seconds=waited, cost=spent),
        model=PoolFigures(pods=result.workers, start_seconds=result.start_seconds, cost=cost),
        weekly_saving=spent - cost,
    )


def _iterate_arrivals(samples: Samples) -> Iterator[tuple[float, float]]:
    times, lengths = samples["arrived_at"], samples["run_seconds"]
    for start in range(0, len(samples), _CHUNK):
        chunk = slice(start, start + _CHUNK)
        yield from zip(times[chunk].tolist(), lengths[chunk].tolist(), strict=True)
