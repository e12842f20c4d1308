"""Opens the logs on this node, identifies them, and knows which need reading."""

import logging
import os
from collections.abc import Iterator
from pathlib import Path

import msgspec

from podlight.agent.errors import ErrorReporter
from podlight.agent.files.discovery import LogDiscovery, LogId, walk
from podlight.agent.files.tailer import Tailer
from podlight.agent.logs import policy
from podlight.agent.logs.log import ContainerLog, LogPhase
from podlight.agent.logs.pods import PodCache
from podlight.agent.logs.stored import StoredAgentState, StoredLog, StoredLogId
from podlight.config.settings import Settings
from podlight.kube.pod import Pod
from podlight.model.metrics import Sample
from podlight.model.metrics import agent as metrics
from podlight.net.exposition import MemoryCounters

logger = logging.getLogger(__name__)

API_SECONDS = 2
"""How long a new log waits for the API to describe its pod, before its own records are used."""
PLUGIN_SECONDS = 30
"""How long a shared console that needs the plugin waits for it, before its lines are withheld."""
TASK_PLUGIN_SECONDS = 1800
"""The same in a task's pod, where the plugin prints only once Airflow has parsed the DAG."""
UNIDENTIFIED_SECONDS = 300
"""How long a deleted log waits for a working API to describe its pod."""
FINISHED_SECONDS = 600
"""How long a deleted log is remembered as read, for a successor that holds it open too."""
QUIET_SECONDS = 3


