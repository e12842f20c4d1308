"""Lines on their way to a store."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from podlight.model.lines import split_line
from podlight.model.origin import Origin
from podlight.stores.copying import BLOCK, Offsets, append

Times = NDArray[np.int64]
"""Unix nanoseconds."""


class LineBlock:
    """Lines in a row from one origin. Times rise strictly; texts are valid UTF-8.

    The texts stay in the buffer that they were read into, which ends with `BLOCK` spare bytes.
    Other runs may share it, so it is only ever appended to.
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
        run = cls.__new__(cls)
        run._point(origin, times, data, starts, sizes)
        return run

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
        """The same lines, with each longer one split into marked parts, a nanosecond apart."""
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


def pool(runs: Sequence[LineBlock]) -> LineBlock:
    """All the lines of *runs* as one run, with the origin of the first."""
    if len(runs) == 1:
        return runs[0]
    buffers = {id(run.data): run.data for run in runs}
    data, starts = runs[0].data, np.concatenate([run.starts for run in runs])
    if len(buffers) > 1:
        sizes = np.array([len(one) for one in buffers.values()])
        bases = dict(zip(buffers, (sizes.cumsum() - sizes).tolist(), strict=True))
        starts += np.repeat([bases[id(run.data)] for run in runs], [len(run) for run in runs])
        data = bytearray().join(buffers.values())
    times = np.concatenate([run.times for run in runs])
    return LineBlock.within(
        runs[0].origin, times, data, starts, np.concatenate([r.sizes for r in runs])
    )
