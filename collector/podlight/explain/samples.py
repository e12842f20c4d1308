"""Samples of attempts, packed so that a million of them load as one array."""

import math
import struct
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

SampleColumn = NDArray[Any]


class AttemptSample(NamedTuple):
    """What advice needs to know of an attempt. Sizes are those of the container that did the work.

    It is stored by position, so a change needs a migration.
    """

    task: int
    queue: int
    arrived_at: float
    """When its first pod was asked for."""
    operator: bool = False
    """The work was done in a KubernetesPodOperator's pod."""
    alone: bool = False
    """It had one executor's pod, and no other."""
    succeeded: bool = False
    oom: bool = False
    throttled: bool = False
    start_seconds: float = 0
    run_seconds: float = 0
    held_seconds: float = 0
    cores: float = math.nan
    """Its mean since its container started. This and the next are NaN if not measured."""
    peak_gib: float = math.nan
    request_cores: float = 0
    request_gib: float = 0
    limit_cores: float = 0
    limit_gib: float = 0
    gpus: float = 0
    core_rate: float = 0
    gib_rate: float = 0
    cost: float = 0
    launcher_seconds: float = 0
    """For how long a launcher's pod did nothing but wait for the operator's."""
    launcher_saving: float = 0


CODES = "qqd?????" + "f" * 15
pack_sample = struct.Struct(f"<{CODES}").pack
DTYPE = np.dtype(list(zip(AttemptSample._fields, (f"<{code}" for code in CODES), strict=True)))


class Samples:
    """Many samples as columns, oldest first. Choosing some of them copies none."""

    def __init__(self, rows: SampleColumn, indexes: SampleColumn) -> None:
        self._rows = rows
        self._indexes = indexes

    def __len__(self) -> int:
        return len(self._indexes)

    def __getitem__(self, field: str) -> SampleColumn:
        column: SampleColumn = self._rows[field][self._indexes]
        return column

    @property
    def latest(self) -> AttemptSample:
        return AttemptSample(*self._rows[self._indexes[-1]].item())

    def where(self, wanted: SampleColumn) -> "Samples":
        return Samples(self._rows, self._indexes[wanted])

    def total(self, field: str) -> float:
        return float(self[field].sum(dtype=float))

    @staticmethod
    def join(parts: Sequence["Samples"]) -> "Samples":
        joined = Samples(parts[0]._rows, np.concatenate([part._indexes for part in parts]))
        return joined.where(np.argsort(joined["arrived_at"], kind="stable"))


def split_by_task(packed: bytes | bytearray) -> Iterator[Samples]:
    if len(rows := np.frombuffer(packed, DTYPE)):
        order = np.lexsort((rows["arrived_at"], rows["task"]))
        tasks = rows["task"][order]
        for indexes in np.split(order, np.flatnonzero(tasks[1:] != tasks[:-1]) + 1):
            yield Samples(rows, indexes)
