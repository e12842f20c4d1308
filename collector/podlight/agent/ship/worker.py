"""Drains one lane. Only the request itself runs on another thread."""

import logging
import math
import random
from collections.abc import Callable, Sequence
from concurrent.futures import Executor, Future
from contextlib import suppress
from typing import NamedTuple

import msgspec

from podlight.agent.counters import Counters
from podlight.agent.ship.losses import Losses
from podlight.agent.spool.batch import Header, Packed, Share, cut_runs, pack, unpack
from podlight.agent.spool.queues import Batch, SourceQueue, StoreQueue
from podlight.agent.spool.spool import Spool
from podlight.config.stores import Local, Loki, Splunk, Store
from podlight.model.metrics import agent as metrics
from podlight.stores.writers import open_codec
from podlight.stores.writing import (
    Accepted,
    Codec,
    LineBlock,
    Retry,
    SendResult,
    Stopped,
    StoreWriter,
    TooLarge,
)

log = logging.getLogger(__name__)

LONGEST_PAUSE = 10
ACK_POLL_SECONDS = 1
ACK_TIMEOUT_SECONDS = 300
_MAX_UNACKNOWLEDGED = 1000
_PROMPT_SECONDS = 0.02
# Decoding needs only the kind of store, which may be all that is left of its settings.
_ANY: dict[str, Store] = {
    "loki": Loki(url="http://unused"),
    "splunk": Splunk(url="http://unused"),
    "local": Local(path="unused"),
}


class _Flight(NamedTuple):
    queue: SourceQueue
    batch: Batch
    header: Header
    started: float


