"""Feeds one consumer its events, from a cursor that is committed together with its work.

So each event takes effect once. While the ledger fails, the cursor stays. An event on which the
consumer itself fails is set aside and retried alone, and holds up no other.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import sqlalchemy as sa

from podlight.exporter.ingest import Ingest
from podlight.exporter.isolation import isolate_failures
from podlight.exporter.metrics.self_metrics import SelfMetrics
from podlight.ledger.events import EventCursor, PendingEvent
from podlight.ledger.records import Change
from podlight.ledger.writer import Ledger, Transaction
from podlight.model.metrics import Sample
from podlight.model.metrics.exporter import EVENTS

_BATCH = 1000

Consumer = Callable[[Transaction, Sequence[Change]], None]
"""It is given each attempt as it is now. It may use the ledger, and must wait for nothing else."""


class ConsumerRunner:
    """Runs *consume* under the cursor *name*. See `EventCursor` for *timer*."""

    def __init__(
        self,
        ledger: Ledger,
        ingest: Ingest,
        stats: SelfMetrics,
        name: str,
        consume: Consumer,
        timer: sa.Column[Any] | None = None,
    ) -> None:
        self.name = name
        self._ledger = ledger
        self._ingest = ingest
        self._stats = stats
        self._consume = consume
        self._timer = timer
        self._last_cursor = EventCursor(name, _BATCH, timer)
        self._waiting = {"pending": 0, "set_aside": 0}

    @property
    def _cursor(self) -> EventCursor:
        """The cursor over the events of the installs that are owned now."""
        if (cursor := self._last_cursor).owned is not (owned := self._ledger.owned):
            cursor = self._last_cursor = EventCursor(self.name, _BATCH, self._timer, owned)
        return cursor

    def run(self) -> None:
        """Consume all that is pending. One thread at a time may call this."""
        while True:
            with self._ledger.read() as connection:
                pending = self._cursor.list_pending(connection, self._ledger.clock())
            isolate_failures(pending, self._handle, self._set_aside)
            if len(pending) < _BATCH:
                return

    def _handle(self, pending: Sequence[PendingEvent]) -> None:
        keys = dict.fromkeys(event.key for event in pending)
        settling = {event.key for event in pending if event.settles}
        with self._ledger.write() as transaction:
            changes = [
                change._replace(settles=True) if change.key in settling else change
                for change in self._ingest.load_changes(transaction, keys)
            ]
            self._consume(transaction, changes)
            self._cursor.acknowledge(transaction, pending)
            self._cursor.forget(transaction, keys.keys() - {change.key for change in changes})

    def _set_aside(self, event: PendingEvent, error: Exception) -> None:
        if event.failed_at is None:
            self._stats.report(self.name, error)
        with self._ledger.write() as transaction:
            self._cursor.set_aside(transaction, event, repr(error)[:1000])

    def measure(self, connection: sa.Connection) -> None:
        """Count the waiting events for `samples`."""
        self._waiting = self._cursor.count_waiting(connection)

    def samples(self) -> Iterator[Sample]:
        for state, count in self._waiting.items():
            yield EVENTS, (self.name, state), count
