"""Decides when to write an attempt's closing lines, and when to settle it.

An attempt is settled once: that counts it, and later facts change its record but no counter. So
settling waits for the sources that are still expected, while the lines go out within seconds.
"""

import zlib
from collections.abc import Callable, Sequence
from typing import Any, Literal, NamedTuple

import msgspec

from podlight.model.summary import Summary

QUIET_SECONDS = 3
"""A wait is written, and a line corrected, only if that still holds after this long."""
CLOSING_SECONDS = 6
STRAGGLER_SECONDS = 30
"""How long to wait for a pod's last status and figures, once its task has reported its end."""
AGENT_SECONDS = 120
"""How long to wait for an agent when Kubernetes reports the end first, as after an outage."""
LAUNCHER_SECONDS = 3600
"""How long to wait for the task that a pod in another namespace names as its launcher."""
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
    """How far ingest has come with an attempt, by the exporter's clock.

    It is stored by position: add a field only at the end, with a default.
    """

    digest: int = 0
    """A checksum of the summary as last evaluated, or 0 if that concerned no consumer."""
    over_at: float | None = None
    settled: bool = False
    due_at: float | None = None
    """When it settles, if no fact comes first."""
    reserved_1: Any = None
    reserved_2: Any = None
    """Rows from before ledger revision 0003 hold their `EmittedLines` in these two places."""
    counted_unknown: bool = False
    """It settled as `unknown`. If its real end is reported after all, it settles once more."""


class EmittedLines(NamedTuple):
    """The closing lines that an attempt's log was given."""

    checksums: dict[str, int] = {}
    """For each topic, a checksum of its line's `dedup_key`."""
    due_at: float | None = None
    """When to look at the attempt again, if no fact comes first."""


def concerns_consumers(summary: Summary) -> bool:
    """An attempt that waits or runs as usual makes no event. Read those from the snapshot."""
    return summary.ended_at is not None or summary.cause is not None or summary.state == "deferred"


def evaluate_attempt(summary: Summary, old: Progress, now: float) -> tuple[Progress, bool]:
    """Return the attempt's progress, and whether it settles now."""
    unknown = summary.state == "unknown"
    settled = old.settled and (unknown or not old.counted_unknown)
    over_at = old.over_at if settled == old.settled else None
    over_at = None if summary.ended_at is None else over_at or now
    due_at = None if over_at is None or settled else over_at + _grace_period(summary)
    settles = due_at is not None and due_at <= now
    progress = Progress(
        zlib.crc32(_encode(summary)) if concerns_consumers(summary) else 0,
        over_at,
        settled or settles,
        None if settles else due_at,
        counted_unknown=unknown if settles else old.counted_unknown,
    )
    return progress, settles


def select_lines(
    summary: Summary,
    progress: Progress,
    compose: Callable[[Summary], Sequence[ClosingLine]],
    old: EmittedLines,
    now: float,
) -> tuple[EmittedLines, list[ClosingLine]]:
    """Return the lines to write now. *compose* gives all that the log should hold."""
    closing_at = _find_closing_time(summary, progress, old)
    if closing_at is not None and closing_at > now:
        return EmittedLines(old.checksums, closing_at), []
    new = [line for line in compose(summary) if old.checksums.get(line.topic) != _checksum(line)]
    due_at = (closing_at or old.due_at or now + QUIET_SECONDS) if new else None
    if due_at is None or due_at > now:
        return EmittedLines(old.checksums, due_at), []
    checksums = [*old.checksums.items(), *((line.topic, _checksum(line)) for line in new)]
    return EmittedLines(dict(checksums[-_TOPICS:])), [_correct(line, old) for line in new]


def is_closing(summary: Summary, progress: Progress, old: EmittedLines, now: float) -> bool:
    """Return whether the attempt has ended and `select_lines` would compose its lines now."""
    return progress.over_at is not None and (_find_closing_time(summary, progress, old) or 0) <= now


def _find_closing_time(summary: Summary, progress: Progress, old: EmittedLines) -> float | None:
    if progress.over_at is None or "outcome" in old.checksums:
        return None
    return progress.over_at + _closing_delay(summary)


def _checksum(line: ClosingLine) -> int:
    return zlib.crc32((line.dedup_key or line.text).encode())


def _grace_period(summary: Summary) -> float:
    if summary.unconfirmed:
        return LAUNCHER_SECONDS
    return _wait_for_sources(summary)


def _wait_for_sources(summary: Summary) -> float:
    cause = summary.cause.kind if summary.cause else None
    shared = any(one.role == "shared" and one.ip for one in summary.intervals)
    if shared and cause in ("killed", "worker_died"):
        return STRAGGLER_SECONDS  # The worker's next sample may show an OOM kill.
    if cause == "stopped":
        return STRAGGLER_SECONDS  # Airflow's database may say how.
    if summary.log.state == "empty":
        return STRAGGLER_SECONDS  # Airflow may give the same try another pod.
    if summary.log.read and summary.intervals and summary.measured:
        if summary.log.state == "shipping":
            return CLOSING_SECONDS
        return 0 if summary.reported else QUIET_SECONDS
    return STRAGGLER_SECONDS if summary.reported else AGENT_SECONDS


def _closing_delay(summary: Summary) -> float:
    if summary.unconfirmed and not summary.reported:
        return LAUNCHER_SECONDS
    grace = _wait_for_sources(summary)
    if summary.state == "unknown" or (summary.cause and summary.cause.kind == "unknown"):
        return max(grace, CLOSING_SECONDS)
    return CLOSING_SECONDS if summary.log.state == "shipping" else min(grace, CLOSING_SECONDS)


def _correct(line: ClosingLine, old: EmittedLines) -> ClosingLine:
    if line.topic not in old.checksums or line.topic == "log":
        return line
    return line._replace(text=f"Correction: {line.text}")
