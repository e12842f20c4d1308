"""Reads the logs in rounds, so that a flood in one delays no other."""

from collections.abc import Callable, Iterable

from podlight.agent.files.discovery import LogId
from podlight.agent.lines.cri import parse_chunks
from podlight.agent.lines.table import Lines
from podlight.agent.logs.log import CHUNK_BYTES, ContainerLog
from podlight.agent.logs.policy import ShippingPolicy
from podlight.agent.logs.registry import PLUGIN_SECONDS, QUIET_SECONDS, LogRegistry
from podlight.agent.recorder import Recorder
from podlight.config.settings import Settings

_EXIT_SECONDS = 1
"""How long a log must be quiet after its container's exit, to count as ended."""


class LogReader:
    def __init__(
        self,
        settings: Settings,
        roster: LogRegistry,
        recorder: Recorder,
        finished: dict[LogId, float],
        is_congested: Callable[[str, bool, float], bool],
    ) -> None:
        self._settings = settings
        self._roster = roster
        self._recorder = recorder
        self._is_congested = is_congested
        self._round: dict[LogId, ContainerLog] = {}
        self._unread: dict[str, dict[LogId, int]] = {}
        self.finished = finished
        """When each deleted log was read to its end, for a successor that holds it too."""
        self.changed = False
        """There is something to save. Whoever saves it resets this."""
        self.hurry = False
        """The agent is stopping, so a log that has ended does not wait for stragglers."""

    def begin_round(self, now: float) -> None:
        """Queue every awake log, ahead of those that are working off a backlog."""
        fresh = {key: log for key, log in self._roster.awake.items() if key not in self._round}
        self._round = fresh | self._round
        for logs in self._unread.values():
            for log_id in [log_id for log_id in logs if log_id not in self._roster.awake]:
                del logs[log_id]
        for log in fresh.values():
            if log.tailer.behind:
                self._note_unread(log, now)

    def in_round(self) -> bool:
        return bool(self._round)

    def unread_windows(self) -> dict[str, int]:
        """By install, the window of the oldest line that is still to be read."""
        return {install: min(logs.values()) for install, logs in self._unread.items() if logs}

    def read_some(self, now: float) -> None:
        """Give the next logs their turn, up to about one chunk in all."""
        for (log, treatment), lines in self._visit_logs(now):
            self.changed = True
            log.changed_at, log.watched, log.state.closed = now, False, False
            self._check_gap(log, treatment)
            own = treatment.origin.attempt
            assembled = log.state.assembly.feed(lines, treatment.console, own, now)
            self._recorder.record(log, treatment, assembled, now)
            if not log.tailer.behind:
                self._settle(log, treatment, now, ended=False)
            self._note_unread(log, now)
            if log.tailer.behind:
                self._round[log.id] = log

    def _visit_logs(
        self, now: float
    ) -> Iterable[tuple[tuple[ContainerLog, ShippingPolicy], Lines]]:
        visits, chunks = [], []
        room = CHUNK_BYTES // 2
        while self._round and room > 0:
            log = self._round.pop(next(iter(self._round)))
            if self._roster.awake.get(log.id) is log and (treatment := self._prepare(log, now)):
                if chunk := log.read(final=self._has_ended(log, now)):
                    visits.append((log, treatment))
                    chunks.append(chunk)
                    room -= len(chunk)
                else:
                    self._idle(log, treatment, now)
        return zip(visits, parse_chunks(chunks), strict=True) if chunks else ()

    def _prepare(self, log: ContainerLog, now: float) -> ShippingPolicy | None:
        """The log's treatment, if it is to be read now."""
        admitted = log.admitted or self._roster.admit(log, now)
        if not admitted or not (treatment := log.state.treatment):
            self._note_unread(log, now)
            self._roster.keep_waiting(log, now)
            return None
        if not log.admitted:
            log.admitted = self.changed = True
            if not log.state.closed:
                self._recorder.begin(treatment, now)
        install = treatment.origin.install
        unread = self._unread.get(install, {})
        if log.id not in unread or self.hurry or not self._is_congested(install, False, now):
            return treatment
        holds_back = unread[log.id] == min(unread.values())
        waits = self._is_congested(install, holds_back, now) and not log.tailer.holds_deleted()
        return None if waits else treatment

    def _idle(self, log: ContainerLog, treatment: ShippingPolicy, now: float) -> None:
        """Nothing was there to read."""
        state = log.state
        self._note_unread(log, now)
        self._check_gap(log, treatment)
        ended = self._has_ended(log, now)
        self._settle(log, treatment, now, ended)
        if ended and not state.closed:
            state.closed = self.changed = True
            self._recorder.end(log, treatment)
        if ended and log.tailer.gone:
            self.finished[log.id] = now
            self.changed = True
            self._roster.forget(log)
        elif not state.assembly.holds_lines() and not log.tailer.gone:
            self._roster.rest(log, now)

    def _settle(
        self, log: ContainerLog, treatment: ShippingPolicy, now: float, ended: bool
    ) -> None:
        if (assembly := log.state.assembly).holds_lines():
            assembled = assembly.settle(treatment.console, treatment.origin.attempt, now, ended)
            self.changed |= bool(assembled.lines or assembled.signals)
            self._recorder.record(log, treatment, assembled, now)

    def _has_ended(self, log: ContainerLog, now: float) -> bool:
        if not (log.exited or log.tailer.gone):
            return False
        return self.hurry or now - log.changed_at >= (
            _EXIT_SECONDS if log.exited else QUIET_SECONDS
        )

    def _check_gap(self, log: ContainerLog, treatment: ShippingPolicy) -> None:
        if log.tailer.gap and not log.state.closed:
            self.changed = True
            self._recorder.note_gap(treatment)
        log.tailer.gap = False

    def _note_unread(self, log: ContainerLog, now: float) -> None:
        unread = self._unread.setdefault(self._settings.find_install(log.id.namespace) or "", {})
        expected = log.admitted or now < log.found_at + PLUGIN_SECONDS
        if log.tailer.behind and expected and (window := log.unread_window()):
            unread[log.id] = window
        else:
            unread.pop(log.id, None)
