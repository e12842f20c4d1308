"""Assembles one container's CRI records into whole lines, in order, by attempt.

It joins the runtime's partial records, the plugin's pieces and the lines of a stack trace.
"""

import re
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

import numpy as np

from podlight.agent.lines.framing import ControlRecord, unframe
from podlight.agent.lines.java import group_stack_traces
from podlight.agent.lines.table import (
    CORRUPT,
    DUPLICATE,
    PARTIAL,
    PIECE,
    RECORD,
    STDERR,
    SUSPECT,
    TRACEBACK,
    Lines,
    classify,
)
from podlight.model.attempt import AttemptId
from podlight.model.console import MARKER, MAX_HEAD_BYTES, Piece, parse_head
from podlight.model.lines import CONTINUES, find_cut

MAX_LINE_BYTES = 256 << 10
"""A line that grows past this goes on in marked parts, so an endless one takes no more memory."""
MAX_OPEN_RECORDS = 256
_RUNTIME_BUFFER_BYTES = 16384
_OBJECT_BYTES = 128
"""About what Python needs to hold a line, besides its text."""
_MAX_SKEW = 60 * 10**9
"""The runtime stamps a line by the agent's own clock, so a time further ahead is wrong."""

_TRACEBACK_WAIT_SECONDS = 0.2
"""A traceback that has not grown for this long is whole."""
_MAX_TRACEBACK_LINES = 2000
_MAX_TRACEBACK_BYTES = 200_000
_MESSAGE_LINES = 8
"""How many further lines an exception's message may have, for a chain to be seen behind it."""

_FIRST = re.compile(
    rb"(?P<prefix>.*?)(?P<group>  \+ Exception Group )?Traceback \(most recent call last\):", re.S
)
_EXCEPTION = re.compile(rb"[\w.<>\x80-\xff]+(?::|$)")
_LINKS = (
    b"The above exception was the direct cause of the following exception:",
    b"During handling of the above exception, another exception occurred:",
)


Console = Literal["plain", "dedicated", "shared"]
"""Whether a console has no records, those of one attempt, or those of many."""


class Assembled(NamedTuple):
    """This is what became whole in one call."""

    lines: dict[AttemptId | None, Lines]
    """Under None are the container's own."""
    controls: list[ControlRecord]
    corrupt: int


@dataclass(slots=True)
class UnfinishedLine:
    """This is the start of a line whose rest has not been read."""

    time: int
    text: bytearray = field(default_factory=bytearray)
    grew_at: float = 0
    continued: bool = False
    """Its start is already out, so this is the middle of a line, where no record can begin."""

    def flags(self) -> int:
        return classify(bytes(self.text)) & (~(RECORD | PIECE) if self.continued else -1)

    def is_stale(self, now: float) -> bool:
        """Say whether to stop waiting. A writer that filled the runtime's buffer is still busy."""
        return abs(now - self.grew_at) > (60 if len(self.text) >= _RUNTIME_BUFFER_BYTES else 5)

    def take_part(self) -> bytes:
        """Take out the text so far, as a marked part."""
        text = bytes(self.text)
        cut = find_cut(text, len(text) - 1)
        del self.text[:cut]
        return text[:cut] + CONTINUES.encode()


class UnfinishedTraceback(NamedTuple):
    """These are the lines of a traceback that the next lines may continue."""

    attempt: AttemptId | None
    lines: list[tuple[int, bytes]]
    grew_at: float


