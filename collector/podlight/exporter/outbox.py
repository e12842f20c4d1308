"""Delivers one channel of the outbox. No destination, and no message, holds up another for long.

A destination that fails is retried in order. A message that it refuses is set aside: either the
destination says so, or it keeps failing on that message while it accepts a later one.
"""

import logging
import threading
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field

from podlight.exporter.metrics.self_metrics import SelfMetrics
from podlight.ledger import outbox
from podlight.ledger.outbox import MessageRefused, QueuedMessage
from podlight.ledger.ownership import LEADER
from podlight.ledger.writer import Ledger
from podlight.model.metrics import Sample
from podlight.model.metrics import exporter as metrics

log = logging.getLogger(__name__)
_KEEP_MESSAGES = 200_000
_EXPIRE_SECONDS = 10
_IDLE_SECONDS = 300
_LONGEST_PAUSE = 30
_FAILURES_BEFORE_PROBE = 3
_PROBED_MESSAGES = 20
_GATHER_SECONDS = 1
"""The pause after a batch that was not full. A request costs as much as ten messages."""


@dataclass
class _Destination:
    """One destination's state. While `thread` is alive, only that thread changes it."""

    thread: threading.Thread | None = None
    delivered: list[QueuedMessage] = field(default_factory=list)
    refused: list[tuple[QueuedMessage, str]] = field(default_factory=list)
    failures: int = 0
    resume_at: float = 0

    @property
    def busy(self) -> bool:
        return self.thread is not None and self.thread.is_alive()


class OutboxDispatcher:
    """Calls *deliver* with a destination and up to *batch* payloads, again later if it raises.

    *release* is called with a destination that has had no message for some minutes. *find_owner*
    gives the install whose replica serves a destination.
    """

    def __init__(
        self,
        ledger: Ledger,
        stats: SelfMetrics,
        channel: str,
        deliver: Callable[[str, Sequence[bytes]], None],
        release: Callable[[str], None] = lambda _: None,
        batch: int = 300,
        keep_seconds: float = 86400,
        find_owner: Callable[[str], str] = lambda _: LEADER,
    ) -> None:
        self.channel = channel
        self._ledger = ledger
        self._stats = stats
        self._deliver = deliver
        self._release = release
        self._batch = batch
        self._find_owner = find_owner
        self._keep_seconds = keep_seconds
        self._destinations: dict[str, _Destination] = {}
        self._size = outbox.OutboxSize()
        self._measured_at = 0.0
        for metric in (metrics.OUTBOX_EXPIRED, metrics.OUTBOX_REFUSED, metrics.ERRORS):
            stats.add(metric, (channel,), 0)

    def run(self) -> None:
        """Do one round, which waits for no destination."""
        now, owned = self._ledger.clock(), self._ledger.owned
        busy = self._save_results()
        if owned.has(LEADER) and abs(now - self._measured_at) >= _EXPIRE_SECONDS:
            self._expire(now)
        with self._ledger.read() as connection:
            names = outbox.list_destinations(connection, self.channel)
            names = [name for name in names if owned.has(self._find_owner(name))]
            for name in names:
                state = self._destinations.setdefault(name, _Destination())
                if name not in busy and state.resume_at <= now:
                    limit = max(self._batch, _PROBED_MESSAGES if state.failures else 0)
                    if messages := outbox.peek(connection, self.channel, name, limit, now):
                        state.thread = threading.Thread(
                            target=self._send, args=(name, state, messages), daemon=True
                        )
                        state.thread.start()
        for name in self._destinations.keys() - names - busy:
            if self._destinations[name].resume_at < now - _IDLE_SECONDS:
                del self._destinations[name]
                self._release(name)

    def finish(self, seconds: float = 2) -> None:
        """Give deliveries under way a moment, so that the next start need not repeat them."""
        deadline = self._ledger.clock() + seconds
        for state in self._destinations.values():
            if state.thread:
                state.thread.join(max(deadline - self._ledger.clock(), 0))
        self._save_results()

    def _save_results(self) -> set[str]:
        """Record what finished threads did, and return the destinations that are still busy."""
        busy = {name for name, state in self._destinations.items() if state.busy}
        done = [state for name, state in self._destinations.items() if name not in busy]
        if done := [state for state in done if state.delivered or state.refused]:
            with self._ledger.write() as transaction:
                outbox.remove(transaction, (one for state in done for one in state.delivered))
                for state in done:
                    for message, problem in state.refused:
                        outbox.set_aside(transaction, message, problem)
            for state in done:
                state.delivered, state.refused = [], []
        return busy

    def _expire(self, now: float) -> None:
        with self._ledger.write() as transaction:
            expired = outbox.expire(transaction, self.channel, self._keep_seconds, _KEEP_MESSAGES)
            self._size = outbox.measure(transaction.connection, self.channel)
        self._stats.add(metrics.OUTBOX_EXPIRED, (self.channel,), expired)
        self._measured_at = now

    def _send(self, name: str, state: _Destination, messages: list[QueuedMessage]) -> None:
        def attempt(some: list[QueuedMessage]) -> Exception | None:
            try:
                self._deliver(name, [message.payload for message in some])
            except Exception as error:
                return error
            state.delivered += some
            return None

        first, others = messages[0], messages[1:]
        probing = state.failures >= _FAILURES_BEFORE_PROBE
        batch = [first] if probing or first.problem else messages[: self._batch]
        error = attempt(batch)
        refused = bool(first.problem) or (isinstance(error, MessageRefused) and len(batch) == 1)
        if error and probing and others and not refused:
            # Take the later ones in turn, as more than one may be bad.
            refused = not attempt([others[(state.failures - _FAILURES_BEFORE_PROBE) % len(others)]])
            if refused:
                error = attempt(batch)  # The destination may have come back just now.

        pause = _GATHER_SECONDS if len(messages) < self._batch else 0
        if error and not refused:
            self._stats.report(self.channel, error, name)
            pause = min(2 ** min(state.failures, 10), _LONGEST_PAUSE)
        elif error:
            state.refused.append((first, str(error).replace("\0", "") or repr(error)))
            if not first.problem:
                self._stats.add(metrics.OUTBOX_REFUSED, (self.channel,))
                log.error("%s: message %d is set aside: %s", self.channel, first.id, error)
        state.failures = state.failures + 1 if error and not refused else 0
        state.resume_at = self._ledger.clock() + pause

    def samples(self) -> Iterator[Sample]:
        queued, oldest_at, set_aside = self._size
        age = max(self._measured_at - oldest_at, 0) if oldest_at else 0
        yield metrics.OUTBOX, (self.channel,), queued
        yield metrics.OUTBOX_AGE, (self.channel,), round(age, 3)
        yield metrics.OUTBOX_SET_ASIDE, (self.channel,), set_aside
