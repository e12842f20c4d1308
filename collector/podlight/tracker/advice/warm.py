"""A model: what short tasks would have come to on a pool of warm, autoscaled workers."""

from collections.abc import Iterable, Iterator
from heapq import heappop, heappush
from typing import NamedTuple

import numpy as np

from podlight.config.tracker import WarmWorkers
from podlight.tracker.advice.samples import Column, Samples
from podlight.tracker.advice.types import Outcome, WarmPool
from podlight.tracker.cost.pricing import Rates, Size

_LEAST_SLOT_CORES = 0.1
_CHUNK = 65536


class Replay(NamedTuple):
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
    born: list[float] = []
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
            free.append(len(born))
            born.append(at)
            last_end.append(at)
            busy.append(0)
        worker = free[0]
        busy[worker] += 1
        if busy[worker] == slots:
            heappop(free)
        ready = born[worker] + worker_start_seconds
        start = (ready if ready > at else at) + task_start
        waited += start - at
        end = start + seconds
        heappush(ends, (end, worker))
        if end > last_end[worker]:
            last_end[worker] = end
    lives = sum(end + idle - birth for birth, end in zip(born, last_end, strict=True))
    return Replay(len(born), waited, lives)


def can_move(samples: Samples, pool: WarmWorkers) -> bool:
    """Whether every one of a task's attempts would have fitted a worker's slot."""
    return bool(
        samples["alone"].all()
        and not samples["oom"].any()
        and not samples["gpus"].any()
        and samples["run_seconds"].max() <= pool.max_task_minutes * 60
        and 0 < _list_memory(samples).max() <= pool.max_task_gib
    )


def _list_memory(samples: Samples) -> Column:
    return np.where(np.isnan(samples["peak_gib"]), samples["request_gib"], samples["peak_gib"])


def model_pool(
    install: str, queue: str, tasks: list[tuple[str, str]], samples: Samples, pool: WarmWorkers
) -> WarmPool:
    """A slot has the attempts' mean CPU and greatest memory. A worker starts as their pods did."""
    cores = np.where(np.isnan(samples["cores"]), samples["request_cores"], samples["cores"])
    slot = max(float(np.average(cores, weights=samples["run_seconds"] + 1e-3)), _LEAST_SLOT_CORES)
    worker = Size(slot * pool.slots, float(_list_memory(samples).max()) * pool.slots)
    core_rate, gib_rate = (samples.total(one) / len(samples) for one in ("core_rate", "gib_rate"))
    starting = float(np.median(samples["start_seconds"]))
    result = replay(_iterate_arrivals(samples), starting, pool)
    spent = samples.total("cost")
    cost = Rates(core_rate, gib_rate, 0).price(worker, result.worker_seconds)
    return WarmPool(
        install=install,
        queue=queue,
        tasks=tasks,
        attempts=len(samples),
        worker_slots=pool.slots,
        worker_cores=round(worker.cores, 2),
        worker_gib=round(worker.gib, 2),
        recorded=Outcome(
            pods=len(samples), start_seconds=samples.total("start_seconds"), cost=spent
        ),
        model=Outcome(pods=result.workers, start_seconds=result.start_seconds, cost=cost),
        weekly_saving=spent - cost,
    )


def _iterate_arrivals(samples: Samples) -> Iterator[tuple[float, float]]:
    times, lengths = samples["arrived_at"], samples["run_seconds"]
    for start in range(0, len(samples), _CHUNK):
        chunk = slice(start, start + _CHUNK)
        yield from zip(times[chunk].tolist(), lengths[chunk].tolist(), strict=True)
