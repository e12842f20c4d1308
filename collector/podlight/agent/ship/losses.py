"""Counts what is lost, by reason and by attempt, before the evidence is deleted."""

import logging
from collections.abc import Callable, Iterable, Sequence

from podlight.agent.counters import Counters
from podlight.agent.ship.delivery import DeliveryTracker
from podlight.agent.spool.batch import Header, Share
from podlight.agent.spool.queues import Batch, QueueId, SourceQueue, StoreQueue
from podlight.agent.spool.spool import Spool
from podlight.model.metrics import agent as metrics
from podlight.model.origin import Origin

log = logging.getLogger(__name__)


class Losses:
    """*commit* saves the tallies, so that no crash makes a log with losses look complete."""

    def __init__(
        self, spool: Spool, tallies: DeliveryTracker, counters: Counters, commit: Callable[[], None]
    ) -> None:
        self._spool = spool
        self._tallies = tallies
        self._counters = counters
        self._commit = commit

    def drop(
        self, lane: StoreQueue, queue: SourceQueue, batch: Batch, header: Header | None, reason: str
    ) -> None:
        """Give up a whole batch. Without its *header*, nobody knows whose lines it held."""
        if header:
            self.lose(lane.id, header.shares, reason)
        else:
            self.lose_unknown(lane.id)
            self._commit()
        self._spool.remove(lane, queue, batch, header)

    def lose(self, lane: QueueId, shares: Sequence[Share], reason: str) -> None:
        for share in shares:
            self._counters.add(metrics.LINES_LOST, (*lane, reason), share.lines)
            if tally := self._tallies.find(share.origin):
                self._tallies.lose(tally, lane.store, reason, share.lines)
        self._commit()

    def refuse_some(self, lane: QueueId, shares: Sequence[Share], refused: int) -> None:
        """The store refused so many of these lines, without saying which."""
        if refused >= sum(share.lines for share in shares):
            return self.lose(lane, shares, "refused")
        if len({share.origin for share in shares}) == 1:
            return self.lose(lane, [Share(shares[0].origin, refused, 0)], "refused")
        self._counters.add(metrics.LINES_LOST, (*lane, "refused"), refused)
        for tally in filter(None, (self._tallies.find(share.origin) for share in shares)):
            self._tallies.mark_gap(tally)
        return self._commit()

    def lose_unknown(self, lane: QueueId) -> None:
        log.warning("a damaged batch for %s was dropped: check the node's disk", lane.store)
        self._counters.add(metrics.GAPS, (lane.install,))
        for tally in self._tallies:
            if tally.origins[0].install == lane.install:
                self._tallies.mark_gap(tally)

    def carry_over(self, origins: Iterable[Origin]) -> None:
        """Lines that moved to another install still keep their stretch from being delivered."""
        for origin in origins:
            if (tally := self._tallies.find(origin)) and origin not in tally.origins:
                tally.origins.append(origin)