@dataclass(slots=True)
class Assembly:
    """This is all that is carried from one chunk to the next. `now` is the wall clock's time."""

    last_time: int = 0
    """The next line's time is later than this."""
    partials: dict[int, UnfinishedLine] = field(default_factory=dict)
    pieces: dict[bytes, UnfinishedLine] = field(default_factory=dict)
    tracebacks: list[UnfinishedTraceback] = field(default_factory=list)

    def held_bytes(self) -> int:
        """Return the memory that lines take which have been read but are not yet whole."""
        if not (self.partials or self.pieces or self.tracebacks):
            return 0
        sizes = [len(line.text) for line in self.partials.values() if line.text]
        sizes += [len(record.text) for record in self.pieces.values()]
        sizes += [len(text) for held in self.tracebacks for _, text in held.lines]
        return sum(sizes) + _OBJECT_BYTES * len(sizes)

    def feed(
        self,
        lines: Lines,
        console: Console,
        own: AttemptId | None,
        now: float,
        has_plugin: bool = False,
        java: bool = False,
    ) -> Assembled:
        """Take the next records. *own* is the attempt of a dedicated console."""
        present = lines.any_flags()
        corrupt = len(lines.find(CORRUPT)) if present & CORRUPT else 0
        if present & PARTIAL or self.partials:
            lines = _join_partials(lines, self.partials, now)
            present = lines.any_flags()
        if present & PIECE and console != "plain":
            lines = _join_pieces(lines, self.pieces, now)
            present = lines.any_flags()
        if present & DUPLICATE and console != "plain" and (has_plugin or present & RECORD):
            bare = lines.flags & (DUPLICATE | RECORD) == DUPLICATE
            lines = lines.without(bare.nonzero()[0].tolist())
        groups, controls = self._split_by_attempt(lines, present, console, own, now)
        if present & TRACEBACK or self.tracebacks or java:
            # No line of an attempt follows its facts, so its traceback must not wait for one.
            done = {record.head.attempt if console == "shared" else None for record in controls}
            self._join_tracebacks(groups, done, now, java)
        return Assembled(groups, controls, corrupt)

    def flush(
        self,
        console: Console,
        own: AttemptId | None,
        now: float,
        everything: bool,
        java: bool = False,
    ) -> Assembled:
        """Give out, as they are, the unfinished lines that have timed out, or *everything*."""
        stale = [line for line in self.partials.values() if line.text]
        stale = [line for line in stale if everything or line.is_stale(now)]
        for name, record in list(self.pieces.items()):
            if everything or record.is_stale(now):
                stale.append(self.pieces.pop(name))
        stale.sort(key=lambda line: line.time)
        lines = Lines.of([(line.time, bytes(line.text)) for line in stale])
        lines.flags[:] = [line.flags() for line in stale]
        for line in stale:
            line.text, line.continued = bytearray(), True

        done = {
            held.attempt
            for held in self.tracebacks
            if everything or abs(now - held.grew_at) > _TRACEBACK_WAIT_SECONDS
        }
        groups, controls = self._split_by_attempt(lines, -1, console, own, now)
        self._join_tracebacks(groups, done | groups.keys() if everything else done, now, java)
        return Assembled(groups, controls, 0)

    def _split_by_attempt(
        self, lines: Lines, present: int, console: Console, own: AttemptId | None, now: float
    ) -> tuple[dict[AttemptId | None, Lines], list[ControlRecord]]:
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
        if times.max() > now + _MAX_SKEW:
            # One wrong time would otherwise move every later line beyond what a store accepts.
            times[times > now + _MAX_SKEW] = 0
        if self.last_time > now + 2 * _MAX_SKEW:
            # The clock has been set back. A waiting traceback still precedes these lines.
            self.last_time = 0
            first = next(filter(None, times.tolist()), now) - len(times)
            for held in self.tracebacks:
                start = first - len(held.lines) - _MAX_TRACEBACK_BYTES
                held.lines[:] = [(start + at, text) for at, (_, text) in enumerate(held.lines)]
        if not self.last_time and not times[0]:
            self.last_time = next(filter(None, times.tolist()), now) - len(times) - 1
        steps = np.where(sizes > 256, sizes >> 6, 1)
        room = steps.cumsum() - steps
        times[0] = max(times[0], self.last_time + 1)
        times[:] = np.maximum.accumulate(times - room) + room
        self.last_time = int(times[-1] + steps[-1]) - 1

    def _join_tracebacks(
        self,
        groups: dict[AttemptId | None, Lines],
        done: set[AttemptId | None],
        now: float,
        java: bool,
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
            if not (java or lines.any_flags() & TRACEBACK):
                continue
            final = attempt in done
            lines, last = group_stack_traces(lines, final) if java else (lines, [])
            groups[attempt], rest = _group_tracebacks(lines, final)
            rest += last
            if rest:
                waiting.append(UnfinishedTraceback(attempt, rest, now))
            if not groups[attempt]:
                del groups[attempt]
        self.tracebacks = waiting


def _repair_text(lines: Lines) -> None:
    """Replace what is not UTF-8."""
    for at in lines.find(SUSPECT):
        text = lines.text(at)
        if (repaired := text.decode(errors="replace").encode()) != text:
            lines.rewrite(at, repaired)


def _join_partials(lines: Lines, held: dict[int, UnfinishedLine], now: float) -> Lines:
    """Join each stream's partial records. What is unfinished at the end stays in *held*."""
    used = []
    for stream in (0, STDERR):
        own = (lines.flags & (STDERR | CORRUPT) == stream).nonzero()[0]
        partial = np.concatenate([[stream in held], lines.flags[own] & PARTIAL != 0])
        for at in own[partial[1:] | partial[:-1]].tolist():
            line = held.setdefault(stream, UnfinishedLine(int(lines.times[at])))
            line.text += lines.text(at)
            line.grew_at = now
            if not lines.flags[at] & PARTIAL:
                lines.replace(at, line.time, bytes(line.text), line.flags())
                del held[stream]
            elif len(line.text) >= MAX_LINE_BYTES:
                lines.replace(at, line.time, line.take_part(), SUSPECT)
                line.continued = True
            else:
                used.append(at)
    return lines.without(used)


def _join_pieces(lines: Lines, held: dict[bytes, UnfinishedLine], now: float) -> Lines:
    """Join the pieces of each long record. What is unfinished at the end stays in *held*."""
    used = []
    for at in lines.find(PIECE):
        head, _, part = lines.text(at).partition(b"\t")
        piece = parse_head(head)
        if not isinstance(piece, Piece) or not part.endswith(b"|"):
            continue
        time = int(lines.times[at])
        # One that was never finished, as its writer died, takes this piece's place.
        abandoned = held.pop(piece.name, None) if piece.number == 0 else None
        if piece.name not in held and not abandoned and len(held) >= MAX_OPEN_RECORDS:
            abandoned = held.pop(next(iter(held)))
        record = held.setdefault(piece.name, UnfinishedLine(time, continued=piece.number > 0))
        record.text += part[:-1]
        record.grew_at = now
        if abandoned:
            lines.replace(at, abandoned.time, bytes(abandoned.text), abandoned.flags())
        elif piece.number + 1 >= piece.total:
            lines.replace(at, record.time, bytes(record.text), record.flags())
            del held[piece.name]
        elif len(record.text) >= MAX_LINE_BYTES:
            size = record.text.find(b"\t", 0, MAX_HEAD_BYTES) + 1
            head = bytes(record.text[:size]) * record.text.startswith(MARKER)
            flags = record.flags()
            lines.replace(at, record.time, record.take_part(), flags)
            record.text[:0] = head
        else:
            used.append(at)
    return lines.without(used)


def _group_tracebacks(lines: Lines, final: bool) -> tuple[Lines, list[tuple[int, bytes]]]:
    """Return the lines with each traceback as one, and the last ones if they may be continued."""
    used: list[int] = []
    end = 0
    for start in lines.find(TRACEBACK):
        if start < end or not (first := _FIRST.fullmatch(lines.text(start))):
            continue
        end, undecided = _find_traceback_end(lines, start, first["prefix"])
        if undecided and not final:
            return lines[:start].without(used), lines[start:].pairs()
        lines.rewrite(start, b"\n".join(map(lines.text, range(start, end))))
        used += range(start + 1, end)
    return lines.without(used), []


def _find_traceback_end(lines: Lines, start: int, prefix: bytes) -> tuple[int, bool]:
    """Return where the traceback at *start* ends, and whether later lines could change that."""
    end, size, in_frames, linked = start + 1, 0, True, False
    for at in range(start + 1, len(lines)):
        text = lines.text(at)
        size += len(text)
        too_long = at - start >= _MAX_TRACEBACK_LINES or size > _MAX_TRACEBACK_BYTES
        if too_long or not text.startswith(prefix.rstrip()):
            return end, False
        text = text[len(prefix) :]
        if in_frames and text.startswith(b" "):
            end = at + 1
        elif in_frames:
            in_frames = False
            if _EXCEPTION.match(text):
                end = at + 1
        elif text in _LINKS:
            linked = True
        elif linked and (first := _FIRST.fullmatch(text)) and not first["prefix"]:
            end, in_frames, linked = at + 1, True, False
        elif (linked and text) or at - end > _MESSAGE_LINES + 2:
            return end, False
    return end, True
