"""Holds many lines in arrays, so that Python touches only the few that need it."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from podlight.model.console import MARKER
from podlight.model.log_format import DUPLICATE_SUFFIX
from podlight.stores.copying import BLOCK, append

PARTIAL = 1
STDERR = 2
CORRUPT = 4
RECORD = 8
"""The line begins like a record of the plugin's."""
PIECE = 16
TRACEBACK = 32
"""The line ends like the first line of a traceback."""
SUSPECT = 64
"""The line may not be UTF-8."""
DUPLICATE = 128
"""The line ends with the plugin's mark for one of which it has printed its own copy."""

RECORD_START = MARKER[:8]
PIECE_START = (MARKER + b"piece")[:16]
TRACEBACK_END = b"l last):"
PADDING = bytes(BLOCK)

Column = NDArray[np.int64]


def classify(text: bytes) -> int:
    """Return the flags that follow from a line's text."""
    return (
        RECORD * text.startswith(RECORD_START)
        | PIECE * text.startswith(PIECE_START)
        | TRACEBACK * text.endswith(TRACEBACK_END)
        | DUPLICATE * text.endswith(DUPLICATE_SUFFIX)
        | SUSPECT * (not text.isascii())
    )


class Lines:
    """Lines are kept as a buffer of texts, and a table with a column for each line.

    The rows are its time in nanoseconds, where its text starts, that text's size, and its flags.
    A changed text goes to the buffer's end.
    """

    __slots__ = ("data", "table")

    def __init__(self, data: bytearray, table: Column) -> None:
        self.data = data
        self.table = table

    @classmethod
    def of(cls, lines: Sequence[tuple[int, bytes]], data: bytearray | None = None) -> "Lines":
        made = cls(data or bytearray(PADDING), np.empty((4, len(lines)), np.int64))
        for at, (time, text) in enumerate(lines):
            made.replace(at, time, text, classify(text))
        return made

    @property
    def times(self) -> Column:
        return self.table[0, :]

    @property
    def starts(self) -> Column:
        return self.table[1, :]

    @property
    def sizes(self) -> Column:
        return self.table[2, :]

    @property
    def flags(self) -> Column:
        return self.table[3, :]

    def __len__(self) -> int:
        size: int = self.table.shape[1]
        return size

    def __getitem__(self, part: slice) -> "Lines":
        return Lines(self.data, self.table[:, part])

    def text(self, at: int) -> bytes:
        start = self.table.item(1, at)
        return bytes(self.data[start : start + self.table.item(2, at)])

    def pairs(self) -> list[tuple[int, bytes]]:
        return [(time, self.text(at)) for at, time in enumerate(self.times.tolist())]

    def after(self, earlier: Sequence[tuple[int, bytes]]) -> "Lines":
        table = np.concatenate([Lines.of(earlier, self.data).table, self.table], axis=1)
        return Lines(self.data, table)

    def any_flags(self) -> int:
        """Return the flags that any line has."""
        return int(np.bitwise_or.reduce(self.flags))

    def find(self, flag: int) -> list[int]:
        """Return the positions of the lines that have *flag*."""
        found: list[int] = (self.flags & flag != 0).nonzero()[0].tolist()
        return found

    def rewrite(self, at: int, text: bytes) -> None:
        self.replace(at, self.table.item(0, at), text, self.table.item(3, at))

    def replace(self, at: int, time: int, text: bytes, flags: int) -> None:
        self.table[:, at] = time, append(self.data, text), len(text), flags

    def without(self, positions: list[int]) -> "Lines":
        if not positions:
            return self
        keep = np.ones(len(self), bool)
        keep[positions] = False
        return Lines(self.data, self.table.take(keep.nonzero()[0], axis=1))
