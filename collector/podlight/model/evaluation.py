"""When to write an attempt's closing lines, and when to settle it.

An attempt is settled once: that counts it, and later facts change its record but no counter. So
settling waits for the witnesses that are still expected, while the lines go out within seconds.
"""

import zlib
from collections.abc import Callable, Sequence
from typing import Literal, NamedTuple

import msgspec

from podlight.model.summary import Summary

QUIET_SECONDS = 3
"""A wait is told, and a line corrected, only if that is still called for after this long."""
CLOSING_SECONDS = 6
STRAGGLER_SECONDS = 30
"""For a pod's last status and figures, once its task has reported its end."""
AGENT_SECONDS = 120
"""For an agent that has not been heard, as after an outage, when Kubernetes is heard first."""
_TOPICS = 32
_encode = msgspec.msgpack.Encoder().encode


class ClosingLine(NamedTuple):
    """An attempt's log has one line for each topic. When its key changes, a correction follows."""

    topic: str
    level: Literal["info", "warning", "error"]
    text: str
    dedup_key: str = ""
    """What must change for the line to be corrected. Without it, the text."""


class Progress(msgspec.Struct, frozen=True, array_like=True, gc=False):
    """What the exporter has done about an attempt, by its own clock."""

    digest: int = 0
    """A checksum of the summary as last reviewed."""
    over_at: float | None = None
    settled: bool = False
    settle_at: float | None = None
    told: dict[str, int] = {}
    """For each topic, a checksum of the gist."""
    tell_at: float | None = None

    @property
    def due_at(self) -> float | None:
        """When to review it again, if no fact comes first."""
        return min(filter(None, (self.settle_at, self.tell_at)), default=None)


class Evaluation(NamedTuple):
    progress: Progress
    lines: list[ClosingLine]
    settles: bool


def evaluate_attempt(
    summary: Summary, compose: Callable[[Summary], Sequence[ClosingLine]], old: Progress, now: float
) -> Evaluation:
    """*compose* gives the lines that the log should hold as things stand."""
    digest = zlib.crc32(_encode(summary))
    over_at = None if summary.ended_at is None else old.over_at or now
    settle_at = None if over_at is None or old.settled else over_at + _patience(summary)
    settles = settle_at is not None and settle_at <= now

    closing_at = None
    if over_at is not None and "outcome" not in old.told:
        closing_at = over_at + _closing_delay(summary)
    tell_at, told, lines = closing_at, old.told, []
    news = digest != old.digest or old.tell_at is not None
    if news if closing_at is None else closing_at <= now:
        untold = [line for line in compose(summary) if told.get(line.topic) != _checksum(line)]
        tell_at = (closing_at or old.tell_at or now + QUIET_SECONDS) if untold else None
        if tell_at is not None and tell_at <= now:
            tell_at, lines = None, [_correct(line, old) for line in untold]
            checksums = [*told.items(), *((line.topic, _checksum(line)) for line in untold)]
            told = dict(checksums[-_TOPICS:])
    progress = Progress(
        digest, over_at, old.settled or settles, None if settles else settle_at, told, tell_at
    )
    return Evaluation(progress, lines, settles)


def _checksum(line: ClosingLine) -> int:
    return zlib.crc32((line.dedup_key or line.text).encode())


def _patience(summary: Summary) -> float:
    shared = any(stay.role == "shared" and stay.ip for stay in summary.stays)
    if shared and summary.cause and summary.cause.kind == "killed":
        return STRAGGLER_SECONDS  # The worker's next sample may show an OOM kill.
    if summary.log.state == "empty":
        return STRAGGLER_SECONDS  # Airflow may give the same try another pod.
    if summary.log.read and summary.stays and summary.measured:
        if summary.log.state == "shipping":
            return CLOSING_SECONDS
        return 0 if summary.reported else QUIET_SECONDS
    return STRAGGLER_SECONDS if summary.reported else AGENT_SECONDS


def _closing_delay(summary: Summary) -> float:
    patience = _patience(summary)
    if summary.state == "unknown" or (summary.cause and summary.cause.kind == "unknown"):
        return max(patience, CLOSING_SECONDS)
    return CLOSING_SECONDS if summary.log.state == "shipping" else min(patience, CLOSING_SECONDS)


def _correct(line: ClosingLine, old: Progress) -> ClosingLine:
    if line.topic not in old.told or line.topic == "log":
        return line
    return line._replace(text=f"Correction: {line.text}")
