"""Many samples as columns. Choosing some of them copies none."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from podlight.tracker.advice.sample import CODES, Sample

Column = NDArray[Any]
DTYPE = np.dtype([(name, f"<{code}") for name, code in zip(Sample._fields, CODES, strict=True)])


class Samples:
    """Oldest first."""

    def __init__(self, rows: Column, places: Column) -> None:
        self._rows = rows
        self._places = places

    def __len__(self) -> int:
        return len(self._places)

    def __getitem__(self, field: str) -> Column:
        column: Column = self._rows[field][self._places]
        return column

    @property
    def latest(self) -> Sample:
        return Sample(*self._rows[self._places[-1]].item())

    def where(self, wanted: Column) -> "Samples":
        return Samples(self._rows, self._places[wanted])

    def total(self, field: str) -> float:
        return float(self[field].sum(dtype=float))

    @staticmethod
    def join(parts: Sequence["Samples"]) -> "Samples":
        joined = Samples(parts[0]._rows, np.concatenate([part._places for part in parts]))
        return joined.where(np.argsort(joined["arrived_at"], kind="stable"))


def split_by_task(packed: bytes | bytearray) -> Iterator[Samples]:
    if len(rows := np.frombuffer(packed, DTYPE)):
        order = np.lexsort((rows["arrived_at"], rows["task"]))
        tasks = rows["task"][order]
        for places in np.split(order, np.flatnonzero(tasks[1:] != tasks[:-1]) + 1):
            yield Samples(rows, places)
