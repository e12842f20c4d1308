"""Reads, spools and ships, one short step at a time. It never blocks, and is given its clock."""

import logging
import math
from collections.abc import Callable, Iterator
from concurrent.futures import Executor, Future
from contextlib import suppress
from pathlib import Path

import msgspec

from podlight.agent.counters import Counters
from podlight.agent.files.discovery import LogId
from podlight.agent.logs.log import LogState
from podlight.agent.logs.pods import PodCache
from podlight.agent.logs.registry import LogRegistry
from podlight.agent.reader import LogReader
from podlight.agent.recorder import Recorder
from podlight.agent.ship.delivery import DeliveryTracker, StoredSegment
from podlight.agent.ship.losses import Losses
from podlight.agent.ship.manager import StoreManager
from podlight.agent.spool.batcher import Batcher
from podlight.agent.spool.checkpoint import Checkpoint
from podlight.agent.spool.queues import QueueId
from podlight.agent.spool.spool import Spool
from podlight.config.settings import Settings
from podlight.model.metrics import Sample
from podlight.model.metrics import agent as metrics
from podlight.stores.writing import StoreWriter

log = logging.getLogger(__name__)

FINISHED_SECONDS = 600
SYNC_SECONDS = 2
_COMMIT_SECONDS = 0.1
_YIELD_SECONDS = 0.05
_CHORE_SECONDS = 5
_MAX_UNSAVED_BYTES = 8 << 20


class _State(msgspec.Struct):
    logs: list[LogState] = []
    tallies: list[StoredSegment] = []
    finished: list[tuple[LogId, float]] = []


