"""The logs on this node: it opens them, identifies them, and knows which need reading."""

import logging
import os
from collections.abc import Iterable, Iterator
from pathlib import Path

import msgspec

from podlight.agent.counters import Counters
from podlight.agent.files.discovery import Discovery, LogId, walk
from podlight.agent.files.tailer import Tailer
from podlight.agent.logs import policy as treatment
from podlight.agent.logs.log import ContainerLog, LogState
from podlight.agent.logs.pods import PodCache
from podlight.config.settings import Settings
from podlight.kube.pod import Pod
from podlight.model.metrics import Sample
from podlight.model.metrics import agent as metrics

logger = logging.getLogger(__name__)

API_SECONDS = 2
"""How long a new log waits for the API to describe its pod, before its lines are asked."""
PLUGIN_SECONDS = 30
"""How long a shared console that needs the plugin waits for it, before its lines are withheld."""
TASK_PLUGIN_SECONDS = 1800
"""The same in a task's pod, where the plugin speaks only once Airflow has parsed the DAG."""
UNIDENTIFIED_SECONDS = 300
"""How long a deleted log waits for a working API to describe its pod."""
QUIET_SECONDS = 3


class LogRegistry:
    def __init__(
        self, settings: Settings, node: str, pods: PodCache, copies: Path, counters: Counters
    ) -> None:
        self._settings = settings
        self._node = node
        self._pods = pods
        self._root = Path(settings.agent.logs_dir)
        self._copies = copies
        self._counters = counters
        self._by_pod: dict[str, dict[LogId, ContainerLog]] = {}
        self._announcements: dict[str, treatment.Announcement] = {}
        self._set_aside: dict[LogId, LogState] = {}
        """How far logs that are no longer collected were read, should they be collected again."""
        self.discovery = Discovery(self._root, self._is_wanted)
        self.awake: dict[LogId, ContainerLog] = {}
        """The logs that are polled. Any other wakes when it is written to."""
        self.patience = API_SECONDS if settings.kubernetes else 0

    def __iter__(self) -> Iterator[ContainerLog]:
        return iter([log for logs in list(self._by_pod.values()) for log in list(logs.values())])

    def scan(self, now: float, wake: bool) -> None:
        """Look at every folder, in case an event was missed."""
        for log_id in self.discovery.scan() | {log.id for log in self}:
            self.touch(log_id, now, wake)
        for log_id in [one for one in self._set_aside if not os.path.isdir(one.folder(self._root))]:
            del self._set_aside[log_id]

    def notice_files(self, now: float) -> None:
        files, written, overflowed = self.discovery.changes()
        for log_id in files:
            self.touch(log_id, now, wake=True)
        for log_id in written:
            if log := self._find(log_id):
                self._wake(log, now)
        if overflowed:
            self.scan(now, wake=True)

    def notice_pod(self, pod: Pod, now: float) -> None:
        metadata = pod.metadata
        if metadata.uid not in self._by_pod:
            folder = f"{metadata.namespace}_{metadata.name}_{metadata.uid}"
            for log_id in walk(self._root, (folder,), self._is_wanted):
                self.touch(log_id, now, wake=True)
        for log in list(self._by_pod.get(metadata.uid, {}).values()):
            self._describe(log, pod, now)

    def touch(self, log_id: LogId, now: float, wake: bool) -> ContainerLog | None:
        """Open whichever files of this log are new."""
        if not (log := self._find(log_id) or self._add(log_id, now)):
            return None
        was_gone = log.tailer.gone
        log.tailer.refresh()
        if state := self._set_aside.pop(log_id, None):
            log.restore(state)
        if wake or log.tailer.gone != was_gone:
            self._wake(log, now)
        elif log.tailer.behind and log.admitted:
            self.awake[log_id] = log
        return log

    def restore(self, states: Iterable[LogState], finished: Iterable[LogId], now: float) -> None:
        """Take up where the last agent stopped."""
        for log_id in finished:
            if (log := self._find(log_id)) and log.tailer.gone:
                self.forget(log)
        for log_id in set(walk(self._copies, (), lambda namespace: True)):
            if self._is_wanted(log_id.namespace) and (log := self.touch(log_id, now, wake=True)):
                log.copied_bytes = log.tailer.size() + 1
            else:
                self._follow(log_id).remove_copies()
        for log in self:
            log.state.headless = log.tailer.began_rotated()
        self._set_aside = {state.id: state for state in states}
        for log_id in list(self._set_aside):
            if self._is_wanted(log_id.namespace):
                self.touch(log_id, now, wake=True)
        for state in self._set_aside.values():
            state.treatment = None  # Or a later start without the API would ship it after all.

    def save(self) -> list[LogState]:
        known = [log.save() for log in self if log.state.treatment or log.tailer.has_begun()]
        return [*known, *self._set_aside.values()]

    def admit(self, log: ContainerLog, now: float) -> bool:
        """Whether enough is known of a log to begin reading it."""
        state = log.state
        if not log.described:
            if now < log.found_at + self.patience:
                return False
            state.treatment = self._treat_undescribed(log, now)
        if not state.treatment:
            return False
        if state.treatment.needs_plugin and not state.announced and not state.position.fingerprint:
            log.find_announcement(now)
            ended = log.exited or log.tailer.gone
            hopeless = ended and now > log.changed_at + 1
            limit = TASK_PLUGIN_SECONDS if state.treatment.origin.attempt else PLUGIN_SECONDS
            return state.announced or hopeless or now > log.found_at + limit
        return True

    def keep_waiting(self, log: ContainerLog, now: float) -> None:
        """Look after a log that was not admitted. If it is deleted, its lines wait as a copy."""
        if not log.tailer.gone:
            if not log.state.treatment:
                self.rest(log, now)
            return
        patience = UNIDENTIFIED_SECONDS if self._settings.kubernetes else QUIET_SECONDS
        healthy_for = now - max(log.changed_at, self._pods.unhealthy_at)
        if not log.state.treatment and healthy_for > patience:
            self._counters.add(metrics.UNIDENTIFIED_LOGS, ())
            self.forget(log)
        elif not log.copied_bytes and self._settings.kubernetes:
            self._copy(log)

    def rest(self, log: ContainerLog, now: float) -> None:
        """Stop polling a quiet log. It is read once more, as a write may precede the watch."""
        if now - log.changed_at < QUIET_SECONDS:
            log.watched = False
        elif log.watched:
            del self.awake[log.id]
        else:
            descriptor = log.tailer.newest_descriptor()
            log.watched = descriptor is None or self.discovery.wake_on_write(log.id, descriptor)

    def forget(self, log: ContainerLog) -> None:
        log.tailer.close()
        if log.copied_bytes:
            log.tailer.remove_copies()
        self.awake.pop(log.id, None)
        del self._by_pod[log.id.uid][log.id]
        if not self._by_pod[log.id.uid]:
            del self._by_pod[log.id.uid]
            self._announcements.pop(log.id.uid, None)

    def samples(self) -> Iterator[Sample]:
        states = [log.condition() for log in self]
        for state in ("followed", "waiting", "withheld", "unreadable"):
            yield metrics.LOGS, (state,), states.count(state)
        yield metrics.PROBLEMS, ("inotify",), self.discovery.degraded

    def _is_wanted(self, namespace: str) -> bool:
        return treatment.collects_namespace(self._settings, namespace)

    def _find(self, log_id: LogId) -> ContainerLog | None:
        return self._by_pod.get(log_id.uid, {}).get(log_id)

    def _add(self, log_id: LogId, now: float) -> ContainerLog | None:
        pod = self._pods.find(log_id.uid)
        if pod and not treatment.find_collected_role(self._settings, pod):
            return None
        log = ContainerLog(log_id, self._follow(log_id), now)
        siblings = self._by_pod.setdefault(log_id.uid, {})
        for other in siblings.values():
            if other.id.container == log_id.container:
                self._note_exit(min(log, other, key=lambda one: one.id.restart), now)
        siblings[log_id] = log
        self._wake(log, now)
        if pod:
            self._describe(log, pod, now)
        return log

    def _follow(self, log_id: LogId) -> Tailer:
        name = f"{log_id.restart}.log"
        return Tailer(log_id.folder(self._root), name, log_id.folder(self._copies))

    def _describe(self, log: ContainerLog, pod: Pod, now: float) -> None:
        if not (found := treatment.treat_known(self._settings, self._node, log.id, pod)):
            if log.tailer.has_begun():
                self._set_aside[log.id] = msgspec.structs.replace(log.save(), treatment=None)
            return self.forget(log)
        if not log.admitted:
            self.awake[log.id] = log
        log.state.treatment, log.described = found, True
        if treatment.has_exited(log.id, pod):
            self._note_exit(log, now)
        return None

    def _treat_undescribed(self, log: ContainerLog, now: float) -> treatment.ShippingPolicy | None:
        settings, log_id = self._settings, log.id
        if known := log.state.treatment:
            install = settings.find_install(log_id.namespace)
            origin = msgspec.structs.replace(
                known.origin, cluster=settings.cluster, install=install
            )
            return msgspec.structs.replace(known, origin=origin)
        if treatment.may_be_excluded(settings, log_id.namespace):
            return None
        if said := log.find_announcement(now):
            self._announcements[log_id.uid] = said
            self.awake.update(self._by_pod[log_id.uid])
        if said := self._announcements.get(log_id.uid):
            return treatment.treat_announced(settings, self._node, log_id, said)
        return (
            None if settings.kubernetes else treatment.treat_unknown(settings, self._node, log_id)
        )

    def _note_exit(self, log: ContainerLog, now: float) -> None:
        if not log.exited:
            log.exited = True
            self._wake(log, now)

    def _wake(self, log: ContainerLog, now: float) -> None:
        log.changed_at = now
        self.awake[log.id] = log

    def _copy(self, log: ContainerLog) -> None:
        size = log.tailer.size() + 1
        if sum(other.copied_bytes for other in self) + size > self._settings.agent.spool_mib << 17:
            return  # Copies take at most an eighth as much as the spool. This log is still held.
        log.copied_bytes = size
        try:
            log.tailer.keep_copies()
        except OSError as error:
            logger.warning("cannot keep a copy of the log of pod %s: %s", log.id.pod, error)
