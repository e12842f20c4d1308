"""From one container's records to whole lines, in order, by attempt."""

from typing import Literal, NamedTuple

import msgspec
import numpy as np

from podlight.agent.lines.framing import Signal, unframe
from podlight.agent.lines.joining import Unfinished, join_partials, join_pieces
from podlight.agent.lines.table import CORRUPT, PARTIAL, PIECE, RECORD, SUSPECT, TRACEBACK, Lines
from podlight.agent.lines.tracebacks import group_tracebacks
from podlight.model.attempt import AttemptId

TRACEBACK_WAIT = 0.2
"""A traceback that has not grown for this many seconds is whole."""
_DAY = 86_400 * 10**9

Console = Literal["plain", "dedicated", "shared"]
"""Whether a console has no records, those of one attempt, or those of many."""


class Assembled(NamedTuple):
    lines: dict[AttemptId | None, Lines]
    """Under None are the container's own."""
    signals: list[Signal]
    corrupt: int


class _OpenTraceback(msgspec.Struct, array_like=True):
    attempt: AttemptId | None
    lines: list[tuple[int, bytes]]
    touched: float


class Assembly(msgspec.Struct, omit_defaults=True):
    """All that is carried from one chunk to the next. It is saved with the file's position."""

    last_time: int = 0
    """The next line's time is later than this."""
    partials: dict[int, Unfinished] = {}
    pieces: dict[bytes, Unfinished] = {}
    tracebacks: list[_OpenTraceback] = []

    def holds_lines(self) -> bool:
        return bool(self.pieces or self.tracebacks) or any(
            line.text for line in self.partials.values()
        )

    def feed(self, lines: Lines, console: Console, own: AttemptId | None, now: float) -> Assembled:
        """Take the next records. *own* is the attempt of a dedicated console."""
        present = lines.any_flags()
        corrupt = len(lines.find(CORRUPT)) if present & CORRUPT else 0
        if present & PARTIAL or self.partials:
            lines = join_partials(lines, self.partials, now)
            present = lines.any_flags()
        if present & PIECE and console != "plain":
            lines = join_pieces(lines, self.pieces, now)
            present = lines.any_flags()
        groups, signals = self._sort_out(lines, present, console, own, now)
        if present & TRACEBACK or self.tracebacks:
            # No line of an attempt follows its facts, so its traceback must not wait for one.
            done = {signal.head.attempt if console == "shared" else None for signal in signals}
            self._group(groups, done, now)
        return Assembled(groups, signals, corrupt)

    def settle(self, console: Console, own: AttemptId | None, now: float, ended: bool) -> Assembled:
        """At the end of the file: let go of what has waited long enough, or of all if *ended*."""
        stale = [line for line in self.partials.values() if line.text]
        stale = [line for line in stale if ended or line.is_stale(now)]
        for name, record in list(self.pieces.items()):
            if ended or record.is_stale(now):
                stale.append(self.pieces.pop(name))
        stale.sort(key=lambda line: line.time)
        lines = Lines.of([(line.time, line.text) for line in stale])
        lines.flags[:] = [line.flags() for line in stale]
        for line in stale:
            line.text, line.continued = b"", True

        done = {
            held.attempt for held in self.tracebacks if ended or now - held.touched > TRACEBACK_WAIT
        }
        groups, signals = self._sort_out(lines, -1, console, own, now)
        self._group(groups, done, now)
        return Assembled(groups, signals, 0)

    def _sort_out(
        self, lines: Lines, present: int, console: Console, own: AttemptId | None, now: float
    ) -> tuple[dict[AttemptId | None, Lines], list[Signal]]:
        if not lines:
            return {}, []
        if present & SUSPECT:
            _repair_text(lines)
        self._order(lines, int(now * 1e9))
        if present & RECORD and console != "plain":
            return unframe(lines, own if console == "dedicated" else None)
        return {None: lines}, []

    def _order(self, lines: Lines, now: int) -> None:
        """Make times rise strictly, leaving a long line room for the parts it may be split into."""
        times, sizes = lines.times, lines.sizes
        if times.max() > now + _DAY:
            # One wild time would otherwise drag every later line beyond what a store accepts.
            times[times > now + _DAY] = 0
        if not self.last_time and not times[0]:
            self.last_time = next(filter(None, times.tolist()), now) - len(times) - 1
        steps = np.where(sizes > 256, sizes >> 6, 1)
        room = steps.cumsum() - steps
        times[0] = max(times[0], self.last_time + 1)
        times[:] = np.maximum.accumulate(times - room) + room
        self.last_time = int(times[-1] + steps[-1]) - 1

    def _group(
        self, groups: dict[AttemptId | None, Lines], done: set[AttemptId | None], now: float
    ) -> None:
        waiting = []
        for held in self.tracebacks:
            if held.attempt in groups:
                groups[held.attempt] = groups[held.attempt].after(held.lines)
            elif held.attempt in done:
                groups[held.attempt] = Lines.of(held.lines)
            else:
                waiting.append(held)
        for attempt, lines in list(groups.items()):
            if not lines.any_flags() & TRACEBACK:
                continue
            groups[attempt], rest = group_tracebacks(lines, final=attempt in done)
            if rest:
                waiting.append(_OpenTraceback(attempt, rest, now))
            if not groups[attempt]:
                del groups[attempt]
        self.tracebacks = waiting


def _repair_text(lines: Lines) -> None:
    """Replace what is not UTF-8."""
    for at in lines.find(SUSPECT):
        text = lines.text(at)
        if (repaired := text.decode(errors="replace").encode()) != text:
            lines.rewrite(at, repaired)
