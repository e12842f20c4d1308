"""This module runs a worker for each queue of the spool, and keeps the spool within its limit."""

import logging
import math
import time
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from contextlib import suppress
from typing import ParamSpec, TypeVar

from podlight.agent.ship.exporter_link import FactsWriter
from podlight.agent.ship.losses import Losses
from podlight.agent.ship.worker import StoreWorker
from podlight.agent.spool.batcher import Batcher
from podlight.agent.spool.queues import FACTS, QueueId, StoreQueue
from podlight.agent.spool.spool import Spool
from podlight.config.settings import Settings
from podlight.model.metrics import Sample
from podlight.model.metrics import agent as metrics
from podlight.net.exposition import MemoryCounters
from podlight.stores.registry import open_writer
from podlight.stores.writing import StoreWriter

log = logging.getLogger(__name__)

IDLE_SECONDS = 300
"""A queue that has been empty for this long gives up its connection, its folder and its memory."""
_STALLED_SECONDS = 30
_P = ParamSpec("_P")
_T = TypeVar("_T")


def connect(settings: Settings, queue_id: QueueId) -> StoreWriter:
    """Open the writer that a queue's batches go to."""
    if queue_id == FACTS:
        return FactsWriter(settings.agent)
    return open_writer(settings.resolve_install(queue_id.install).stores()[queue_id.store])


class SendThreads(Executor):
    """This pool replaces itself now and then, since a `ThreadPoolExecutor` never ends a thread."""

    def __init__(self, lifetime_seconds: float = IDLE_SECONDS) -> None:
        self._lifetime_seconds = lifetime_seconds
        self._renew()

    def submit(self, fn: Callable[_P, _T], /, *args: _P.args, **kwargs: _P.kwargs) -> Future[_T]:
        if time.monotonic() >= self._renew_at:
            self._pool.shutdown(wait=False)  # Its requests still finish.
            self._renew()
        return self._pool.submit(fn, *args, **kwargs)

    def _renew(self) -> None:
        self._pool = ThreadPoolExecutor(max_workers=512, thread_name_prefix="send")
        self._renew_at = time.monotonic() + self._lifetime_seconds


