"""Many lines at once, so that Python touches only the few that need it."""

import itertools
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from podlight.model.console import MARKER

PARTIAL = 1
STDERR = 2
CORRUPT = 4
RECORD = 8
"""The line begins like a record of the plugin's."""
PIECE = 16
TRACEBACK = 32
"""The line ends like the first line of a traceback."""

RECORD_START = MARKER[:8]
PIECE_START = (MARKER + b"piece")[:16]
TRACEBACK_END = b"l last):"

Column = NDArray[np.int64]


def classify(text: bytes) -> int:
    """The flags that follow from a line's text."""
    return (
        RECORD * text.startswith(RECORD_START)
        | PIECE * text.startswith(PIECE_START)
        | TRACEBACK * text.endswith(TRACEBACK_END)
    )


class Lines:
    """Texts, and a table of their times in nanoseconds, their sizes and their flags."""

    __slots__ = ("table", "texts")

    def __init__(self, texts: list[bytes], table: Column) -> None:
        self.texts = texts
        self.table = table

    @classmethod
    def of(cls, lines: Sequence[tuple[int, bytes]]) -> "Lines":
        rows = [(time, len(text), classify(text)) for time, text in lines]
        return cls([text for _, text in lines], np.array(rows, np.int64).reshape(-1, 3).T)

    @property
    def times(self) -> Column:
        return self.table[0, :]

    @property
    def sizes(self) -> Column:
        return self.table[1, :]

    @property
    def flags(self) -> Column:
        return self.table[2, :]

    def __len__(self) -> int:
        return len(self.texts)

    def __getitem__(self, part: slice) -> "Lines":
        return Lines(self.texts[part], self.table[:, part])

    def __add__(self, other: "Lines") -> "Lines":
        return Lines(self.texts + other.texts, np.concatenate([self.table, other.table], axis=1))

    def pairs(self) -> list[tuple[int, bytes]]:
        return list(zip(self.times.tolist(), self.texts, strict=True))

    def find(self, flag: int) -> list[int]:
        """The positions of the lines that have *flag*."""
        found: list[int] = (self.flags & flag).nonzero()[0].tolist()
        return found

    def rewrite(self, at: int, text: bytes) -> None:
        self.texts[at] = text
        self.table[1, at] = len(text)

    def replace(self, at: int, time: int, text: bytes, flags: int) -> None:
        self.texts[at] = text
        self.table[:, at] = time, len(text), flags

    def without(self, positions: list[int]) -> "Lines":
        if not positions:
            return self
        keep = np.ones(len(self), bool)
        keep[positions] = False
        texts = list(itertools.compress(self.texts, keep.tobytes()))
        return Lines(texts, self.table.compress(keep, axis=1))
