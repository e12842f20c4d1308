"""This module counts what is lost, by reason and by attempt, before the evidence is deleted."""

import logging
from collections.abc import Callable, Iterable, Sequence

from podlight.agent.ship.delivery import DeliveryTracker
from podlight.agent.spool.batch import Header
from podlight.agent.spool.queues import Batch, QueueId, SourceQueue, StoreQueue
from podlight.agent.spool.spool import Spool
from podlight.model.metrics import agent as metrics
from podlight.model.origin import Origin
from podlight.model.units import format_count
from podlight.net.exposition import MemoryCounters
from podlight.stores.writing import LineBlock, SendProgress

log = logging.getLogger(__name__)


class Losses:
    """It records each loss in the metrics and in the log segments that it touches.

    *commit* saves the segments, so that no crash makes a log with losses look complete.
    *collecting_since* is when this node began to collect, in Unix seconds.
    """

    def __init__(
        self,
        spool: Spool,
        tracker: DeliveryTracker,
        counters: MemoryCounters,
        commit: Callable[[], None],
        collecting_since: float = 0.0,
    ) -> None:
        self._spool = spool
        self._tracker = tracker
        self._counters = counters
        self._commit = commit
        self._collecting_since = collecting_since

    def drop(
        self,
        queue: StoreQueue,
        source: SourceQueue,
        batch: Batch,
        header: Header | None,
        reason: str,
    ) -> None:
        """Give up a whole batch. Without its *header*, nobody knows whose lines it held."""
        if header:
            for count in header.counts:
                self._lose(queue.id, count.origin, count.lines, reason)
        else:
            self.lose_unknown(queue.id)
        self._commit()
        self._spool.remove(queue, source, batch, header)

    def refuse(
        self,
        queue_id: QueueId,
        blocks: Sequence[LineBlock],
        progress: SendProgress,
        spooled_at: float,
    ) -> str:
        """Count the lines that a store refused among *blocks*, and return that in words.

        A line from before collection began that is too old for the store is no loss. Its log is
        still not complete, so it gets a gap, which no metric counts.
        """
        began = int(self._collecting_since * 1e9) if spooled_at >= self._collecting_since else 0
        earlier = sum(int(block.times.searchsorted(began)) for block in blocks)
        too_old = min(progress.too_old, earlier)
        lost = progress.refused - too_old
        if too_old:
            self._counters.add(metrics.LINES_TOO_OLD, queue_id, too_old)
            self._mark_gaps(block for block in blocks if block.times[0] < began)
        if lost == sum(map(len, blocks)):
            for block in blocks:
                self._lose(queue_id, block.origin, len(block), "refused")
        elif lost and len({block.origin for block in blocks}) == 1:
            self._lose(queue_id, blocks[0].origin, lost, "refused")
        elif lost:  # The store does not say which lines they are.
            self._counters.add(metrics.LINES_LOST, (*queue_id, "refused"), lost)
            self._mark_gaps(blocks)
        self._commit()
        if lost:
            return f"it refused {format_count(lost, 'line')}"
        return f"skipped {format_count(too_old, 'old line')} from before collection began"

    def lose_unknown(self, queue_id: QueueId) -> None:
        log.warning("a corrupt batch for %s was dropped: check the node's disk", queue_id.store)
        self._counters.add(metrics.GAPS, (queue_id.install,))
        for stats in self._tracker:
            if stats.origins[0].install == queue_id.install:
                self._tracker.mark_gap(stats)

    def carry_over(self, origins: Iterable[Origin]) -> None:
        """Note lines that moved to another install: their segment is not delivered before them."""
        for origin in origins:
            if (stats := self._tracker.find(origin)) and origin not in stats.origins:
                stats.origins.append(origin)

    def _lose(self, queue_id: QueueId, origin: Origin, lines: int, reason: str) -> None:
        self._counters.add(metrics.LINES_LOST, (*queue_id, reason), lines)
        if stats := self._tracker.find(origin):
            self._tracker.lose(stats, queue_id.store, reason, lines)

    def _mark_gaps(self, blocks: Iterable[LineBlock]) -> None:
        for block in blocks:
            if stats := self._tracker.find(block.origin):
                self._tracker.mark_gap(stats)
