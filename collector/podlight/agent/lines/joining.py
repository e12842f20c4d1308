"""Joins what was cut up on the way: the runtime's partial records, and the plugin's pieces."""

import msgspec
import numpy as np

from podlight.agent.lines.table import (
    CORRUPT,
    PARTIAL,
    PIECE,
    RECORD,
    STDERR,
    SUSPECT,
    Lines,
    classify,
)
from podlight.model.console import MARKER, Piece, parse_head
from podlight.model.lines import CONTINUES, find_cut

MAX_BYTES = 256 << 10
"""A line that grows past this goes on in marked parts, so an endless one takes no more memory."""
MAX_OPEN_RECORDS = 256
_RUNTIME_CUT = 16384


class Unfinished(msgspec.Struct, array_like=True):
    """The start of a line whose rest has not been read."""

    time: int
    text: bytes = b""
    touched: float = 0
    continued: bool = False
    """Its start is already out, so this is the middle of a line, where no record can begin."""

    def flags(self) -> int:
        return classify(self.text) & (~(RECORD | PIECE) if self.continued else -1)

    def is_stale(self, now: float) -> bool:
        """Whether to stop waiting. A writer that filled the runtime's buffer is still at work."""
        return now - self.touched > (60 if len(self.text) >= _RUNTIME_CUT else 5)

    def spill(self) -> bytes:
        """Take out what has gathered, as a marked part."""
        cut = find_cut(self.text, len(self.text) - 1)
        part, self.text = self.text[:cut], self.text[cut:]
        return part + CONTINUES.encode()


def join_partials(lines: Lines, held: dict[int, Unfinished], now: float) -> Lines:
    """Join each stream's partial records. What is unfinished at the end stays in *held*."""
    used = []
    for stream in (0, STDERR):
        own = (lines.flags & (STDERR | CORRUPT) == stream).nonzero()[0]
        partial = np.concatenate([[stream in held], lines.flags[own] & PARTIAL != 0])
        for at in own[partial[1:] | partial[:-1]].tolist():
            line = held.setdefault(stream, Unfinished(int(lines.times[at])))
            line.text += lines.text(at)
            line.touched = now
            if not lines.flags[at] & PARTIAL:
                lines.replace(at, line.time, line.text, line.flags())
                del held[stream]
            elif len(line.text) >= MAX_BYTES:
                lines.replace(at, line.time, line.spill(), SUSPECT)
                line.continued = True
            else:
                used.append(at)
    return lines.without(used)


def join_pieces(lines: Lines, held: dict[bytes, Unfinished], now: float) -> Lines:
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
        record = held.setdefault(piece.name, Unfinished(time, continued=piece.number > 0))
        record.text += part[:-1]
        record.touched = now
        if abandoned:
            lines.replace(at, abandoned.time, abandoned.text, abandoned.flags())
        elif piece.number + 1 >= piece.total:
            lines.replace(at, record.time, record.text, record.flags())
            del held[piece.name]
        elif len(record.text) >= MAX_BYTES:
            own_head = record.text[: record.text.find(b"\t") + 1] * record.text.startswith(MARKER)
            flags = record.flags()
            lines.replace(at, record.time, record.spill(), flags)
            record.text = own_head + record.text
        else:
            used.append(at)
    return lines.without(used)
