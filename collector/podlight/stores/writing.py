"""What every store offers to those who write to it."""

from collections.abc import Collection, Sequence
from typing import NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from podlight.model.lines import split_line
from podlight.model.origin import Origin

Times = NDArray[np.int64]
"""Unix nanoseconds."""


class Run:
    """Lines in a row from one origin. Times rise strictly; texts are valid UTF-8."""

    __slots__ = ("_size", "origin", "sizes", "texts", "times")

    def __init__(
        self,
        origin: Origin,
        times: Times,
        texts: list[bytes],
        sizes: NDArray[np.int64] | None = None,
    ) -> None:
        self.origin = origin
        self.times = times
        self.texts = texts
        self.sizes = np.fromiter(map(len, texts), np.int64, len(texts)) if sizes is None else sizes
        self._size: int | None = None

    @property
    def size(self) -> int:
        """The bytes of all its texts."""
        if self._size is None:
            self._size = int(np.add.reduce(self.sizes))
        return self._size

    def __len__(self) -> int:
        return len(self.texts)

    def __getitem__(self, part: slice) -> "Run":
        return Run(self.origin, self.times[part], self.texts[part], self.sizes[part])

    def fit(self, max_line_bytes: int) -> "Run":
        """With each longer line split into marked parts, a nanosecond apart."""
        if self.size <= max_line_bytes or self.sizes.max() <= max_line_bytes:
            return self
        counts = np.ones(len(self), np.int64)
        texts = self.texts.copy()
        for at in reversed(np.flatnonzero(self.sizes > max_line_bytes).tolist()):
            texts[at : at + 1] = parts = split_line(texts[at], max_line_bytes)
            counts[at] = len(parts)
        firsts = np.cumsum(counts) - counts
        times = np.repeat(self.times - firsts, counts) + np.arange(len(texts))
        return Run(self.origin, times, texts)


class Codec(Protocol):
    """Turns runs into the body of one request, and back."""

    max_line_bytes: int
    batch_bytes: int
    recipe: str
    """Changes with any setting that `encode` builds into a body, which is then encoded anew."""

    def overhead(self, origin: Origin) -> int:
        """About how many bytes a line of *origin* adds to a body, besides its text."""

    def encode(self, runs: Sequence[Run]) -> bytes:
        """A compressed body that holds the lines of *runs*, none of them empty, in that order."""

    def weigh(self, body: bytes) -> int:
        """The size of *body* before compression."""

    def decode(self, body: bytes) -> tuple[list[int], list[bytes]]:
        """The times and texts that went into *body*, under whichever settings, in order."""


class Accepted(NamedTuple):
    """The store is done with the body."""

    refused: int = 0
    """How many of its lines the store will never take; which ones is not known."""
    problem: str = ""
    receipt: int | None = None
    """If set, the lines are safe only once `Sender.confirm` returns this."""
    slow_down: bool = False


class Stopped(NamedTuple):
    """The store took the first `taken` lines, and none after them."""

    taken: int
    hopeless: bool
    """The next line is at fault and must be dropped. Otherwise a setting is, and it must wait."""
    problem: str


class TooLarge(NamedTuple):
    """Nothing was stored, and the same body will always fail."""

    problem: str


class Retry(NamedTuple):
    """Keep the body and send it again, unchanged."""

    reason: str
    """For the metric: unreachable, rate_limited, server_error, credentials, blocked, rejected."""
    problem: str
    after_seconds: float = 0
    """Wait at least this long."""


Outcome = Accepted | Stopped | TooLarge | Retry


class Sender(Protocol):
    """Delivers bodies to one store. One thread uses it, and it raises nothing."""

    def send(self, body: bytes, lines: int) -> Outcome:
        """Make one request."""

    def confirm(self, receipts: Collection[int]) -> set[int]:
        """Those of *receipts* that have become safe since the last call."""