class Pipeline:
    def __init__(
        self,
        settings: Settings,
        folder: Path,
        boot: str,
        roster: LogRegistry,
        pods: PodCache,
        counters: Counters,
        connect: Callable[[QueueId], StoreWriter],
        now: float,
    ) -> None:
        self._flush_seconds = settings.agent.flush_seconds
        self._roster = roster
        self._pods = pods
        self._checkpoint = Checkpoint(folder, boot)
        loaded = self._checkpoint.load()
        state = msgspec.msgpack.decode(loaded.state, type=_State) if loaded.state else _State()

        self._tallies = DeliveryTracker(state.tallies)
        self.spool = Spool(
            folder / "spool", settings.agent.spool_mib << 20, self._tallies.note_drained
        )
        self._intake = Batcher(settings, self.spool)
        self._recorder = Recorder(settings.agent, self._intake, self._tallies, counters)
        losses = Losses(self.spool, self._tallies, counters, self._save)
        self.shipping = StoreManager(settings, self.spool, self._intake, losses, counters, connect)
        finished = dict(state.finished)
        self.reader = LogReader(
            settings, roster, self._recorder, finished, self.shipping.is_congested
        )

        self.spool.load(loaded, losses.lose_unknown)
        self.shipping.reroute()
        roster.restore(state.logs, finished, now)
        self._round_at = self._committed_at = self._synced_at = self._chores_at = now
        self._has_read_at = self._tidied_at = now
        self._saved_batches = -1
        self._unsaved_bytes = 0
        self._disk_full = False
        self._unsynced: bytes | None = None
        self._syncing: Future[None] | None = None
        self.reading = True

    def step(self, now: float, executor: Executor, wake: Callable[..., None]) -> float:
        """Do the next piece of work. Returns when to call again, if nothing happens before."""
        reading = self.reading and self._unsaved_bytes < _MAX_UNSAVED_BYTES
        due = now >= self._round_at and self._has_news()
        if due:
            self._round_at = now + self._flush_seconds
            self.reader.begin_round(now)
        if reading and self.reader.in_round() and (due or now >= self._read_at(now)):
            self._has_read_at = now
            self.reader.read_some(now)
            self._intake.flush(now)
            due = not self.reader.in_round() or now - self._committed_at >= _COMMIT_SECONDS
        if due:
            self.commit(now)
        self.shipping.step(now, self.reader.unread_windows() if reading else {}, executor, wake)
        if now >= self._chores_at:
            self._do_chores(now)
        if self._unsynced and now >= self._synced_at + SYNC_SECONDS:
            self._sync(now, executor)

        return min(
            self._read_at(now) if reading and self.reader.in_round() else math.inf,
            self._round_at if self._has_news() else math.inf,
            self._synced_at + SYNC_SECONDS if self._unsynced else math.inf,
            self._chores_at,
            self.shipping.next_step_at(),
        )

    def commit(self, now: float) -> None:
        """Spool the facts, save the positions, and let what they cover be sent."""
        self._committed_at = now
        while self._pods.facts:
            self._intake.add_fact(self._pods.facts.popleft())
        for origin, shipped in self._tallies.take_reports(self.spool.waiting):
            self._recorder.report(origin, shipped, now)
            self.reader.changed = True
        self._intake.flush(now)
        if self.reader.changed or self._disk_full or self.spool.numbered != self._saved_batches:
            self._save()
            self.shipping.enforce_limit(now)
            if now - self._tidied_at >= 0.3:
                self._tidied_at = now
                self.shipping.compact()

    def hurry(self, now: float) -> None:
        """The agent is stopping: wait for nothing that can be done at once."""
        self._flush_seconds = 0.05
        self._round_at = now
        self._roster.patience = 0
        self.reader.hurry = True
        self.shipping.hurry(now)

    def has_nothing_to_send(self) -> bool:
        waiting = self.shipping.has_waiting()
        return not (waiting or self._pods.facts or self._tallies.has_news())

    def close(self, now: float) -> None:
        self.commit(now)
        with suppress(OSError):
            if self._syncing:
                self._syncing.result()
            if self._unsynced:
                self._checkpoint.sync(self._unsynced, self.spool.take_unsynced())

    def samples(self, now: float) -> Iterator[Sample]:
        yield from self.shipping.samples(now)
        yield metrics.PROBLEMS, ("disk",), self._disk_full

    def _read_at(self, now: float) -> float:
        """A backlog gives way to a prompt store, so that its batches never reach the disk."""
        prompt = self.shipping.is_catching_up(now)
        return self._has_read_at + _YIELD_SECONDS if prompt else now

    def _has_news(self) -> bool:
        news = self._pods.facts or self._tallies.has_news()
        return bool(self._roster.awake or news or self._disk_full)

    def _save(self) -> None:
        """Lines are sent even if this fails, as on a full disk: a crash then repeats some."""
        self.spool.release()
        self._unsaved_bytes = self.spool.save_unsaved()
        was_full, self._disk_full = self._disk_full, True
        if self._unsaved_bytes:
            return
        state = _State(
            self._roster.save(), self._tallies.save(), list(self.reader.finished.items())
        )
        try:
            self._unsynced = self._checkpoint.save(
                msgspec.msgpack.encode(state), self.spool.numbered
            )
        except OSError as error:
            if not was_full:
                log.warning("cannot save the checkpoint, so a crash would repeat lines: %s", error)
            return
        self._saved_batches = self.spool.numbered
        self._disk_full = self.reader.changed = False

    def _sync(self, now: float, executor: Executor) -> None:
        self._synced_at = now
        if self._unsynced and (not self._syncing or self._syncing.done()):
            batches = self.spool.take_unsynced()
            self._syncing = executor.submit(self._checkpoint.sync, self._unsynced, batches)
            self._unsynced = None

    def _do_chores(self, now: float) -> None:
        self._chores_at = now + _CHORE_SECONDS
        logs = list(self._roster)
        self._tallies.close_idle(now, {one.id[2:] for one in logs})
        for one in logs:
            if one.tailer.unreadable:
                self._roster.touch(one.id, now, wake=False)
        for log_id, finished_at in list(self.reader.finished.items()):
            if now - finished_at > FINISHED_SECONDS:
                del self.reader.finished[log_id]