class LogRegistry:
    """It holds every collected log, from when its file appears until that is deleted and read."""

    def __init__(
        self,
        settings: Settings,
        node: str,
        pods: PodCache,
        copies: Path,
        counters: MemoryCounters,
        errors: ErrorReporter,
    ) -> None:
        self._settings = settings
        self._node = node
        self._pods = pods
        self._root = Path(settings.agent.logs_dir)
        self._copies = copies
        self._counters = counters
        self._errors = errors
        self._by_pod: dict[str, dict[LogId, ContainerLog]] = {}
        self._announcements: dict[str, policy.Announcement] = {}
        self._not_followed: dict[LogId, StoredLog] = {}
        """How far logs that are no longer followed were read, should they be followed again."""
        self._finished: dict[LogId, float] = {}
        self._copied_bytes: dict[LogId, int] = {}
        self._watched: dict[LogId, float] = {}
        """The logs whose next write will be reported, each with its `changed_at` at the time."""
        self.discovery = LogDiscovery(self._root, self._is_wanted)
        self.polled: dict[LogId, ContainerLog] = {}
        """The logs that are read in every round. Any other joins them when it is written to."""

    def __iter__(self) -> Iterator[ContainerLog]:
        return iter([log for logs in list(self._by_pod.values()) for log in list(logs.values())])

    def scan(self, now: float, changed: bool) -> None:
        """Look at every folder, in case an event was missed."""
        for log_id in self.discovery.scan() | {log.id for log in self}:
            self._refresh(log_id, now, changed)
        for log_id in list(self._not_followed):
            if not os.path.exists(log_id.folder(self._root)):
                del self._not_followed[log_id]

    def apply_file_changes(self, now: float) -> None:
        files, written, overflowed = self.discovery.changes()
        for log_id in files:
            self._refresh(log_id, now, changed=True)
        for log_id in written:
            if log := self._find(log_id):
                self._poll(log, now)
        if overflowed:
            self.scan(now, changed=True)

    def apply_pod(self, pod: Pod, now: float) -> None:
        metadata = pod.metadata
        if metadata.uid not in self._by_pod:
            folder = f"{metadata.namespace}_{metadata.name}_{metadata.uid}"
            for log_id in walk(self._root, (folder,), self._is_wanted):
                self._refresh(log_id, now, changed=True)
        for log in list(self._by_pod.get(metadata.uid, {}).values()):
            self._describe(log, pod, now)

    def maintain(self, now: float) -> None:
        """Try unreadable files again, and forget what has expired."""
        logs = list(self)
        if any(log.tailer.lacks_descriptors() for log in logs):
            for log in logs:
                if log.phase is LogPhase.ENDED and not log.tailer.gone:
                    self._stop_following(log, log.save())
        for log in self:
            if log.tailer.unreadable:
                self._refresh(log.id, now, changed=False)
        self._finished = {
            log_id: at for log_id, at in self._finished.items() if now - at <= FINISHED_SECONDS
        }

    def release_deleted(self, now: float) -> None:
        """While another agent does the reading, close the deleted logs that it has long read."""
        for log in self:
            if log.tailer.gone and now - log.changed_at > FINISHED_SECONDS / 2:
                self._remove(log)

    def restore(self, state: StoredAgentState, now: float) -> None:
        """Go on from where the last agent stopped."""
        self._finished = {LogId(*log_id): min(at, now) for log_id, at in state.finished}
        for log_id in self._finished:
            if (log := self._find(log_id)) and log.tailer.gone:
                self._remove(log)
        for log_id in set(walk(self._copies, (), lambda namespace: True)):
            if self._is_wanted(log_id.namespace) and (log := self._refresh(log_id, now, True)):
                self._copied_bytes[log_id] = log.tailer.size()
            else:
                self._open_tailer(log_id).remove_copies()
        for log in self:
            log.note_found_at_startup()
        self._not_followed = {LogId(*stored.id): stored for stored in state.logs}
        for log_id in list(self._not_followed):
            if self._is_wanted(log_id.namespace):
                self._refresh(log_id, now, changed=True)
        for stored in self._not_followed.values():
            stored.policy = None  # Or a later start without the API would ship it after all.

    def save_logs(self) -> list[StoredLog]:
        known = [log.save() for log in self if log.policy or log.tailer.has_begun()]
        return [*known, *self._not_followed.values()]

    def save_finished(self) -> list[tuple[StoredLogId, float]]:
        return list(self._finished.items())

    def can_admit(self, log: ContainerLog, now: float, wait_for_api: bool) -> bool:
        """Identify a waiting log if possible, and say whether enough is known to read it."""
        if not log.described:
            if wait_for_api and self._settings.kubernetes and now < log.found_at + API_SECONDS:
                return False
            if found := self._choose_without_api(log, now):
                log.identify(found, by_api=False)
        if not log.policy:
            return False
        if log.policy.needs_plugin and not log.has_plugin and not log.tailer.position.fingerprint:
            if log.tailer.lacks_descriptors() and not log.tailer.size():
                return False  # The plugin's first record may be in the file that is not open.
            log.find_announcement(now)
            ended = (log.exited or log.tailer.gone) and now > log.changed_at + 1
            limit = TASK_PLUGIN_SECONDS if log.policy.origin.attempt else PLUGIN_SECONDS
            return log.has_plugin or ended or now > log.found_at + limit
        return True

    def keep_waiting(self, log: ContainerLog, now: float) -> None:
        """Look after a log that was not admitted. If it is deleted, its lines wait as a copy."""
        if not log.tailer.gone:
            if not log.policy:
                self.stop_polling(log, now)
            return
        timeout = UNIDENTIFIED_SECONDS if self._settings.kubernetes else QUIET_SECONDS
        healthy_for = now - max(log.changed_at, self._pods.unhealthy_at)
        if not log.policy and healthy_for > timeout:
            self._counters.add(metrics.UNIDENTIFIED_LOGS, ())
            self._remove(log)
        elif log.id not in self._copied_bytes and self._settings.kubernetes:
            self._copy(log)

    def stop_polling(self, log: ContainerLog, now: float) -> None:
        """Watch a quiet log instead. It is read once more, as a write may precede the watch."""
        if now - log.changed_at < QUIET_SECONDS:
            return
        descriptor = log.tailer.newest_descriptor()
        if self._watched.get(log.id) == log.changed_at:
            del self.polled[log.id], self._watched[log.id]
        elif descriptor is None or self.discovery.wake_on_write(log.id, descriptor):
            self._watched[log.id] = log.changed_at

    def finish(self, log: ContainerLog, now: float) -> None:
        """Close a deleted log that has been read to its end."""
        self._finished[log.id] = now
        self._remove(log)

    def samples(self) -> Iterator[Sample]:
        logs = list(self)
        states = [log.metric_state() for log in logs]
        for state in ("followed", "waiting", "withheld", "unreadable"):
            yield metrics.LOGS, (state,), states.count(state)
        problems = {one for log in logs for one in list(log.tailer.unreadable.values())}
        for cause in ("open_files", "permissions"):
            yield metrics.PROBLEMS, (cause,), cause in problems
        yield metrics.PROBLEMS, ("inotify",), self.discovery.degraded

    def _is_wanted(self, namespace: str) -> bool:
        return policy.collects_namespace(self._settings, namespace)

    def _find(self, log_id: LogId) -> ContainerLog | None:
        return self._by_pod.get(log_id.uid, {}).get(log_id)

    def _refresh(self, log_id: LogId, now: float, changed: bool) -> ContainerLog | None:
        """Open whichever files of this log are new."""
        with self._errors.confine("log", log_id):
            if log := self._find(log_id) or self._add(log_id, now):
                was_gone, had_problem = log.tailer.gone, bool(log.tailer.unreadable)
                log.tailer.refresh()
                if stored := self._not_followed.pop(log_id, None):
                    log.restore(stored)
                now_readable = had_problem and not log.tailer.unreadable
                if changed or now_readable or log.tailer.gone != was_gone:
                    self._poll(log, now)
                elif log.tailer.behind and not log.is_waiting():
                    self.polled[log_id] = log
                return log
        return None

    def _add(self, log_id: LogId, now: float) -> ContainerLog | None:
        pod = self._pods.find(log_id.uid)
        if pod and not policy.find_collected_role(self._settings, pod):
            return None
        log = ContainerLog(log_id, self._open_tailer(log_id), now)
        siblings = self._by_pod.setdefault(log_id.uid, {})
        for other in siblings.values():
            if other.id.container == log_id.container:
                self._note_exit(min(log, other, key=lambda one: one.id.restart), now)
        siblings[log_id] = log
        self._poll(log, now)
        if pod:
            self._describe(log, pod, now)
        return log

    def _remove(self, log: ContainerLog) -> None:
        log.tailer.close()
        if self._copied_bytes.pop(log.id, None) is not None:
            log.tailer.remove_copies()
        self.polled.pop(log.id, None)
        self._watched.pop(log.id, None)
        del self._by_pod[log.id.uid][log.id]
        if not self._by_pod[log.id.uid]:
            del self._by_pod[log.id.uid]
            self._announcements.pop(log.id.uid, None)

    def _stop_following(self, log: ContainerLog, stored: StoredLog) -> None:
        if log.tailer.has_begun() or stored.ended:
            self._not_followed[log.id] = stored
        self._remove(log)

    def _open_tailer(self, log_id: LogId) -> Tailer:
        name = f"{log_id.restart}.log"
        return Tailer(log_id.folder(self._root), name, log_id.folder(self._copies))

    def _describe(self, log: ContainerLog, pod: Pod, now: float) -> None:
        if not (found := policy.choose_for_pod(self._settings, self._node, log.id, pod)):
            self._stop_following(log, msgspec.structs.replace(log.save(), policy=None))
            return
        if log.is_waiting():
            self.polled[log.id] = log
        log.identify(found, by_api=True)
        if policy.has_exited(log.id, pod):
            self._note_exit(log, now)

    def _choose_without_api(self, log: ContainerLog, now: float) -> policy.ShippingPolicy | None:
        settings, log_id = self._settings, log.id
        if log.policy:
            return policy.apply_settings(settings, log.policy)
        if policy.may_be_excluded(settings, log_id.namespace):
            return None
        if said := log.find_announcement(now):
            self._announcements[log_id.uid] = said
            self.polled.update(self._by_pod[log_id.uid])
        if said := self._announcements.get(log_id.uid):
            return policy.choose_for_announcement(settings, self._node, log_id, said)
        return None if settings.kubernetes else policy.choose_for_path(settings, self._node, log_id)

    def _note_exit(self, log: ContainerLog, now: float) -> None:
        if not log.exited:
            log.note_exit()
            self._poll(log, now)

    def _poll(self, log: ContainerLog, now: float) -> None:
        log.note_change(now)
        self.polled[log.id] = log

    def _copy(self, log: ContainerLog) -> None:
        size = log.tailer.size()
        if sum(self._copied_bytes.values()) + size > self._settings.agent.spool_mib << 17:
            return  # Copies take at most an eighth as much as the spool. This log is still held.
        self._copied_bytes[log.id] = size
        try:
            log.tailer.keep_copies()
        except OSError as error:
            logger.warning("cannot keep a copy of the log of %s: %s", log.id, error)
