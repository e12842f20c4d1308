"""Holds what a scrape and the thresholds read: the counters, and what has not ended.

Ingest replaces the snapshot after each commit and never changes one, so readers take no lock and
never wait for the ledger.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from itertools import islice
from typing import Generic, NamedTuple, TypeVar

import sqlalchemy as sa

from podlight.ledger import queries
from podlight.ledger.counters import Counters, load_counters
from podlight.ledger.ownership import Ownership
from podlight.ledger.records import load_pods, load_summaries
from podlight.model.record import PodRecord
from podlight.model.summary import Summary

Key = TypeVar("Key")
Value = TypeVar("Value")


@dataclass(frozen=True)
class OpenRecords(Generic[Key, Value]):
    """Up to `limit` attempts or pods that have not ended. The least recently updated is first."""

    limit: int
    by_key: dict[Key, Value]
    left_out: int = 0
    """How many only the ledger has. Between two refills it is an estimate."""

    def update(self, changed: Mapping[Key, Value | None]) -> "OpenRecords[Key, Value]":
        """Return a copy with these changes. None stands for one that has ended."""
        by_key = self.by_key.copy()
        for key, value in changed.items():
            by_key.pop(key, None)
            if value is not None:
                by_key[key] = value
        surplus = max(len(by_key) - self.limit, 0)
        for key in list(islice(by_key, surplus)):
            del by_key[key]
        return OpenRecords(self.limit, by_key, self.left_out + surplus)

    def pick_missing(self, keys: list[Key]) -> list[Key]:
        """Return as many of *keys* as there is room for."""
        return [key for key in keys if key not in self.by_key][: self.limit - len(self.by_key)]

    def extend(self, found: Mapping[Key, Value], total: int) -> "OpenRecords[Key, Value]":
        by_key = {**found, **self.by_key}
        return OpenRecords(self.limit, by_key, total - len(by_key))


class Snapshot(NamedTuple):
    """The exporter's memory of the ledger, as one commit left it."""

    counters: Counters
    attempts: OpenRecords[bytes, Summary]
    pods: OpenRecords[str, PodRecord]
    owned: Ownership
    """The installs that it covers."""

    def list_attempts(self) -> list[Summary]:
        """Return the open attempts, but none that only an unconfirmed pod speaks of."""
        return [one for one in self.attempts.by_key.values() if not one.unconfirmed]

    def refill(self, connection: sa.Connection) -> "Snapshot":
        """Return a copy whose free room is filled from the ledger."""
        keys, total = queries.list_open_attempts(connection, self.attempts.limit, self.owned)
        found = load_summaries(connection, self.attempts.pick_missing(keys))
        attempts = self.attempts.extend(found, total)
        names, total = queries.list_open_pods(connection, self.pods.limit, self.owned)
        pods = self.pods.extend(load_pods(connection, self.pods.pick_missing(names)), total)
        return self._replace(attempts=attempts, pods=pods)

    def switch(self, connection: sa.Connection, owned: Ownership, now: float) -> "Snapshot":
        """Return the snapshot of a replica's new installs. Those that stay are not loaded again."""
        kept = {install for install in owned.terms or () if owned.has_kept(install, self.owned)}
        known = {key: one for key, one in self.counters.groups.items() if key[0] in kept}
        attempts = {key: one for key, one in self.attempts.by_key.items() if one.install in kept}
        pods = {key: one for key, one in self.pods.by_key.items() if one.install in kept}
        counters = load_counters(connection, self.counters.settings, now, owned, known)
        limit = self.attempts.limit
        rest = Snapshot(counters, OpenRecords(limit, attempts), OpenRecords(limit, pods), owned)
        return rest.refill(connection)
