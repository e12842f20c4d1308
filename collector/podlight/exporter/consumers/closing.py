"""Writes each attempt's closing lines, and takes them through the outbox to the stores."""

from collections.abc import Sequence
from datetime import UTC, datetime
from functools import partial

import msgspec

from podlight.config.settings import Settings
from podlight.explain.closing import compose_lines, format_closing_line
from podlight.explain.links import compose_page_line
from podlight.exporter.metrics.self_metrics import SelfMetrics
from podlight.ledger import outbox
from podlight.ledger.database import load_rows, upsert
from podlight.ledger.events import closing_lines
from podlight.ledger.records import Change
from podlight.ledger.writer import Transaction
from podlight.model.evaluation import ClosingLine, EmittedLines, is_closing, select_lines
from podlight.model.metrics.exporter import CLOSING_LINES
from podlight.model.origin import Origin, StoredOrigin, restore_origin, store_origin
from podlight.model.summary import Summary
from podlight.stores.appender import Appender
from podlight.tracker.cost.pricing import compose_cost_line
from podlight.tracker.sections import gather_lines

CHANNEL = "lines"
TIMER = closing_lines.c.due_at
_decode_checksums = msgspec.msgpack.Decoder(dict[str, int]).decode


class _StoredLines(msgspec.Struct, array_like=True):
    """A message in the outbox. Add a field only at the end, with a default.

    A line's time and text are fixed here, so readers show it once however often it is sent.
    """

    origin: StoredOrigin
    lines: list[tuple[int, str]]


def find_install(destination: str) -> str:
    return destination.partition("/")[0]


class ClosingConsumer:
    """Posts closing lines in the transaction that records them as emitted."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._last_microsecond = 0

    def consume(self, transaction: Transaction, changes: Sequence[Change]) -> None:
        connection, now = transaction.connection, transaction.now
        stored = {
            key: EmittedLines(_decode_checksums(checksums), due_at)
            for key, due_at, checksums in load_rows(
                connection, closing_lines, [change.key for change in changes]
            )
        }
        closing = [
            one
            for one in changes
            if is_closing(one.summary, one.progress, stored.get(one.key, EmittedLines()), now)
        ]
        added = gather_lines(transaction, self._settings, closing)
        rows, messages = [], []
        for change in changes:
            old = stored.get(change.key, EmittedLines())
            compose = partial(self._compose, added.get(change.key, ()))
            new, lines = select_lines(change.summary, change.progress, compose, old, now)
            if new != old:
                checksums = msgspec.msgpack.encode(new.checksums)
                rows.append({"key": change.key, "due_at": new.due_at, "checksums": checksums})
            if lines:
                messages += self._write_messages(change.summary, lines, now)
        upsert(connection, closing_lines, rows)
        outbox.post(transaction, CHANNEL, messages)

    def _compose(self, added: Sequence[ClosingLine], summary: Summary) -> list[ClosingLine]:
        own, prices = compose_lines(summary), self._settings.tracker.prices
        page = compose_page_line(
            summary, self._settings.resolve_install(summary.install).airflow_url
        )
        cost = compose_cost_line(summary, prices)
        lines = (*own, *added, *cost, *page) if own else cost
        return sorted(lines, key=lambda line: line.topic == "log")

    def _write_messages(
        self, summary: Summary, lines: list[ClosingLine], now: float
    ) -> list[tuple[str, bytes]]:
        """Return a destination and a payload for each of the install's stores."""
        name, install = summary.install, self._settings.resolve_install(summary.install)
        namespaces = (one.pod.namespace for one in summary.intervals)
        namespace = next(filter(None, namespaces), install.namespaces[0])
        origin = Origin(
            self._settings.cluster, name, namespace, "", "exporter", attempt=summary.attempt
        )
        stamp = datetime.fromtimestamp(now, UTC).isoformat(timespec="microseconds")
        timed = [
            (self._next_time(now), format_closing_line(line, summary, stamp)) for line in lines
        ]
        payload = msgspec.msgpack.encode(_StoredLines(store_origin(origin), timed))
        return [(f"{name}/{kind}", payload) for kind in install.stores()]

    def _next_time(self, now: float) -> int:
        """Loki merges lines of one stream that have the same time and text."""
        self._last_microsecond = max(self._last_microsecond + 1, int(now * 1e6))
        return self._last_microsecond * 1000


class StoreClient:
    """Sends a destination's closing lines to the store that the settings name for it now."""

    def __init__(self, settings: Settings, stats: SelfMetrics) -> None:
        self._settings = settings
        self._stats = stats
        self._appenders: dict[str, Appender] = {}
        for outcome in ("sent", "refused"):
            stats.add(CLOSING_LINES, (outcome,), 0)

    def deliver(self, destination: str, payloads: Sequence[bytes]) -> None:
        lines = []
        for payload in payloads:
            message = msgspec.msgpack.decode(payload, type=_StoredLines)
            origin = restore_origin(message.origin)
            lines += [(origin, at, text) for at, text in message.lines]
        install, _, kind = destination.partition("/")
        refused = len(lines)
        if store := self._settings.resolve_install(install).stores().get(kind):
            if destination not in self._appenders:
                self._appenders[destination] = Appender(store)
            refused = self._appenders[destination].append(lines)
        self._stats.add(CLOSING_LINES, ("sent",), len(lines) - refused)
        self._stats.add(CLOSING_LINES, ("refused",), refused)

    def release(self, destination: str) -> None:
        """Close the connection of a destination that has gone idle."""
        if appender := self._appenders.pop(destination, None):
            appender.close()
