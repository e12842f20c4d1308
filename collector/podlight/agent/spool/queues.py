"""This module holds the batches that wait for one store, and chooses which is sent next."""

import bisect
import itertools
import math
import operator
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from podlight.agent.spool.batch import Header, destination_of

MERGE_COUNT = 64
_BLOCK = 4096
_order = operator.attrgetter("order")


class QueueId(NamedTuple):
    """This names one store of one install."""

    install: str
    store: str


FACTS = QueueId("", "facts")


class SourceKey(NamedTuple):
    """This says whose lines a `SourceQueue` holds."""

    namespace: str
    destination: str
    producer: str
    """One container, or empty for all the quiet ones with this namespace and destination."""

    def shared(self) -> "SourceKey":
        return SourceKey(self.namespace, self.destination, "")


class _Blocked(NamedTuple):
    retry_at: float
    failures: int


@dataclass(slots=True, eq=False)
class Batch:
    """This is what is kept in memory of a batch's file."""

    number: int
    order: tuple[int, ...]
    file_bytes: int
    text_bytes: int
    spooled_at: float
    merged: bool
    unsaved: tuple[Header, bytes] | None = None
    """Its content, for as long as the disk has no room for it."""
    in_flight: bool = False
    """A request for it is under way, or it waits for an acknowledgement."""

    @property
    def window(self) -> int:
        return self.order[0]

    @property
    def disk_bytes(self) -> int:
        return -(-self.file_bytes // _BLOCK) * _BLOCK


class SourceQueue:
    """It holds one busy container's batches, or those of a namespace's quiet containers."""

    def __init__(self, key: SourceKey) -> None:
        self.key = key
        self.batches: list[Batch] = []
        self.disk_bytes = 0

    def first_unsent(self) -> Batch | None:
        for batch in self.batches:
            if not batch.in_flight:
                return batch
        return None

    def find_mergeable(self, batch_bytes: int) -> list[Batch]:
        """Return the small batches at the end if they are worth merging, as in an outage."""
        found: list[Batch] = []
        size = 0
        for batch in reversed(self.batches):
            size += batch.text_bytes
            if batch.merged or batch.in_flight or batch.unsaved or size > batch_bytes // 2:
                break
            if batch.window != self.batches[-1].window:
                break
            found.append(batch)
        worth_it = len(found) >= (8 if size > batch_bytes // 4 else MERGE_COUNT)
        return found[::-1] if worth_it else []


class StoreQueue:
    """It holds all that waits for one store of one install, in a folder of its own."""

    def __init__(self, queue_id: QueueId, folder: Path) -> None:
        self.id = queue_id
        self.folder = folder
        self.sources: dict[SourceKey, SourceQueue] = {}
        self.disk_bytes = 0
        self.lowered_limit: int | None = None
        """The size of a batch, since the store refused one of the size that is set."""
        self._windows: Counter[tuple[str, int]] = Counter()
        """How many batches there are, by destination and window."""
        self._blocked: dict[str, _Blocked] = {}
        self._quiet_turn = True

    def path(self, number: int) -> str:
        return f"{self.folder}/{number}.batch"

    def insert(self, batch: Batch, header: Header) -> None:
        origin = header.counts[0].origin
        key = SourceKey(origin.namespace, destination_of(origin), header.producer)
        source = self.sources.get(key) or self.sources.setdefault(key, SourceQueue(key))
        bisect.insort(source.batches, batch, key=_order)
        source.disk_bytes += batch.disk_bytes
        self.disk_bytes += batch.disk_bytes
        self._windows[key.destination, batch.window] += 1

    def remove(self, source: SourceQueue, batch: Batch) -> None:
        source.batches.remove(batch)
        source.disk_bytes -= batch.disk_bytes
        self.disk_bytes -= batch.disk_bytes
        destination = source.key.destination
        self._windows[destination, batch.window] -= 1
        if not self._windows[destination, batch.window]:
            del self._windows[destination, batch.window]
            if all(other != destination for other, _ in self._windows):
                self.unblock(destination)
        if not source.batches:
            del self.sources[source.key]

    def block(self, destination: str, retry_at: Callable[[int], float]) -> None:
        """Set a refused destination aside. *retry_at* is given how often it failed before."""
        failures = self._blocked.get(destination, _Blocked(0, 0)).failures
        self._blocked[destination] = _Blocked(retry_at(failures), failures + 1)

    def unblock(self, destination: str) -> None:
        self._blocked.pop(destination, None)

    def next_retry_at(self, now: float) -> float:
        """Return when the next blocked destination is due to be tried again."""
        return min((at for at, _ in self._blocked.values() if at > now), default=math.inf)

    def unblocked_bytes(self) -> int:
        sources = self.sources.values() if self._blocked else ()
        blocked = (one.disk_bytes for one in sources if one.key.destination in self._blocked)
        return self.disk_bytes - sum(blocked)

    def oldest(self) -> float | None:
        """Return when the longest-waiting batch was spooled. Any thread may ask."""
        firsts = [batch for source in list(self.sources.values()) for batch in source.batches[:1]]
        return min((batch.spooled_at for batch in firsts), default=None)

    def choose(
        self, now: float, unread_window: float, released: int
    ) -> tuple[SourceQueue, Batch] | None:
        """Return the batch to send next, among those first numbered below *released*.

        None goes more than one window ahead of the oldest line that is unsent or unread, which
        keeps a stream within 30 minutes. A blocked destination does not count for that. Quiet
        containers get every other turn, and busy ones take turns among themselves.
        """
        windows = (window for place, window in self._windows if place not in self._blocked)
        last_window = min([unread_window, *windows]) + 1
        keys = [key for key in self.sources if not key.producer] if self._quiet_turn else []
        for key in itertools.chain(keys, self.sources):
            batch = self.sources[key].first_unsent()
            if not batch or batch.window > last_window or batch.order[1] >= released:
                continue
            if (blocked := self._blocked.get(key.destination)) and now < blocked.retry_at:
                continue
            # A container's earlier lines may still be among its namespace's quiet ones.
            quiet = self.sources.get(key.shared())
            if not quiet or batch.order <= (quiet.first_unsent() or batch).order:
                self._quiet_turn = bool(key.producer)
                source = self.sources[key] = self.sources.pop(key)
                return source, batch
        return None
