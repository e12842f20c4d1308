"""Reads, spools and ships, one short step at a time. It never blocks, and is given its clock."""

import hashlib
import logging
import math
from collections.abc import Callable, Iterator
from concurrent.futures import Executor, Future
from contextlib import suppress
from enum import Enum, auto
from pathlib import Path

import msgspec

from podlight.agent.logs.stored import StoredAgentState
from podlight.agent.node import LocalNode
from podlight.agent.reader import RoundRobinReader
from podlight.agent.recorder import Recorder
from podlight.agent.ship.delivery import DeliveryTracker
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

SYNC_SECONDS = 2
SERIES_SECONDS = 900
"""An install's series are dropped once it has had no log and no queue for this long."""
_COMMIT_SECONDS = 0.1
_COMPACT_SECONDS = 0.3
_YIELD_SECONDS = 0.05
_MAINTENANCE_SECONDS = 5
_GIVE_UP_SECONDS = 5
"""A stopping agent gives up once no store has taken anything for this long."""
_MAX_UNSAVED_BYTES = 8 << 20


class _PipelinePhase(Enum):
    """`stop` leads from the first to the second, and `has_drained` on to the third."""

    RUNNING = auto()
    READING_REST = auto()
    SENDING_REST = auto()


class Pipeline:
    """It owns the state folder: the spool, and the checkpoint that says what is in it."""

    def __init__(
        self,
        settings: Settings,
        folder: Path,
        boot: str,
        node: LocalNode,
        connect: Callable[[QueueId], StoreWriter],
        now: float,
    ) -> None:
        self._settings = settings
        self._node = node
        self._checkpoint = Checkpoint(folder, boot)
        loaded = self._checkpoint.load()
        state = StoredAgentState()
        if loaded.state:
            state = msgspec.msgpack.decode(loaded.state, type=StoredAgentState)
        rules = settings.only_installs, settings.agent.include, settings.agent.exclude
        self._selection = hashlib.sha256(msgspec.json.encode(rules, order="sorted")).digest()[:8]
        self._collecting_since = (
            state.collecting_since if state.selection == self._selection else now
        )

        counters, errors = node.counters, node.errors
        self._deliveries = DeliveryTracker(state.segments)
        limit = settings.agent.spool_mib << 20
        self.spool = Spool(folder / "spool", limit, self._deliveries.note_drained)
        self._batcher = Batcher(settings, self.spool)
        self._recorder = Recorder(settings.agent, self._batcher, self._deliveries, counters, errors)
        losses = Losses(self.spool, self._deliveries, counters, self._save, self._collecting_since)
        self.stores = StoreManager(settings, self.spool, self._batcher, losses, counters, connect)
        self._reader = RoundRobinReader(
            settings, node.logs, self._recorder, errors, self.stores.is_congested, node.to_wall
        )

        self.spool.load(loaded, losses.lose_unknown)
        self.stores.reroute()
        node.logs.restore(state, now)
        self._phase = _PipelinePhase.RUNNING
        self._round_at = self._committed_at = self._synced_at = self._maintain_at = now
        self._has_read_at = self._compacted_at = self._stopped_at = now
        self._saved_revision = (-1, -1)
        self._unsaved_bytes = 0
        self._disk_full = False
        self._unsynced: bytes | None = None
        self._syncing: Future[None] | None = None
        self._installs_used_at: dict[str, float] = {}

    def step(self, now: float, executor: Executor, wake: Callable[..., None]) -> float:
        """Do the next piece of work. Returns when to call again, if nothing happens before."""
        reader, stopping = self._reader, self._phase is not _PipelinePhase.RUNNING
        reading = (
            self._phase is not _PipelinePhase.SENDING_REST
            and self._unsaved_bytes < _MAX_UNSAVED_BYTES
        )
        due = now >= self._round_at and self._has_work()
        if due:
            self._round_at = now + (0.05 if stopping else self._settings.agent.flush_seconds)
            reader.begin_round(now)
        if reading and reader.in_round() and (due or now >= self._read_at(now)):
            self._has_read_at = now
            reader.read_some(now, stopping)
            self._batcher.flush(now)
            due = not reader.in_round() or now - self._committed_at >= _COMMIT_SECONDS
        if due:
            self._commit(now)
        self.stores.step(now, reader.unread_windows() if reading else {}, executor, wake)
        if now >= self._maintain_at:
            self._maintain(now)
        if self._unsynced and now >= self._synced_at + SYNC_SECONDS:
            self._sync(now, executor)

        return min(
            self._read_at(now) if reading and reader.in_round() else math.inf,
            self._round_at if self._has_work() else math.inf,
            self._synced_at + SYNC_SECONDS if self._unsynced else math.inf,
            self._maintain_at,
            self.stores.next_step_at(),
        )

    def stop(self, now: float) -> None:
        """Begin to drain: read what is there, and wait for nothing that can be done at once."""
        self._phase = _PipelinePhase.READING_REST
        self._round_at = self._stopped_at = now
        self._node.logs.scan(now, changed=False)
        self.stores.hurry(now)

    def has_drained(self, now: float) -> bool:
        """After `stop`, say whether all is sent, or no more can be in the time that there is."""
        elapsed, limit = now - self._stopped_at, self._settings.agent.drain_seconds
        # A moment's more reading lets a traceback that was just printed be completed.
        if (elapsed > 0.3 and not self._reader.in_round()) or elapsed >= limit / 2:
            self._phase = _PipelinePhase.SENDING_REST
        stalled = now - self.stores.progressed_at(now) > _GIVE_UP_SECONDS
        done = self.has_nothing_to_send() or stalled or elapsed >= limit
        return self._phase is _PipelinePhase.SENDING_REST and done

    def has_nothing_to_send(self) -> bool:
        return not (self.stores.has_waiting() or self._has_facts())

    def close(self, now: float) -> None:
        self._commit(now)
        with suppress(OSError):
            if self._syncing:
                self._syncing.result()
            if self._unsynced:
                self._checkpoint.sync(self._unsynced, self.spool.take_unsynced())

    def samples(self, now: float) -> Iterator[Sample]:
        yield from self.stores.samples(now)
        yield metrics.PROBLEMS, ("disk",), self._disk_full

    def _read_at(self, now: float) -> float:
        """A backlog gives way to a prompt store, so that its batches never reach the disk."""
        return self._has_read_at + _YIELD_SECONDS if self.stores.is_catching_up(now) else now

    def _has_facts(self) -> bool:
        return self._node.pods.has_facts() or self._deliveries.has_news()

    def _has_work(self) -> bool:
        return bool(self._node.logs.polled) or self._has_facts() or self._disk_full

    def _revision(self) -> tuple[int, int]:
        return self._reader.revision, self.spool.numbered

    def _commit(self, now: float) -> None:
        """Spool the facts, save the positions, and let what they cover be sent."""
        self._committed_at = now
        for fact in self._node.pods.take_facts():
            with self._node.errors.confine("fact", fact.pod):
                self._batcher.add_fact(fact)
        reports = self._deliveries.take_reports(self.spool.waiting)
        for origin, shipped in reports:
            self._recorder.report(origin, shipped, self._node.to_wall(now))
        self._batcher.flush(now)
        if reports or self._disk_full or self._revision() != self._saved_revision:
            self._save()
            self.stores.enforce_limit(now)
            if now - self._compacted_at >= _COMPACT_SECONDS:
                self._compacted_at = now
                self.stores.compact()

    def _save(self) -> None:
        """Lines are sent even if this fails, as on a full disk: a crash then repeats some."""
        self.spool.release()
        self._unsaved_bytes = self.spool.save_unsaved()
        if self._unsaved_bytes:
            self._disk_full = True
            return
        logs = self._node.logs
        state = StoredAgentState(
            logs.save_logs(),
            self._deliveries.save(),
            logs.save_finished(),
            self._selection,
            self._collecting_since,
        )
        try:
            self._unsynced = self._checkpoint.save(
                msgspec.msgpack.encode(state), self.spool.numbered
            )
        except OSError as error:
            if not self._disk_full:
                log.warning("cannot save the checkpoint, so a crash would repeat lines: %s", error)
            self._disk_full = True
            return
        self._saved_revision, self._disk_full = self._revision(), False

    def _sync(self, now: float, executor: Executor) -> None:
        self._synced_at = now
        if self._unsynced and (not self._syncing or self._syncing.done()):
            batches = self.spool.take_unsynced()
            self._syncing = executor.submit(self._checkpoint.sync, self._unsynced, batches)
            self._unsynced = None

    def _maintain(self, now: float) -> None:
        self._maintain_at = now + _MAINTENANCE_SECONDS
        followed = [one.id for one in self._node.logs]
        self._deliveries.close_idle(self._node.to_wall(now), {one[2:] for one in followed})
        self._node.logs.maintain(now)
        used = {queue.install for queue in self.spool.queues}
        used.update(map(self._settings.name_install, {one.namespace for one in followed}))
        self._installs_used_at.update(dict.fromkeys(used, now))
        for install, used_at in list(self._installs_used_at.items()):
            if now - used_at > SERIES_SECONDS:
                del self._installs_used_at[install]
                self._node.counters.drop_series("install", install)
