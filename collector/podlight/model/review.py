"""When to write an attempt's closing lines, and when to settle it.

An attempt is settled once: that counts it, and later facts change its record but no counter. So
settling waits for the witnesses that are still expected, while the lines go out within seconds.
"""

import zlib
from collections.abc import Sequence
from typing import NamedTuple

import msgspec

from podlight.model.closing import Line
from podlight.model.summary import Summary

QUIET_SECONDS = 3
"""A wait is told, and a line corrected, only if that is still called for after this long."""
CLOSING_SECONDS = 6
STRAGGLER_SECONDS = 30
"""For a pod's last status and figures, once its task has reported its end."""
AGENT_SECONDS = 120
"""For an agent that has not been heard, as after an outage, when Kubernetes is heard first."""
_TOPICS = 32


class Progress(msgspec.Struct, frozen=True, array_like=True, gc=False):
    """What the exporter has done about an attempt, by its own clock."""

    over_at: float | None = None
    settled: bool = False
    told: dict[str, int] = {}
    """For each topic, a checksum of the gist."""
    untold_since: float | None = None
    due_at: float | None = None
    """When to review it again, if no fact comes first."""


class Review(NamedTuple):
    progress: Progress
    lines: list[Line]
    settles: bool


def review_attempt(summary: Summary, lines: Sequence[Line], old: Progress, now: float) -> Review:
    """*lines* are those that the log should hold as things stand."""
    over_at = None if summary.ended_at is None else old.over_at or now
    settle_at = None if over_at is None or old.settled else over_at + _patience(summary)
    settles = settle_at is not None and settle_at <= now

    sums = {line.topic: zlib.crc32((line.gist or line.text).encode()) for line in lines}
    untold = [line for line in lines if old.told.get(line.topic) != sums[line.topic]]
    untold_since = (old.untold_since or now) if untold else None
    tell_at = None if untold_since is None else untold_since + QUIET_SECONDS
    if untold and over_at is not None and "outcome" not in old.told:
        tell_at = over_at + _closing_delay(summary)

    told = old.told
    if tell_at is not None and tell_at <= now:
        told = dict(list({**told, **sums}.items())[-_TOPICS:])
        untold = [_correct(line, old) for line in untold]
        tell_at = untold_since = None
    else:
        untold = []
    times = [at for at in (tell_at, None if settles else settle_at) if at is not None]
    progress = Progress(
        over_at, old.settled or settles, told, untold_since, min(times, default=None)
    )
    return Review(progress, untold, settles)


def _patience(summary: Summary) -> float:
    shared = any(stay.role == "shared" and stay.reserved.memory_bytes for stay in summary.stays)
    if shared and summary.cause and summary.cause.kind == "killed":
        return STRAGGLER_SECONDS  # The worker's next sample may show an OOM kill.
    if summary.log.state == "empty":
        return QUIET_SECONDS
    if summary.log.read and summary.stays and summary.measured:
        return 0 if summary.reported else QUIET_SECONDS
    return STRAGGLER_SECONDS if summary.reported else AGENT_SECONDS


def _closing_delay(summary: Summary) -> float:
    patience = _patience(summary)
    if summary.state == "unknown" or (summary.cause and summary.cause.kind == "unknown"):
        return max(patience, CLOSING_SECONDS)
    return CLOSING_SECONDS if summary.log.state == "shipping" else min(patience, CLOSING_SECONDS)


def _correct(line: Line, old: Progress) -> Line:
    if line.topic not in old.told or line.topic == "log":
        return line
    return line._replace(text=f"Correction: {line.text}")
