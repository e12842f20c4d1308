"""This module sends one queue's batches to its store. Only the request runs on another thread."""

import logging
import math
import random
from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from concurrent.futures import Executor, Future
from contextlib import suppress
from typing import NamedTuple

import msgspec

from podlight.agent.ship.losses import Losses
from podlight.agent.spool.batch import Header, container_of, destination_of, pack, unpack
from podlight.agent.spool.queues import Batch, SourceQueue, StoreQueue
from podlight.agent.spool.spool import Spool
from podlight.model.metrics import agent as metrics
from podlight.model.origin import Origin
from podlight.net.exposition import MemoryCounters
from podlight.stores.block import LineBlock, slice_lines
from podlight.stores.registry import find_codec_class
from podlight.stores.writing import Codec, Retry, SendProgress, SendResult, StoreWriter, interpret

log = logging.getLogger(__name__)

LONGEST_PAUSE = 10
ACK_POLL_SECONDS = 1
ACK_TIMEOUT_SECONDS = 300
_MAX_UNACKNOWLEDGED = 1000
_PROMPT_SECONDS = 0.02
_WARNING_SECONDS = 60


class _SentBatch(NamedTuple):
    source: SourceQueue
    batch: Batch
    header: Header
    sent_at: float


class StoreWorker:
    """It has one request at a time under way, for one store of one install."""

    def __init__(
        self,
        spool: Spool,
        queue: StoreQueue,
        codec: Codec,
        writer: StoreWriter,
        losses: Losses,
        counters: MemoryCounters,
        now: float,
    ) -> None:
        self._spool = spool
        self.queue = queue
        self._codec = codec
        self._writer = writer
        self._losses = losses
        self._counters = counters
        self._request: tuple[Future[SendResult], _SentBatch, bytes] | None = None
        self._poll: Future[set[int]] | None = None
        self._unacknowledged: dict[int, _SentBatch] = {}
        self._failures = 0
        self._warned_at: dict[str, float] = {}
        self._poll_at = 0.0
        self._resume_at = 0.0
        self._unblock_at = math.inf
        self.progressed_at = now
        self.held_back = False
        """All that waits is too far ahead of lines that are still unread."""

    @property
    def busy(self) -> bool:
        return bool(self._request or self._poll)

    @property
    def _limit(self) -> int:
        return self.queue.lowered_limit or self._codec.batch_bytes

    def is_catching_up(self, now: float) -> bool:
        """Say whether it is in the middle of a request that is likely to end any moment."""
        return bool(self._request and now - self._request[1].sent_at < _PROMPT_SECONDS)

    def next_step_at(self) -> float:
        """Return when `step` has work, other than for a finished request or a new batch."""
        if self.busy or not self.queue.sources:
            return math.inf
        poll_at = self._poll_at if self._unacknowledged else math.inf
        return min(self._resume_at or self._unblock_at, poll_at)

    def step(
        self, now: float, unread_window: float, executor: Executor, wake: Callable[..., None]
    ) -> None:
        """Act on a finished request, and start the next."""
        try:
            if self._request and self._request[0].done():
                (future, sent, body), self._request = self._request, None
                sent.batch.in_flight = False
                self._conclude(future.result(), sent, body, now)
            if self._poll and self._poll.done():
                poll, self._poll = self._poll, None
                self._poll_at = now + ACK_POLL_SECONDS
                self._acknowledge(poll.result(), now)
            if self.busy:
                return
            if self._unacknowledged and now >= self._poll_at:
                self._poll = executor.submit(self._writer.confirm, list(self._unacknowledged))
                self._poll.add_done_callback(wake)
            elif now >= self._resume_at and (ready := self._prepare(now, unread_window)):
                sent, body = ready
                future = executor.submit(self._writer.send, body, sent.header.lines())
                sent.batch.in_flight = True
                self._request = future, sent, body
                future.add_done_callback(wake)
        except OSError as error:
            self._back_off(Retry("disk", f"cannot read or rewrite a batch: {error}"), now)
        except Exception as error:  # Whatever a store sends may cost only that store's queue.
            self._back_off(Retry("internal", f"unexpected error: {error!r:.300}"), now)

    def hurry(self, now: float) -> None:
        """End any back-off, as the agent is stopping."""
        self._resume_at, self.progressed_at = 0, now

    def close(self) -> None:
        self._writer.close()

    def compact(self) -> None:
        """Merge small batches, so that a long outage costs few files and few requests after it."""
        for source in list(self.queue.sources.values()):
            if not (batches := source.find_mergeable(self._limit)):
                continue
            old, blocks = [], []
            with suppress(OSError):
                for batch in batches:
                    header, body = self._spool.read(self.queue, batch)
                    if not header or body is None:
                        batch.merged = True  # It is counted as lost when its turn comes.
                        return
                    old.append((batch, header))
                    blocks += self._unpack(header, body)
                self._replace(source, old, blocks)
            return

    def _prepare(self, now: float, unread_window: float) -> tuple[_SentBatch, bytes] | None:
        self._resume_at = 0
        while len(self._unacknowledged) < _MAX_UNACKNOWLEDGED and (
            chosen := self.queue.choose(now, unread_window, self._spool.released)
        ):
            self.held_back = False
            source, batch = chosen
            header, body = self._spool.read(self.queue, batch)
            if not header or body is None:
                self._losses.drop(self.queue, source, batch, header, "damaged")
            elif header.encoding_key != self._codec.encoding_key or (
                header.lines() > 1 and self._codec.uncompressed_size(body) > self._limit
            ):
                self._replace(source, [(batch, header)], self._unpack(header, body))
            else:
                return _SentBatch(source, batch, header, now), body
        self.held_back = True
        self._unblock_at = self.queue.next_retry_at(now)
        return None

    def _conclude(self, result: SendResult, sent: _SentBatch, body: bytes, now: float) -> None:
        containers = {container_of(count.origin) for count in sent.header.counts}
        progress = interpret(result, sent.header.lines(), len(containers))
        if progress.done:
            self._note_progress(sent.source, now)
            self._resume_at = now + 1 if progress.slow_down else 0
        if progress.refused:
            self._count_refused(progress, result.problem, sent.header, body, now)
        elif progress.done and not progress.retry and result.problem:
            self._warn(result.problem, now)

        if progress.receipt is not None:
            self._await(progress.receipt, sent, now)
            return
        if progress.done == sent.header.lines():
            self._spool.remove(self.queue, sent.source, sent.batch, sent.header)
        elif progress.retry and not progress.blocked:
            self._back_off(progress.retry, now)
        elif progress.split == "size":
            self.queue.lowered_limit = max(self._codec.uncompressed_size(body) // 2, 1)
            self._warn(f"sending at most {self._limit} bytes at once: {result.problem}", now)
        else:
            self._keep_rest(progress, sent, body, now)
        self._counters.add(metrics.LINES_SENT, self.queue.id, progress.done - progress.refused)

    def _count_refused(
        self, progress: SendProgress, problem: str, header: Header, body: bytes, now: float
    ) -> None:
        blocks = slice_lines(self._unpack(header, body), progress.refused_from, progress.done)
        summary = self._losses.refuse(self.queue.id, blocks, progress, header.spooled_at)
        self._warn(f"{summary}: {problem}", now, "refused")
        if progress.done - progress.refused_from == 1:
            self.queue.lowered_limit = None  # That one line may be what made batches fail.

    def _keep_rest(self, progress: SendProgress, sent: _SentBatch, body: bytes, now: float) -> None:
        """Spool the lines that the store did not get to, apart from any that hold them up."""
        source, batch, header, _ = sent
        rest = slice_lines(self._unpack(header, body), progress.done, header.lines())
        if progress.retry:
            self._block(destination_of(rest[0].origin), progress.retry, now)
        if progress.split:
            self._replace(source, [(batch, header)], rest, container_of)
        elif progress.done or len({destination_of(block.origin) for block in rest}) > 1:
            self._replace(source, [(batch, header)], rest)

    def _await(self, receipt: int, sent: _SentBatch, now: float) -> None:
        if earlier := self._unacknowledged.get(receipt):
            earlier.batch.in_flight = False  # The store restarted and numbers afresh: resend that.
        if not self._unacknowledged:
            self._poll_at = now + ACK_POLL_SECONDS / 4
        sent.batch.in_flight = True
        self._unacknowledged[receipt] = sent

    def _acknowledge(self, receipts: set[int], now: float) -> None:
        for receipt, sent in list(self._unacknowledged.items()):
            if receipt in receipts:
                del self._unacknowledged[receipt]
                self._counters.add(metrics.LINES_SENT, self.queue.id, sent.header.lines())
                self._spool.remove(self.queue, sent.source, sent.batch, sent.header)
                self.progressed_at = now
            elif now - sent.sent_at > ACK_TIMEOUT_SECONDS:
                self._unacknowledged.pop(receipt).batch.in_flight = False
                self._back_off(Retry("unacknowledged", "a batch was never acknowledged"), now)

    def _unpack(self, header: Header, body: bytes) -> list[LineBlock]:
        same = header.store == self.queue.id.store
        decode = self._codec.decode if same else find_codec_class(header.store).decode
        blocks = unpack(header.counts, *decode(body))
        for block in blocks:
            if block.origin.install != self.queue.id.install:
                block.origin = msgspec.structs.replace(block.origin, install=self.queue.id.install)
        return blocks

    def _replace(
        self,
        source: SourceQueue,
        old: Sequence[tuple[Batch, Header]],
        blocks: list[LineBlock],
        group_of: Callable[[Origin], Hashable] = destination_of,
    ) -> None:
        """Encode *blocks* in the place of *old*. No new batch holds lines of two groups."""
        groups = defaultdict(list)
        for block in blocks:
            groups[group_of(block.origin)].append(block)
        new = [one for group in groups.values() for one in pack(self._codec, group, self._limit)]
        self._losses.carry_over(block.origin for block in blocks)
        self._spool.replace(self.queue, source, old, new, self._codec.encoding_key)

    def _block(self, destination: str, retry: Retry, now: float) -> None:
        """Make the lines for one destination wait, while those for the others go on."""
        self._counters.add(metrics.SEND_ERRORS, (*self.queue.id, retry.reason))
        self._warn(f"lines wait in the spool: {retry.problem}", now, f"blocked {destination}")
        self.queue.block(destination, lambda failures: now + _choose_pause(failures))

    def _back_off(self, retry: Retry, now: float) -> None:
        self._counters.add(metrics.SEND_ERRORS, (*self.queue.id, retry.reason))
        self._warn(f"lines wait in the spool: {retry.problem}", now)
        self._resume_at = now + max(_choose_pause(self._failures), retry.after_seconds)
        self._failures += 1

    def _note_progress(self, source: SourceQueue, now: float) -> None:
        if self._failures > 3:
            log.info("%s works again", self._name())
        self._failures = 0
        self.progressed_at = now
        self.queue.unblock(source.key.destination)

    def _warn(self, message: str, now: float, topic: str = "") -> None:
        """Warn at most once a minute on each *topic*."""
        recent = {key: at for key, at in self._warned_at.items() if now - at < _WARNING_SECONDS}
        if topic not in recent:
            self._warned_at = {**recent, topic: now}
            log.warning("%s: %s", self._name(), message)

    def _name(self) -> str:
        install, store = self.queue.id
        return f"{store} of install {install}" if install else "the exporter"


def _choose_pause(failures: int) -> float:
    return min(0.2 * (1 << min(failures, 10)), LONGEST_PAUSE) * random.uniform(0.5, 1)
