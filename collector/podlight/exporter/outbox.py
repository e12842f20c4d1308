"""Delivers one channel of the outbox. A lane that is down holds up no other."""

import threading
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field

from podlight.exporter.metrics.self_metrics import SelfMetrics
from podlight.ledger import outbox
from podlight.ledger.writer import Ledger
from podlight.model.metrics import Sample
from podlight.model.metrics import exporter as metrics

_KEEP_MESSAGES = 200_000
_TIDY_SECONDS = 10
_LONGEST_PAUSE = 30
_GATHER_SECONDS = 1
"""After a batch that was not full. A request costs as much as ten messages."""


@dataclass
class _Lane:
    thread: threading.Thread | None = None
    delivered: list[int] = field(default_factory=list)
    pause: float = 0
    resume_at: float = 0


class OutboxDispatcher:
    """Calls *deliver* with a lane and up to *batch* payloads, again later if it raises."""

    def __init__(
        self,
        ledger: Ledger,
        health: SelfMetrics,
        channel: str,
        deliver: Callable[[str, Sequence[bytes]], None],
        batch: int = 300,
        keep_seconds: float = 86400,
    ) -> None:
        self.channel = channel
        self._ledger = ledger
        self._health = health
        self._deliver = deliver
        self._batch = batch
        self._keep_seconds = keep_seconds
        self._lanes: dict[str, _Lane] = {}
        self._backlog = outbox.Backlog(0, None)
        self._tidied_at = 0.0
        health.count(metrics.OUTBOX_EXPIRED, channel, 0)

    def run(self) -> None:
        """One round, which waits for no destination."""
        now = self._ledger.clock()
        busy = {name for name, one in self._lanes.items() if one.thread and one.thread.is_alive()}
        self._remove_delivered([one for name, one in self._lanes.items() if name not in busy])
        if abs(now - self._tidied_at) >= _TIDY_SECONDS:
            self._tidy(now)
        with self._ledger.read() as connection:
            for name in outbox.list_lanes(connection, self.channel):
                lane = self._lanes.setdefault(name, _Lane())
                if name not in busy and lane.resume_at <= now:
                    messages = outbox.peek(connection, self.channel, name, self._batch)
                    lane.thread = threading.Thread(
                        target=self._send, args=(name, lane, messages), daemon=True
                    )
                    lane.thread.start()

    def finish(self, seconds: float = 2) -> None:
        """Give deliveries under way a moment, so that the next start need not repeat them."""
        deadline = self._ledger.clock() + seconds
        for lane in self._lanes.values():
            if lane.thread:
                lane.thread.join(max(deadline - self._ledger.clock(), 0))
        self._remove_delivered(list(self._lanes.values()))

    def _remove_delivered(self, lanes: list[_Lane]) -> None:
        if ids := [one for lane in lanes for one in lane.delivered]:
            with self._ledger.write() as transaction:
                outbox.remove(transaction, ids)
            for lane in lanes:
                lane.delivered = []

    def _tidy(self, now: float) -> None:
        with self._ledger.write() as transaction:
            expired = outbox.expire(transaction, self.channel, self._keep_seconds, _KEEP_MESSAGES)
            self._backlog = outbox.measure(transaction.connection, self.channel)
        self._health.count(metrics.OUTBOX_EXPIRED, self.channel, expired)
        self._tidied_at = now

    def _send(self, name: str, lane: _Lane, messages: dict[int, bytes]) -> None:
        try:
            self._deliver(name, list(messages.values()))
        except Exception as error:
            self._health.report(self.channel, error)
            lane.pause = min(lane.pause * 2 or 1, _LONGEST_PAUSE)
            lane.resume_at = self._ledger.clock() + lane.pause
        else:
            lane.pause, lane.delivered = 0, list(messages)
            if len(messages) < self._batch:
                lane.resume_at = self._ledger.clock() + _GATHER_SECONDS

    def samples(self) -> Iterator[Sample]:
        messages, oldest_at = self._backlog
        age = max(self._tidied_at - oldest_at, 0) if oldest_at else 0
        yield metrics.OUTBOX, (self.channel,), messages
        yield metrics.OUTBOX_AGE, (self.channel,), round(age, 3)