class StoreWorker:
    def __init__(
        self,
        spool: Spool,
        lane: StoreQueue,
        codec: Codec,
        sender: StoreWriter,
        losses: Losses,
        counters: Counters,
        now: float,
    ) -> None:
        self._spool = spool
        self.lane = lane
        self._codec = codec
        self._sender = sender
        self._losses = losses
        self._counters = counters
        self._request: tuple[Future[SendResult], _Flight, bytes] | None = None
        self._poll: Future[set[int]] | None = None
        self._unacknowledged: dict[int, _Flight] = {}
        self._failures = 0
        self._warned_at = -math.inf
        self._poll_at = 0.0
        self.resume_at = 0.0
        self.progressed_at = now
        self.held_back = False
        """All that waits is too far ahead of lines that are still unread."""

    @property
    def busy(self) -> bool:
        return bool(self._request or self._poll)

    @property
    def _limit(self) -> int:
        return self.lane.lowered_limit or self._codec.batch_bytes

    def is_catching_up(self, now: float) -> bool:
        """Whether it is in the middle of a request that is likely to end any moment."""
        return bool(self._request and now - self._request[1].started < _PROMPT_SECONDS)

    def next_step_at(self) -> float:
        """When `step` has work, other than for a finished request or a new batch."""
        if self.busy or not self.lane.queues:
            return math.inf
        return min(self.resume_at or math.inf, self._poll_at if self._unacknowledged else math.inf)

    def step(
        self, now: float, unread_window: float, executor: Executor, wake: Callable[..., None]
    ) -> None:
        """Act on a finished request, and start the next."""
        try:
            if self._request and self._request[0].done():
                (future, flight, body), self._request = self._request, None
                self._conclude(future.result(), flight, body, now)
            if self._poll and self._poll.done():
                poll, self._poll = self._poll, None
                self._acknowledge(poll.result(), now)
            if self.busy:
                return
            if self._unacknowledged and now >= self._poll_at:
                self._poll = executor.submit(self._sender.confirm, list(self._unacknowledged))
                self._poll.add_done_callback(wake)
            elif now >= self.resume_at and (ready := self._prepare(now, unread_window)):
                flight, body = ready
                future = executor.submit(self._sender.send, body, flight.header.lines())
                self._request = future, flight, body
                future.add_done_callback(wake)
        except OSError as error:
            self._back_off(Retry("disk", f"cannot rewrite a batch: {error}"), now)

    def tidy(self) -> None:
        """Merge small batches, so that a long outage costs few files and few requests after it."""
        for queue in list(self.lane.queues.values()):
            if not (batches := queue.find_mergeable(self._limit)):
                continue
            old, runs = [], []
            for batch in batches:
                header, body = self._spool.read(self.lane, batch)
                if not header or body is None:
                    batch.merged = True  # It is counted as lost when its turn comes.
                    return
                old.append((batch, header))
                runs += self._unpack(header, body)
            with suppress(OSError):
                self._replace(queue, old, runs)
            return

    def _prepare(self, now: float, unread_window: float) -> tuple[_Flight, bytes] | None:
        self.resume_at = 0
        while len(self._unacknowledged) < _MAX_UNACKNOWLEDGED and (
            chosen := self.lane.choose(unread_window, self._spool.released)
        ):
            self.held_back = False
            queue, batch = chosen
            header, body = self._spool.read(self.lane, batch)
            if not header or body is None:
                self._losses.drop(self.lane, queue, batch, header, "damaged")
                continue
            if header.recipe != self._codec.recipe or (
                header.lines() > 1 and self._codec.uncompressed_size(body) > self._limit
            ):
                self._replace(queue, [(batch, header)], self._unpack(header, body))
                continue
            batch.sent = True
            return _Flight(queue, batch, header, now), body
        self.held_back = True
        return None

    def _conclude(self, outcome: SendResult, flight: _Flight, body: bytes, now: float) -> None:
        queue, batch, header, _ = flight
        batch.sent = False
        match outcome:
            case Accepted(refused, problem, receipt, slow_down):
                self._recover(now)
                self.resume_at = now + 1 if slow_down else 0
                if problem:
                    self._warn(f"{refused} lines were refused: " * bool(refused) + problem, now)
                if refused:
                    self._losses.refuse_some(self.lane.id, header.shares, refused)
                if receipt is None:
                    self._finish(flight, refused)
                else:
                    self._await(receipt, flight, now)
            case TooLarge(problem) if header.lines() > 1:
                self.lane.lowered_limit = max(self._codec.uncompressed_size(body) // 2, 1)
                self._warn(f"sending at most {self._limit} bytes at once: {problem}", now)
            case TooLarge(problem):
                self._note_refusal(problem, now)
                self._losses.drop(self.lane, queue, batch, header, "refused")
            case Stopped(taken, hopeless, problem):
                if taken or hopeless:
                    rest = cut_runs(self._unpack(header, body), taken)[1]
                    refused_runs, rest = cut_runs(rest, hopeless)
                    for run in refused_runs:
                        self._note_refusal(problem, now)
                        self._losses.lose(self.lane.id, [Share(run.origin, 1, run.size)], "refused")
                    self._counters.add(metrics.LINES_SENT, self.lane.id, taken)
                    self._replace(queue, [(batch, header)], rest)
                    self.progressed_at = now
                if not hopeless:
                    self._back_off(Retry("rejected", problem), now)
            case Retry():
                self._back_off(outcome, now)

    def _note_refusal(self, problem: str, now: float) -> None:
        self._warn(f"a line was refused: {problem}", now)
        self.lane.lowered_limit = None  # That one line may be what made batches fail.

    def _await(self, receipt: int, flight: _Flight, now: float) -> None:
        if earlier := self._unacknowledged.get(receipt):
            earlier.batch.sent = False  # The store restarted and numbers afresh: send that again.
        if not self._unacknowledged:
            self._poll_at = now + ACK_POLL_SECONDS / 4
        flight.batch.sent = True
        self._unacknowledged[receipt] = flight

    def _acknowledge(self, receipts: set[int], now: float) -> None:
        self._poll_at = now + ACK_POLL_SECONDS
        for receipt, flight in list(self._unacknowledged.items()):
            if receipt in receipts:
                self._finish(self._unacknowledged.pop(receipt), 0)
                self.progressed_at = now
            elif now - flight.started > ACK_TIMEOUT_SECONDS:
                self._unacknowledged.pop(receipt).batch.sent = False
                self._back_off(Retry("unacknowledged", "a batch was never acknowledged"), now)

    def _finish(self, flight: _Flight, refused: int) -> None:
        self._counters.add(metrics.LINES_SENT, self.lane.id, flight.header.lines() - refused)
        self._spool.remove(self.lane, flight.queue, flight.batch, flight.header)

    def _unpack(self, header: Header, body: bytes) -> list[LineBlock]:
        same = header.store == self.lane.id.store
        codec = self._codec if same else open_codec(_ANY[header.store])
        runs = unpack(codec, Packed(header.shares, body))
        for run in runs:
            if run.origin.install != self.lane.id.install:
                run.origin = msgspec.structs.replace(run.origin, install=self.lane.id.install)
        return runs

    def _replace(
        self, queue: SourceQueue, old: Sequence[tuple[Batch, Header]], runs: list[LineBlock]
    ) -> None:
        new = pack(self._codec, runs, self._limit)
        self._losses.carry_over(share.origin for packed in new for share in packed.shares)
        self._spool.replace(self.lane, queue, old, new, self._codec.recipe)

    def _back_off(self, retry: Retry, now: float) -> None:
        self._counters.add(metrics.SEND_ERRORS, (*self.lane.id, retry.reason))
        self._warn(f"lines wait in the spool: {retry.problem}", now)
        pause = min(0.2 * 2 ** min(self._failures, 10), LONGEST_PAUSE) * random.uniform(0.5, 1)
        self.resume_at = now + max(pause, retry.after_seconds)
        self._failures += 1

    def _recover(self, now: float) -> None:
        if self._failures > 3:
            log.info("%s works again", self._name())
        self._failures = 0
        self.progressed_at = now

    def _warn(self, message: str, now: float) -> None:
        if now - self._warned_at >= 60:
            self._warned_at = now
            log.warning("%s: %s", self._name(), message)

    def _name(self) -> str:
        install, store = self.lane.id
        return f"{store} of install {install}" if install else "the exporter"