class StoreManager:
    """It starts a worker when a queue has batches, and ends it when the queue has long had none."""

    def __init__(
        self,
        settings: Settings,
        spool: Spool,
        batcher: Batcher,
        losses: Losses,
        counters: MemoryCounters,
        connect: Callable[[QueueId], StoreWriter],
    ) -> None:
        self._settings = settings
        self._spool = spool
        self._batcher = batcher
        self._losses = losses
        self._counters = counters
        self._connect = connect
        self._overflowed_at = self._released_at = -math.inf
        self.workers: dict[QueueId, StoreWorker] = {}

    def step(
        self,
        now: float,
        unread_windows: Mapping[str, int],
        executor: Executor,
        wake: Callable[..., None],
    ) -> None:
        for queue in list(self._spool.queues.values()):
            if queue.sources and (worker := self.workers.get(queue.id) or self._start(queue, now)):
                worker.step(now, unread_windows.get(queue.id.install, math.inf), executor, wake)
        if now - self._released_at >= IDLE_SECONDS / 5:
            self._release_idle(now)

    def next_step_at(self) -> float:
        return min((worker.next_step_at() for worker in self.workers.values()), default=math.inf)

    def hurry(self, now: float) -> None:
        """End every back-off, as the agent is stopping."""
        for worker in self.workers.values():
            worker.hurry(now)

    def has_waiting(self) -> bool:
        """Say whether any batch waits for a store that is set."""
        return any(worker.queue.sources for worker in self.workers.values())

    def is_busy(self) -> bool:
        """Say whether any request is under way."""
        return any(worker.busy for worker in self.workers.values())

    def is_catching_up(self, now: float) -> bool:
        """Say whether any request is likely to end any moment."""
        return any(worker.is_catching_up(now) for worker in self.workers.values())

    def progressed_at(self, default: float) -> float:
        """Return when a store for which batches still wait last took one."""
        waiting = (worker for worker in self.workers.values() if worker.queue.sources)
        return max((worker.progressed_at for worker in waiting), default=default)

    def is_congested(self, install: str, holds_back: bool, now: float) -> bool:
        """Say whether a backlog is better left in its files, as a working store is catching up.

        *holds_back* says that the log in question has the install's oldest unread lines.
        """
        return any(
            worker.queue.unblocked_bytes() > self._spool.limit // 4
            and now - worker.progressed_at < _STALLED_SECONDS
            and not (holds_back and worker.held_back)
            for queue_id in self._batcher.codecs(install)
            if (worker := self.workers.get(queue_id))
        )

    def enforce_limit(self, now: float) -> None:
        with suppress(OSError):  # With no descriptor to read a header with, the next call goes on.
            while chosen := self._spool.choose_to_drop(self._is_abandoned):
                queue, source, batch = chosen
                if now - self._overflowed_at >= 60:
                    self._overflowed_at = now
                    log.warning(
                        "the spool is full, so lines for %s are being dropped, the largest"
                        " producer's first: restore the store, or raise agent.spool_mib",
                        queue.id.store,
                    )
                header = self._spool.read_header(queue, batch)
                self._losses.drop(queue, source, batch, header, "spool_full")

    def compact(self) -> None:
        for worker in self.workers.values():
            worker.compact()

    def reroute(self) -> None:
        """Move what waits for a store or an install that is no longer set to its successor."""
        for queue in list(self._spool.queues.values()):
            if not self._is_abandoned(queue.id) or queue.id == FACTS:
                continue
            for source in list(queue.sources.values()):
                install = self._settings.find_install(source.key.namespace) or ""
                for batch in source.batches.copy() if install else ():
                    header = self._spool.read_header(queue, batch)
                    # A store that was set all along has its own copy of these lines.
                    if header and (
                        others := [
                            self._spool.open_queue(other)
                            for other in self._batcher.codecs(install)
                            if other.store == queue.id.store or other.store not in header.all_stores
                        ]
                    ):
                        self._spool.move(queue, source, batch, header, others)
            if queue.sources:
                log.warning(
                    "lines of install %s wait for %s, which is no longer set: they are kept until"
                    " it is, or until the spool is full",
                    *queue.id,
                )

    def samples(self, now: float) -> Iterator[Sample]:
        yield metrics.SPOOL_LIMIT, (), self._spool.limit
        for queue in list(self._spool.queues.values()):
            yield metrics.SPOOL, queue.id, queue.disk_bytes
            yield metrics.LAG, queue.id, max(now - (queue.oldest() or now), 0)

    def _start(self, queue: StoreQueue, now: float) -> StoreWorker | None:
        if not (codec := self._batcher.codecs(queue.id.install).get(queue.id)):
            return None
        self._counters.add(metrics.LINES_SENT, queue.id, 0)
        self._counters.add(metrics.GAPS, (queue.id.install,), 0)
        for reason in ("spool_full", "refused", "damaged"):
            self._counters.add(metrics.LINES_LOST, (*queue.id, reason), 0)
        self._counters.add(metrics.SEND_ERRORS, (*queue.id, "unreachable"), 0)
        writer = self._connect(queue.id)
        worker = StoreWorker(self._spool, queue, codec, writer, self._losses, self._counters, now)
        return self.workers.setdefault(queue.id, worker)

    def _release_idle(self, now: float) -> None:
        self._released_at = now
        for queue in list(self._spool.queues.values()):
            worker = self.workers.get(queue.id)
            is_recent = worker and now - worker.progressed_at < IDLE_SECONDS
            if not (queue.sources or is_recent or queue.id == FACTS):
                if worker:
                    self.workers.pop(queue.id).close()
                self._spool.delete_queue(queue)
        self._batcher.keep_codecs({queue_id.install for queue_id in self._spool.queues})

    def _is_abandoned(self, queue_id: QueueId) -> bool:
        return queue_id not in self._batcher.codecs(queue_id.install)
