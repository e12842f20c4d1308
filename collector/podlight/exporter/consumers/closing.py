"""Takes closing lines through the outbox to each install's stores."""

from collections.abc import Iterable, Sequence
from datetime import UTC, datetime

import msgspec

from podlight.config.settings import Settings
from podlight.exporter.metrics.self_metrics import SelfMetrics
from podlight.ledger import outbox
from podlight.ledger.writer import Transaction
from podlight.model.evaluation import ClosingLine
from podlight.model.metrics.exporter import CLOSING_LINES
from podlight.model.origin import Origin
from podlight.model.summary import Summary
from podlight.stores.appender import Appender

CHANNEL = "lines"


class _Message(msgspec.Struct, array_like=True):
    """A line's time and text are fixed here, so readers show it once however often it is sent."""

    origin: Origin
    lines: list[tuple[int, str]]


class ClosingLines:
    """Posts lines in the transaction that records them as told."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._last_microsecond = 0

    def post(
        self, transaction: Transaction, told: Iterable[tuple[Summary, Sequence[ClosingLine]]]
    ) -> None:
        messages = []
        stamp = datetime.fromtimestamp(transaction.now, UTC).isoformat(timespec="microseconds")
        for summary, lines in told:
            name = summary.install
            install = self._settings.resolve_install(name)
            namespace = summary.stays[0].pod.namespace if summary.stays else ""
            origin = Origin(
                self._settings.cluster,
                name,
                namespace or install.namespaces[0],
                node="",
                component="exporter",
                attempt=summary.attempt,
            )
            timed = [(self._tick(transaction.now), _format(one, summary, stamp)) for one in lines]
            payload = msgspec.msgpack.encode(_Message(origin, timed))
            messages += [(f"{name}/{kind}", payload) for kind in install.stores()]
        outbox.post(transaction, CHANNEL, messages)

    def _tick(self, now: float) -> int:
        """Loki merges lines of one stream that have the same time and text."""
        self._last_microsecond = max(self._last_microsecond + 1, int(now * 1e6))
        return self._last_microsecond * 1000


def _format(line: ClosingLine, summary: Summary, stamp: str) -> str:
    fields = {
        "timestamp": stamp.replace("+00:00", "Z"),
        "level": line.level,
        "event": line.text,
        "logger": "podlight",
    }
    if line.topic == "outcome":
        fields["state"] = summary.state
    if summary.cause and line.topic.partition(" ")[0] in ("outcome", "wait"):
        fields["cause"] = summary.cause.kind
    return msgspec.json.encode(fields).decode()


class Delivery:
    """Sends a lane's messages to the store that the settings name for it now."""

    def __init__(self, settings: Settings, health: SelfMetrics) -> None:
        self._settings = settings
        self._health = health
        self._appenders: dict[str, Appender] = {}
        for outcome in ("sent", "refused"):
            health.count(CLOSING_LINES, outcome, 0)

    def __call__(self, lane: str, payloads: Sequence[bytes]) -> None:
        messages = [msgspec.msgpack.decode(payload, type=_Message) for payload in payloads]
        lines = [(one.origin, at, text) for one in messages for at, text in one.lines]
        install, _, kind = lane.partition("/")
        refused = len(lines)
        if store := self._settings.resolve_install(install).stores().get(kind):
            if lane not in self._appenders:
                self._appenders[lane] = Appender(store)
            refused = self._appenders[lane].append(lines)
        self._health.count(CLOSING_LINES, "sent", len(lines) - refused)
        self._health.count(CLOSING_LINES, "refused", refused)
