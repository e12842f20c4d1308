"""Runs a shipper for each lane, and keeps the spool within its limit."""

import logging
import math
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import Executor

from podlight.agent.counters import Counters
from podlight.agent.ship.losses import Losses
from podlight.agent.ship.worker import StoreWorker
from podlight.agent.spool.batcher import Batcher
from podlight.agent.spool.queues import FACTS, QueueId, StoreQueue
from podlight.agent.spool.spool import Spool
from podlight.config.settings import Settings
from podlight.model.metrics import Sample
from podlight.model.metrics import agent as metrics
from podlight.stores.writing import StoreWriter

log = logging.getLogger(__name__)

_STALLED_SECONDS = 30


class StoreManager:
    def __init__(
        self,
        settings: Settings,
        spool: Spool,
        intake: Batcher,
        losses: Losses,
        counters: Counters,
        connect: Callable[[QueueId], StoreWriter],
    ) -> None:
        self._settings = settings
        self._spool = spool
        self._intake = intake
        self._losses = losses
        self._counters = counters
        self._connect = connect
        self._overflowed_at = -math.inf
        self.shippers: dict[QueueId, StoreWorker] = {}

    def step(
        self,
        now: float,
        unread_windows: Mapping[str, int],
        executor: Executor,
        wake: Callable[..., None],
    ) -> None:
        for lane in list(self._spool.lanes.values()):
            if lane.queues and (shipper := self.shippers.get(lane.id) or self._start(lane, now)):
                shipper.step(now, unread_windows.get(lane.id.install, math.inf), executor, wake)

    def next_step_at(self) -> float:
        return min((shipper.next_step_at() for shipper in self.shippers.values()), default=math.inf)

    def is_congested(self, install: str, holds_back: bool, now: float) -> bool:
        """Whether a backlog is better left in its files for now, as a working store is catching up.

        *holds_back* says that the log in question has the install's oldest unread lines.
        """
        return any(
            shipper.lane.disk_bytes > self._spool.limit // 4
            and now - shipper.progressed_at < _STALLED_SECONDS
            and not (holds_back and shipper.held_back)
            for lane_id in self._intake.codecs(install)
            if (shipper := self.shippers.get(lane_id))
        )

    def keep_bounds(self, now: float) -> None:
        while victim := self._spool.choose_victim(self._is_abandoned):
            lane, queue, batch = victim
            if now - self._overflowed_at >= 60:
                self._overflowed_at = now
                log.warning(
                    "the spool is full, so lines for %s are being dropped, the largest producer's"
                    " first: restore the store, or raise agent.spool_mib",
                    lane.id.store,
                )
            self._losses.drop(
                lane, queue, batch, self._spool.read_header(lane, batch), "spool_full"
            )

    def tidy(self) -> None:
        for shipper in self.shippers.values():
            shipper.tidy()

    def reroute(self) -> None:
        """Move what waits for a store or an install that is no longer set to its successor."""
        for lane in list(self._spool.lanes.values()):
            if not self._is_abandoned(lane.id) or lane.id == FACTS:
                continue
            for queue in list(lane.queues.values()):
                install = self._settings.find_install(queue.namespace)
                for batch in queue.batches.copy() if install else ():
                    header = self._spool.read_header(lane, batch)
                    # A store that was set all along has its own copy of these lines.
                    if header and (
                        others := [
                            self._spool.lane(other)
                            for other in self._intake.codecs(install)
                            if other.store == lane.id.store or other.store not in header.siblings
                        ]
                    ):
                        self._spool.move(lane, queue, batch, header, others)
            if lane.queues:
                log.warning(
                    "lines of install %s wait for %s, which is no longer set: they are kept until"
                    " it is, or until the spool is full",
                    *lane.id,
                )

    def samples(self, now: float) -> Iterator[Sample]:
        yield metrics.SPOOL_LIMIT, (), self._spool.limit
        for lane in list(self._spool.lanes.values()):
            yield metrics.SPOOL, lane.id, lane.disk_bytes
            yield metrics.LAG, lane.id, max(now - (lane.oldest() or now), 0)

    def _start(self, lane: StoreQueue, now: float) -> StoreWorker | None:
        if not (codec := self._intake.codecs(lane.id.install).get(lane.id)):
            return None
        self._counters.add(metrics.LINES_SENT, lane.id, 0)
        self._counters.add(metrics.GAPS, (lane.id.install,), 0)
        for reason in ("spool_full", "refused", "damaged"):
            self._counters.add(metrics.LINES_LOST, (*lane.id, reason), 0)
        self._counters.add(metrics.SEND_ERRORS, (*lane.id, "unreachable"), 0)
        sender = self._connect(lane.id)
        shipper = StoreWorker(self._spool, lane, codec, sender, self._losses, self._counters, now)
        return self.shippers.setdefault(lane.id, shipper)

    def _is_abandoned(self, lane_id: QueueId) -> bool:
        return lane_id not in self._intake.codecs(lane_id.install)
