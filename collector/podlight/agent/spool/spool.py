"""Keeps the lanes' batches as files, and knows whose lines still wait in them."""

import logging
import os
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path

import msgspec

from podlight.agent.spool.batch import Header, Packed, encode_header, read_batch, read_header
from podlight.agent.spool.checkpoint import Loaded, flush
from podlight.agent.spool.queues import FACTS, Batch, QueueId, SourceQueue, StoreQueue
from podlight.agent.spool.sealed import Damaged
from podlight.model.origin import Origin

log = logging.getLogger(__name__)

_DAMAGE = (Damaged, OSError)
_FRESH_BYTES = 4 << 20


class Spool:
    """One thread uses it. A file is `<store>.<install>/<number>.batch`."""

    def __init__(self, folder: Path, limit: int) -> None:
        self._folder = folder
        self.limit = limit
        self.lanes: dict[QueueId, StoreQueue] = {}
        self.numbered = 0
        self.released = 0
        """Batches numbered below this are covered by the checkpoint, and so may be sent."""
        self.waiting: Counter[Origin] = Counter()
        """The bytes of text that wait, plus one for each line, by origin and over all lanes."""
        self.emptied: set[Origin] = set()
        """Origins of which nothing waits any more. Whoever takes note of that clears it."""
        self.unsynced: list[str] = []
        self._unsaved: list[tuple[StoreQueue, Batch]] = []
        self._fresh: dict[Batch, tuple[Header, bytes]] = {}
        """The newest batches, which a prompt store takes without their being read back."""
        self._fresh_bytes = 0

    def load(self, checkpoint: Loaded, on_damage: Callable[[QueueId], None]) -> None:
        """Find the batches that an earlier run left."""
        self._folder.mkdir(exist_ok=True)
        self.numbered = checkpoint.batches
        for folder in self._folder.iterdir():
            store, dot, install = folder.name.partition(".")
            if not dot or not folder.is_dir():
                continue
            lane = self.lane(QueueId(install, store))
            names = (name.removesuffix(".batch") for name in os.listdir(folder))
            obsolete: set[int] = set()
            for number in sorted(map(int, filter(str.isdecimal, names)), reverse=True):
                self.numbered = max(self.numbered, number + 1)
                path = Path(lane.path(number))
                try:
                    header = read_header(str(path))
                except Damaged:
                    if number < checkpoint.batches or not checkpoint.exact:
                        on_damage(lane.id)
                    path.unlink()
                    continue
                if number in obsolete or (
                    checkpoint.exact and header.order[1] >= checkpoint.batches
                ):
                    path.unlink()
                else:
                    self._index(lane, number, header, path.stat().st_size)
                obsolete.update(header.replaces)
            (folder / "unfinished").unlink(missing_ok=True)
        self.released = self.numbered

    def lane(self, lane_id: QueueId) -> StoreQueue:
        if lane_id not in self.lanes:
            self.lanes[lane_id] = StoreQueue(
                lane_id, self._folder / f"{lane_id.store}.{lane_id.install}"
            )
        return self.lanes[lane_id]

    def disk_bytes(self) -> int:
        return sum(lane.disk_bytes for lane in self.lanes.values())

    def add(self, lane: StoreQueue, header: Header, body: bytes) -> None:
        """Append a batch. If the disk is full it stays in memory, from where it can be sent."""
        number = self._take_number()
        try:
            batch = self._index(lane, number, header, self._write(lane, number, header, body))
        except OSError as error:
            if not self._unsaved:
                log.warning("cannot write to the spool, so reading slows down: %s", error)
            batch = self._index(lane, number, header, len(body))
            batch.unsaved = header, body
            self._unsaved.append((lane, batch))
        self._fresh[batch] = header, body
        self._fresh_bytes += batch.disk_bytes
        while self._fresh_bytes > _FRESH_BYTES:
            self._take_fresh(next(iter(self._fresh)))

    def save_unsaved(self) -> int:
        """Try again to write what is only in memory. Returns how many bytes still are."""
        self._unsaved = [(lane, batch) for lane, batch in self._unsaved if batch.unsaved]
        for lane, batch in self._unsaved:
            try:
                if batch.unsaved:
                    self._write(lane, batch.number, *batch.unsaved)
                    batch.unsaved = None
            except OSError:
                break
        return sum(batch.disk_bytes for _, batch in self._unsaved if batch.unsaved)

    def read_header(self, lane: StoreQueue, batch: Batch) -> Header | None:
        """None if it is damaged."""
        try:
            return batch.unsaved[0] if batch.unsaved else read_header(lane.path(batch.number))
        except _DAMAGE:
            return None

    def read(self, lane: StoreQueue, batch: Batch) -> tuple[Header | None, bytes | None]:
        """The header and the body, with None for what is damaged."""
        try:
            return self._take_fresh(batch) or batch.unsaved or read_batch(lane.path(batch.number))
        except _DAMAGE:
            return None, None

    def remove(
        self, lane: StoreQueue, queue: SourceQueue, batch: Batch, header: Header | None
    ) -> None:
        """Without its *header*, which was damaged, the other batches are counted afresh."""
        lane.remove(queue, batch)
        batch.unsaved = None
        self._take_fresh(batch)
        _unlink(lane.path(batch.number))
        if not header:
            return self._recount()
        for share in header.shares:
            self.waiting[share.origin] -= share.size + share.lines
            if self.waiting[share.origin] <= 0:
                del self.waiting[share.origin]
                self.emptied.add(share.origin)
        return None

    def replace(
        self,
        lane: StoreQueue,
        queue: SourceQueue,
        old: Sequence[tuple[Batch, Header]],
        new: Sequence[Packed],
        recipe: str,
    ) -> None:
        """Put *new* in the place of *old*. After a crash or an `OSError`, no line is missing."""
        first = old[0][1]
        written = []
        try:
            for part, packed in enumerate(new):
                header = msgspec.structs.replace(
                    first,
                    order=(*first.order, part) if len(new) > 1 else first.order,
                    shares=packed.shares,
                    store=lane.id.store,
                    recipe=recipe,
                    replaces=tuple(batch.number for batch, _ in old) * (part == len(new) - 1),
                )
                number = self._take_number()
                written.append((number, header, self._write(lane, number, header, packed.body)))
                flush(lane.path(number))
        except OSError:
            for number, _, _ in written:
                _unlink(lane.path(number))
            raise
        for number, header, size in written:
            self._index(lane, number, header, size).merged = True
        for batch, header in old:
            self.remove(lane, queue, batch, header)

    def move(
        self,
        lane: StoreQueue,
        queue: SourceQueue,
        batch: Batch,
        header: Header,
        to: list[StoreQueue],
    ) -> None:
        """Hand a batch to other lanes. Each encodes it anew when its turn comes."""
        for other in to:
            other.folder.mkdir(exist_ok=True)
            with suppress(FileExistsError):
                os.link(lane.path(batch.number), other.path(batch.number))
                self._index(other, batch.number, header, batch.file_bytes)
        self.remove(lane, queue, batch, header)

    def choose_victim(
        self, abandoned: Callable[[QueueId], bool]
    ) -> tuple[StoreQueue, SourceQueue, Batch] | None:
        """What to drop when over the limit: the largest producer's oldest lines, and facts last."""
        if self.disk_bytes() <= self.limit:
            return None
        candidates = [
            (lane, queue, batch)
            for lane in self.lanes.values()
            for queue in lane.queues.values()
            if (batch := queue.first_unsent())
        ]

        def rank(candidate: tuple[StoreQueue, SourceQueue, Batch]) -> tuple[bool, bool, bool, int]:
            lane, queue, _ = candidate
            large = bool(queue.producer) and queue.disk_bytes > self.quiet_bytes
            return lane.id != FACTS, abandoned(lane.id), large, queue.disk_bytes

        return max(candidates, key=rank, default=None)

    @property
    def quiet_bytes(self) -> int:
        """A container with more than this waiting gets batches of its own."""
        return self.limit // 256

    def _take_fresh(self, batch: Batch) -> tuple[Header, bytes] | None:
        if content := self._fresh.pop(batch, None):
            self._fresh_bytes -= batch.disk_bytes
        return content

    def _take_number(self) -> int:
        self.numbered += 1
        return self.numbered - 1

    def _write(self, lane: StoreQueue, number: int, header: Header, body: bytes) -> int:
        path = lane.path(number)
        content = encode_header(header, body) + body
        if not lane.queues:
            os.makedirs(lane.folder, exist_ok=True)
        # Any other file cut short by a crash lies beyond the checkpoint, and so is discarded.
        target = f"{lane.folder}/unfinished" if header.order[1] != number else path
        try:
            with open(target, "wb") as file:
                file.write(content)
            if target != path:
                os.rename(target, path)
        except OSError:
            _unlink(target)
            raise
        self.unsynced.append(path)
        return len(content)

    def _index(self, lane: StoreQueue, number: int, header: Header, size: int) -> Batch:
        text = self._count(header)
        batch = Batch(number, header.order, size, text, header.spooled_at, bool(header.replaces))
        lane.insert(batch, header)
        return batch

    def _count(self, header: Header) -> int:
        for share in header.shares:
            self.waiting[share.origin] += share.size + share.lines
        return sum(share.size for share in header.shares)

    def _recount(self) -> None:
        before = set(self.waiting)
        self.waiting.clear()
        for lane in self.lanes.values():
            for batch in [batch for queue in lane.queues.values() for batch in queue.batches]:
                if header := self.read_header(lane, batch):
                    self._count(header)
        self.emptied |= before - set(self.waiting)


def _unlink(path: str) -> None:
    with suppress(FileNotFoundError, NotADirectoryError):
        os.unlink(path)
