"""This module holds lines on their way to a store, with no Python object for each."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from podlight.model.lines import split_line
from podlight.model.origin import Origin
from podlight.stores.copying import BLOCK, Offsets, append

Times = NDArray[np.int64]
"""Unix nanoseconds."""


class LineBlock:
    """A block is consecutive lines of one origin. Times rise strictly; texts are valid UTF-8.

    The texts stay in the buffer that they were read into, which ends with `BLOCK` spare bytes.
    Other blocks may share it, so it is only ever appended to.
    """

    __slots__ = ("data", "origin", "size", "sizes", "starts", "times")

    def __init__(self, origin: Origin, times: Times, texts: Sequence[bytes]) -> None:
        sizes = np.fromiter(map(len, texts), np.int64, len(texts))
        data = bytearray().join([*texts, bytes(BLOCK)])
        self._point(origin, times, data, sizes.cumsum() - sizes, sizes)

    @classmethod
    def within(
        cls, origin: Origin, times: Times, data: bytearray, starts: Offsets, sizes: Offsets
    ) -> "LineBlock":
        block = cls.__new__(cls)
        block._point(origin, times, data, starts, sizes)
        return block

    def _point(
        self, origin: Origin, times: Times, data: bytearray, starts: Offsets, sizes: Offsets
    ) -> None:
        self.origin = origin
        self.times = times
        self.data = data
        self.starts = starts
        self.sizes = sizes
        self.size = int(np.add.reduce(sizes))

    @property
    def texts(self) -> list[bytes]:
        spans = zip(self.starts.tolist(), self.sizes.tolist(), strict=True)
        return [bytes(self.data[start : start + size]) for start, size in spans]

    def __len__(self) -> int:
        return len(self.times)

    def __getitem__(self, part: slice) -> "LineBlock":
        starts, sizes = self.starts[part], self.sizes[part]
        return LineBlock.within(self.origin, self.times[part], self.data, starts, sizes)

    def fit(self, max_line_bytes: int) -> "LineBlock":
        """Return the lines with each longer one split into marked parts, a nanosecond apart."""
        if self.size <= max_line_bytes or self.sizes.max() <= max_line_bytes:
            return self
        table = np.array([self.times, self.starts, self.sizes])
        pieces: list[Offsets] = []
        done = 0
        for at in (self.sizes > max_line_bytes).nonzero()[0].tolist():
            time, start, size = table[:, at].tolist()
            parts = enumerate(split_line(bytes(self.data[start : start + size]), max_line_bytes))
            rows = [(time + number, append(self.data, part), len(part)) for number, part in parts]
            pieces += table[:, done:at], np.array(rows).T
            done = at + 1
        times, starts, sizes = np.concatenate([*pieces, table[:, done:]], axis=1)
        return LineBlock.within(self.origin, times, self.data, starts, sizes)


def slice_lines(blocks: Sequence[LineBlock], start: int, end: int) -> list[LineBlock]:
    """Return the lines from position *start* up to *end*, counted across all the *blocks*."""
    chosen = []
    for block in blocks:
        if part := block[max(start, 0) : max(end, 0)]:
            chosen.append(part)
        start, end = start - len(block), end - len(block)
    return chosen


def concatenate(blocks: Sequence[LineBlock]) -> LineBlock:
    """Return all the lines of *blocks* as one block, with the origin of the first."""
    if len(blocks) == 1:
        return blocks[0]
    counts = [len(block) for block in blocks]
    buffers = {id(block.data): block.data for block in blocks}
    data, starts = blocks[0].data, np.concatenate([block.starts for block in blocks])
    if len(buffers) > 1:
        sizes = np.array([len(one) for one in buffers.values()])
        bases = dict(zip(buffers, (sizes.cumsum() - sizes).tolist(), strict=True))
        starts += np.repeat([bases[id(block.data)] for block in blocks], counts)
        data = bytearray().join(buffers.values())
    times = np.concatenate([block.times for block in blocks])
    return LineBlock.within(
        blocks[0].origin, times, data, starts, np.concatenate([block.sizes for block in blocks])
    )
