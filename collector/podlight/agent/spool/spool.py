"""This module keeps the batches as files, and knows whose lines still wait in them."""

import errno
import logging
import os
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

import msgspec

from podlight.agent.spool.batch import EncodedBatch, Header, encode_header, read_batch, read_header
from podlight.agent.spool.checkpoint import LoadedCheckpoint, flush
from podlight.agent.spool.queues import FACTS, Batch, QueueId, SourceQueue, StoreQueue
from podlight.agent.spool.sealed import Damaged
from podlight.model.origin import Origin

log = logging.getLogger(__name__)

_TRANSIENT = (errno.EMFILE, errno.ENFILE, errno.ENOMEM)
"""These failures to read a file say nothing about the file."""
_FRESH_BYTES = 1 << 20


class Spool:
    """It keeps each batch as `<store>.<install>/<number>.batch`. One thread uses it.

    *on_drained* is called with each origin of which no line waits any more.
    """

    def __init__(self, folder: Path, limit: int, on_drained: Callable[[Origin], None]) -> None:
        self._on_drained = on_drained
        self._folder = folder
        self.limit = limit
        self.queues: dict[QueueId, StoreQueue] = {}
        self.numbered = 0
        self.released = 0
        """Batches numbered below this are covered by the checkpoint, and so may be sent."""
        self.waiting: Counter[Origin] = Counter()
        """The bytes of text that wait, plus one for each line, by origin and over all queues."""
        self._unsynced: list[str] = []
        self._unsaved: list[tuple[StoreQueue, Batch]] = []
        self._fresh: dict[Batch, tuple[Header, bytes]] = {}
        """The newest batches, which a prompt store takes without their being read back."""
        self._fresh_bytes = 0

    def load(self, checkpoint: LoadedCheckpoint, on_damage: Callable[[QueueId], None]) -> None:
        """Find the batches that an earlier agent left."""
        self._folder.mkdir(exist_ok=True)
        self.numbered = checkpoint.batches
        for folder in self._folder.iterdir():
            store, dot, install = folder.name.partition(".")
            if not dot or not folder.is_dir():
                continue
            queue = self.open_queue(QueueId(install, store))
            names = (name.removesuffix(".batch") for name in os.listdir(folder))
            obsolete: set[int] = set()
            for number in sorted(map(int, filter(str.isdecimal, names)), reverse=True):
                self.numbered = max(self.numbered, number + 1)
                path = Path(queue.path(number))
                try:
                    header = read_header(str(path))
                except Damaged:
                    if number < checkpoint.batches or not checkpoint.exact:
                        on_damage(queue.id)
                    path.unlink()
                    continue
                if number in obsolete or (
                    checkpoint.exact and header.order[1] >= checkpoint.batches
                ):
                    path.unlink()
                else:
                    self._index(queue, number, header, path.stat().st_size)
                obsolete.update(header.replaces)
            (folder / "unfinished").unlink(missing_ok=True)
        self.release()

    def open_queue(self, queue_id: QueueId) -> StoreQueue:
        if queue_id not in self.queues:
            self.queues[queue_id] = StoreQueue(
                queue_id, self._folder / f"{queue_id.store}.{queue_id.install}"
            )
        return self.queues[queue_id]

    def delete_queue(self, queue: StoreQueue) -> None:
        """Forget an empty queue, and delete its folder."""
        del self.queues[queue.id]
        with suppress(OSError):
            queue.folder.rmdir()

    def release(self) -> None:
        """Let all batches so far be sent."""
        self.released = self.numbered

    def take_unsynced(self) -> list[str]:
        """Return the files that were written since the last call."""
        paths, self._unsynced = self._unsynced, []
        return paths

    def disk_bytes(self) -> int:
        return sum(queue.disk_bytes for queue in self.queues.values())

    def add(self, queue: StoreQueue, header: Header, body: bytes) -> None:
        """Append a batch. If the disk is full it stays in memory, from where it can be sent."""
        number = self._take_number()
        try:
            batch = self._index(queue, number, header, self._write(queue, number, header, body))
        except OSError as error:
            if not self._unsaved:
                log.warning("cannot write to the spool, so reading slows down: %s", error)
            batch = self._index(queue, number, header, len(body))
            batch.unsaved = header, body
            self._unsaved.append((queue, batch))
        self._fresh[batch] = header, body
        self._fresh_bytes += batch.disk_bytes
        while self._fresh_bytes > _FRESH_BYTES:
            self._take_fresh(next(iter(self._fresh)))

    def save_unsaved(self) -> int:
        """Try again to write what is only in memory. Returns how many bytes still are."""
        self._unsaved = [(queue, batch) for queue, batch in self._unsaved if batch.unsaved]
        for queue, batch in self._unsaved:
            try:
                if batch.unsaved:
                    self._write(queue, batch.number, *batch.unsaved)
                    batch.unsaved = None
            except OSError:
                break
        return sum(batch.disk_bytes for _, batch in self._unsaved if batch.unsaved)

    def read_header(self, queue: StoreQueue, batch: Batch) -> Header | None:
        """Return None if it is damaged. An `OSError` means that a later call may succeed."""
        with _ignoring_damage():
            return batch.unsaved[0] if batch.unsaved else read_header(queue.path(batch.number))
        return None

    def read(self, queue: StoreQueue, batch: Batch) -> tuple[Header | None, bytes | None]:
        """Return the header and the body, with None for what is damaged."""
        with _ignoring_damage():
            return self._take_fresh(batch) or batch.unsaved or read_batch(queue.path(batch.number))
        return None, None

    def remove(
        self, queue: StoreQueue, source: SourceQueue, batch: Batch, header: Header | None
    ) -> None:
        """Delete a batch. Without its *header*, which was damaged, the others are counted anew."""
        waiting = self.waiting if header else self._recount(batch)
        queue.remove(source, batch)
        batch.unsaved = None
        self._take_fresh(batch)
        _unlink(queue.path(batch.number))
        counts = header.counts if header else []
        for origin, lines, size in counts:
            waiting[origin] -= size + lines
        origins = [count.origin for count in counts] or list(self.waiting)
        self.waiting = waiting
        for origin in origins:
            if waiting[origin] <= 0:
                del waiting[origin]
                self._on_drained(origin)

    def replace(
        self,
        queue: StoreQueue,
        source: SourceQueue,
        old: Sequence[tuple[Batch, Header]],
        new: Sequence[EncodedBatch],
        encoding_key: str,
    ) -> None:
        """Put *new* in the place of *old*. After a crash or an `OSError`, no line is missing."""
        first = old[0][1]
        written = []
        try:
            for part, packed in enumerate(new):
                header = msgspec.structs.replace(
                    first,
                    order=(*first.order, part) if len(new) > 1 else first.order,
                    counts=packed.counts,
                    store=queue.id.store,
                    encoding_key=encoding_key,
                    replaces=tuple(batch.number for batch, _ in old) * (part == len(new) - 1),
                )
                number = self._take_number()
                written.append((number, header, self._write(queue, number, header, packed.body)))
                flush(queue.path(number))
        except OSError:
            for number, _, _ in written:
                _unlink(queue.path(number))
            raise
        for number, header, size in written:
            self._index(queue, number, header, size).merged = True
        for batch, header in old:
            self.remove(queue, source, batch, header)

    def move(
        self,
        queue: StoreQueue,
        source: SourceQueue,
        batch: Batch,
        header: Header,
        to: list[StoreQueue],
    ) -> None:
        """Hand a batch to other queues. Each encodes it anew when its turn comes."""
        for other in to:
            other.folder.mkdir(exist_ok=True)
            with suppress(FileExistsError):
                os.link(queue.path(batch.number), other.path(batch.number))
                self._index(other, batch.number, header, batch.file_bytes)
        self.remove(queue, source, batch, header)

    def choose_to_drop(
        self, abandoned: Callable[[QueueId], bool]
    ) -> tuple[StoreQueue, SourceQueue, Batch] | None:
        """When over the limit, return the largest producer's oldest batch. Facts go last."""
        if self.disk_bytes() <= self.limit:
            return None
        candidates = [
            (queue, source, batch)
            for queue in self.queues.values()
            for source in queue.sources.values()
            if (batch := source.first_unsent())
        ]

        def rank(candidate: tuple[StoreQueue, SourceQueue, Batch]) -> tuple[bool, bool, bool, int]:
            queue, source, _ = candidate
            large = bool(source.key.producer) and source.disk_bytes > self.quiet_bytes
            return queue.id != FACTS, abandoned(queue.id), large, source.disk_bytes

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

    def _write(self, queue: StoreQueue, number: int, header: Header, body: bytes) -> int:
        path = queue.path(number)
        front = encode_header(header, body)
        if not queue.sources:
            os.makedirs(queue.folder, exist_ok=True)
        # Any other file cut short by a crash lies beyond the checkpoint, and so is discarded.
        target = f"{queue.folder}/unfinished" if header.order[1] != number else path
        try:
            with open(target, "wb") as file:
                file.writelines([front, body])
            if target != path:
                os.rename(target, path)
        except OSError:
            _unlink(target)
            raise
        self._unsynced.append(path)
        return len(front) + len(body)

    def _index(self, queue: StoreQueue, number: int, header: Header, size: int) -> Batch:
        text = _count(header, self.waiting)
        batch = Batch(number, header.order, size, text, header.spooled_at, bool(header.replaces))
        queue.insert(batch, header)
        return batch

    def _recount(self, without: Batch) -> Counter[Origin]:
        waiting: Counter[Origin] = Counter()
        for queue in self.queues.values():
            for batch in [batch for source in queue.sources.values() for batch in source.batches]:
                if batch is not without and (header := self.read_header(queue, batch)):
                    _count(header, waiting)
        return waiting


def _count(header: Header, waiting: Counter[Origin]) -> int:
    """Add a batch's lines to *waiting*, and return the bytes of their text."""
    for origin, lines, size in header.counts:
        waiting[origin] += size + lines
    return sum(count.size for count in header.counts)


@contextmanager
def _ignoring_damage() -> Iterator[None]:
    try:
        yield
    except (Damaged, OSError) as error:
        if isinstance(error, OSError) and error.errno in _TRANSIENT:
            raise


def _unlink(path: str) -> None:
    with suppress(FileNotFoundError, NotADirectoryError):
        os.unlink(path)
