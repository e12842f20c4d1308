"""The batches that wait for one store of one install, and the order in which they leave."""

import bisect
import itertools
import operator
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from podlight.agent.spool.batch import Header

MERGE_COUNT = 64
_BLOCK = 4096
_order = operator.attrgetter("order")


class QueueId(NamedTuple):
    install: str
    store: str


FACTS = QueueId("", "facts")


@dataclass(slots=True, eq=False)
class Batch:
    """What is kept in memory of a batch's file."""

    number: int
    order: tuple[int, ...]
    file_bytes: int
    text_bytes: int
    spooled_at: float
    merged: bool
    unsaved: tuple[Header, bytes] | None = None
    """Its content, for as long as the disk has no room for it."""
    sent: bool = False
    """A request for it is under way, or it waits for an acknowledgement."""

    @property
    def window(self) -> int:
        return self.order[0]

    @property
    def disk_bytes(self) -> int:
        return -(-self.file_bytes // _BLOCK) * _BLOCK


class SourceQueue:
    """One busy container's batches, or those that gather a namespace's quiet containers."""

    def __init__(self, namespace: str, producer: str) -> None:
        self.namespace = namespace
        self.producer = producer
        self.batches: list[Batch] = []
        self.disk_bytes = 0

    def first_unsent(self) -> Batch | None:
        for batch in self.batches:
            if not batch.sent:
                return batch
        return None

    def find_mergeable(self, batch_bytes: int) -> list[Batch]:
        """Small batches at the end that are worth making one, as they pile up during an outage."""
        found: list[Batch] = []
        size = 0
        for batch in reversed(self.batches):
            size += batch.text_bytes
            if batch.merged or batch.sent or batch.unsaved or size > batch_bytes // 2:
                break
            if batch.window != self.batches[-1].window:
                break
            found.append(batch)
        worth_it = len(found) >= (8 if size > batch_bytes // 4 else MERGE_COUNT)
        return found[::-1] if worth_it else []


class StoreQueue:
    def __init__(self, lane_id: QueueId, folder: Path) -> None:
        self.id = lane_id
        self.folder = folder
        self.queues: dict[tuple[str, str], SourceQueue] = {}
        self.disk_bytes = 0
        self.lowered_limit: int | None = None
        """The size of a batch, since the store refused one of the size that is set."""
        self._windows: Counter[int] = Counter()
        self._quiet_turn = True

    def path(self, number: int) -> str:
        return f"{self.folder}/{number}.batch"

    def insert(self, batch: Batch, header: Header) -> None:
        key = (header.shares[0].origin.namespace, header.producer)
        queue = self.queues.get(key) or self.queues.setdefault(key, SourceQueue(*key))
        bisect.insort(queue.batches, batch, key=_order)
        queue.disk_bytes += batch.disk_bytes
        self.disk_bytes += batch.disk_bytes
        self._windows[batch.window] += 1

    def remove(self, queue: SourceQueue, batch: Batch) -> None:
        queue.batches.remove(batch)
        queue.disk_bytes -= batch.disk_bytes
        self.disk_bytes -= batch.disk_bytes
        self._windows[batch.window] -= 1
        if not self._windows[batch.window]:
            del self._windows[batch.window]
        if not queue.batches:
            del self.queues[queue.namespace, queue.producer]

    def oldest(self) -> float | None:
        """When the longest-waiting batch was spooled. Any thread may ask."""
        firsts = [batch for queue in list(self.queues.values()) for batch in queue.batches[:1]]
        return min((batch.spooled_at for batch in firsts), default=None)

    def choose(self, unread_window: float, released: int) -> tuple[SourceQueue, Batch] | None:
        """The batch to send next, among those first numbered below *released*.

        None goes more than one window ahead of the oldest line that is unsent or unread, which
        keeps a stream within 30 minutes. Within that, quiet containers get every other turn, and
        busy ones take turns among themselves.
        """
        last_window = min([unread_window, *self._windows]) + 1
        keys = [key for key in self.queues if not key[1]] if self._quiet_turn else []
        for key in itertools.chain(keys, self.queues):
            batch = self.queues[key].first_unsent()
            if not batch or batch.window > last_window or batch.order[1] >= released:
                continue
            # A container's earlier lines may still be among its namespace's quiet ones.
            quiet = self.queues.get((key[0], ""))
            if not quiet or batch.order <= (quiet.first_unsent() or batch).order:
                self._quiet_turn = bool(key[1])
                queue = self.queues[key] = self.queues.pop(key)
                return queue, batch
        return None
