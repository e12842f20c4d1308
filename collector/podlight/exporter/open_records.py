"""The attempts and pods that have not ended, held in memory up to a limit.

The ledger has them all. Beyond the limit, those that were heard of longest ago are left to it
alone, until they are heard of again or there is room.
"""

from collections.abc import Iterable, Iterator, Mapping
from itertools import islice
from typing import Generic, TypeVar

import sqlalchemy as sa

from podlight.ledger import queries
from podlight.ledger.records import Change, load_pods, load_summaries
from podlight.model.metrics import Sample
from podlight.model.metrics.exporter import HELD, HELD_LIMIT, NOT_HELD
from podlight.model.record import PodRecord
from podlight.model.summary import Summary

Key = TypeVar("Key")
Value = TypeVar("Value")


class _Held(Generic[Key, Value]):
    def __init__(self, limit: int) -> None:
        self.by_key: dict[Key, Value] = {}
        """The one heard of longest ago is first."""
        self.left_out = 0
        """How many only the ledger has. Between two refills it is an estimate."""
        self._limit = limit

    def update(self, changed: Mapping[Key, Value | None]) -> None:
        """None stands for one that has ended."""
        # Readers in other threads see the old or the new, and never one half moved.
        by_key = self.by_key.copy()
        for key, value in changed.items():
            by_key.pop(key, None)
            if value is not None:
                by_key[key] = value
        for key in list(islice(by_key, max(len(by_key) - self._limit, 0))):
            del by_key[key]
            self.left_out += 1
        self.by_key = by_key

    def pick_missing(self, keys: list[Key]) -> list[Key]:
        """As many of *keys* as there is room for."""
        return [key for key in keys if key not in self.by_key][: self._limit - len(self.by_key)]

    def refill(self, found: Mapping[Key, Value], total: int) -> None:
        self.by_key = {**found, **self.by_key}
        self.left_out = total - len(self.by_key)


class OpenRecords:
    """Any thread may read it. Only one that holds the ledger's transaction may change it."""

    def __init__(self, limit: int) -> None:
        self.attempts = _Held[bytes, Summary](limit)
        self.pods = _Held[str, PodRecord](limit)
        self._limit = limit

    @property
    def whole(self) -> bool:
        return not (self.attempts.left_out or self.pods.left_out)

    def note(self, changes: Iterable[Change], pods: Mapping[str, PodRecord]) -> None:
        """Take in what has just been committed."""
        self.attempts.update(
            {one.key: one.summary if one.summary.ended_at is None else None for one in changes}
        )
        self.pods.update(
            {key: pod if pod.state and pod.ended_at is None else None for key, pod in pods.items()}
        )

    def refill(self, connection: sa.Connection) -> None:
        """Fill what room there is from the ledger."""
        attempts, total = queries.list_open_attempts(connection, self._limit)
        found = load_summaries(connection, self.attempts.pick_missing(attempts))
        self.attempts.refill(found, total)
        pods, total = queries.list_open_pods(connection, self._limit)
        self.pods.refill(load_pods(connection, self.pods.pick_missing(pods)), total)

    def samples(self) -> Iterator[Sample]:
        yield HELD_LIMIT, (), self._limit
        for kind, held in (("attempts", self.attempts), ("pods", self.pods)):
            yield HELD, (kind,), len(held.by_key)
            yield NOT_HELD, (kind,), held.left_out
