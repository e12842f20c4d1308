"""Reads the logs in turns, a chunk from each, so that a flood in one delays no other."""

from collections.abc import Callable

from podlight.agent.errors import ErrorReporter
from podlight.agent.files.discovery import LogId
from podlight.agent.lines.cri import parse_chunks
from podlight.agent.lines.table import Lines
from podlight.agent.logs.log import CHUNK_BYTES, ContainerLog, LogPhase
from podlight.agent.logs.policy import ShippingPolicy
from podlight.agent.logs.registry import PLUGIN_SECONDS, QUIET_SECONDS, LogRegistry
from podlight.agent.recorder import Recorder
from podlight.config.settings import Settings

MAX_UNFINISHED_BYTES = 8 << 20
"""The most that all logs together hold of partial lines, pieces of records and tracebacks."""
_EXIT_SECONDS = 1
"""How long a log must be quiet after its container's exit, to count as ended."""


class RoundRobinReader:
    """It takes each log through its phases, and gives what it reads to the recorder."""

    def __init__(
        self,
        settings: Settings,
        logs: LogRegistry,
        recorder: Recorder,
        errors: ErrorReporter,
        is_congested: Callable[[str, bool, float], bool],
        to_wall: Callable[[float], float],
    ) -> None:
        self._settings = settings
        self._logs = logs
        self._recorder = recorder
        self._errors = errors
        self._is_congested = is_congested
        self._to_wall = to_wall
        self._round: dict[LogId, ContainerLog] = {}
        self._unread: dict[str, dict[LogId, int]] = {}
        self._held_bytes: dict[ContainerLog, int] = {}
        self.revision = 0
        """It rises whenever there is something new to save."""

    def begin_round(self, now: float) -> None:
        """Queue every polled log, ahead of those that are working off a backlog."""
        polled = self._logs.polled
        fresh = {key: log for key, log in polled.items() if key not in self._round}
        self._round = fresh | self._round
        self._unread = {
            install: {log_id: window for log_id, window in logs.items() if log_id in polled}
            for install, logs in self._unread.items()
            if logs
        }
        for log in fresh.values():
            if log.tailer.behind:
                self._note_unread(log, now)

    def in_round(self) -> bool:
        return bool(self._round)

    def unread_windows(self) -> dict[str, int]:
        """Return, by install, the window of the oldest line that is still to be read."""
        return {install: min(logs.values()) for install, logs in self._unread.items() if logs}

    def read_some(self, now: float, stopping: bool) -> None:
        """Give the next logs their turn, up to about one chunk in all.

        An agent that is *stopping* waits neither for the API, nor for a store, nor for late lines.
        """
        turns, chunks = [], []
        room = CHUNK_BYTES // 2
        while self._round and room > 0:
            log = self._round.pop(next(iter(self._round)))
            try:
                if self._logs.polled.get(log.id) is log and (
                    policy := self._prepare(log, now, stopping)
                ):
                    ended = _has_ended(log, now, stopping)
                    if chunk := log.read(final=ended):
                        turns.append((log, policy))
                        chunks.append(chunk)
                        room -= len(chunk)
                    else:
                        self._handle_idle(log, policy, now, ended)
            except Exception as error:
                self._recover(log, error)
        try:
            tables = parse_chunks(chunks) if chunks else []
        except Exception:
            tables = []  # Each is parsed again alone, which shows whose chunk it was.
        for at, (log, policy) in enumerate(turns):
            try:
                lines = tables[at] if tables else parse_chunks([chunks[at]])[0]
                self._handle_lines(log, policy, lines, now)
            except Exception as error:
                self._recover(log, error)
        self._limit_unfinished(now)

    def _prepare(self, log: ContainerLog, now: float, stopping: bool) -> ShippingPolicy | None:
        """Return the log's policy, if it is to be read now."""
        ready = not log.is_waiting() or self._logs.can_admit(log, now, wait_for_api=not stopping)
        if not ready or not (policy := log.policy):
            self._note_unread(log, now)
            self._logs.keep_waiting(log, now)
            return None
        if log.is_waiting():
            self.revision += 1
            self._recorder.begin(log, policy, self._to_wall(now))
        install = policy.origin.install
        unread = self._unread.get(install, {})
        if log.id not in unread or stopping or not self._is_congested(install, False, now):
            return policy
        holds_back = unread[log.id] == min(unread.values())
        waits = self._is_congested(install, holds_back, now) and not log.tailer.holds_deleted()
        return None if waits else policy

    def _handle_lines(
        self, log: ContainerLog, policy: ShippingPolicy, lines: Lines, now: float
    ) -> None:
        self.revision += 1
        log.note_change(now)
        wall = self._to_wall(now)
        if log.take_gap():
            self._recorder.note_gap(policy)
        self._recorder.record(log, policy, log.assemble(policy, lines, wall), wall)
        self._note_unread(log, now)
        if log.tailer.behind:
            self._round[log.id] = log
            self._held_bytes[log] = log.held_bytes()
        else:
            self._flush(log, policy, now, everything=False)

    def _handle_idle(
        self, log: ContainerLog, policy: ShippingPolicy, now: float, ended: bool
    ) -> None:
        self._note_unread(log, now)
        if log.take_gap() and log.phase is not LogPhase.ENDED:
            self.revision += 1
            self._recorder.note_gap(policy)
        self._flush(log, policy, now, everything=ended)
        if ended and log.phase is not LogPhase.ENDED:
            self.revision += 1
            self._recorder.end(log, policy)
        if ended and log.tailer.gone:
            self.revision += 1
            self._logs.finish(log, now)
        elif log not in self._held_bytes and not log.tailer.gone:
            self._logs.stop_polling(log, now)

    def _flush(
        self, log: ContainerLog, policy: ShippingPolicy, now: float, everything: bool
    ) -> None:
        self._held_bytes.pop(log, None)
        if log.held_bytes():
            wall = self._to_wall(now)
            assembled = log.flush(policy, wall, everything)
            if assembled.lines or assembled.controls:
                self.revision += 1
                self._recorder.record(log, policy, assembled, wall)
            if held := log.held_bytes():
                self._held_bytes[log] = held

    def _limit_unfinished(self, now: float) -> None:
        """Past the limit, the logs that hold the most give out their lines as they are."""
        polled = self._logs.polled
        sizes = self._held_bytes = {
            log: size for log, size in self._held_bytes.items() if polled.get(log.id) is log
        }
        while sum(sizes.values()) > MAX_UNFINISHED_BYTES:
            log = max(sizes, key=sizes.__getitem__)
            try:
                if log.policy:
                    self._flush(log, log.policy, now, everything=True)
            except Exception as error:
                self._recover(log, error)
            sizes.pop(log, None)

    def _recover(self, log: ContainerLog, error: Exception) -> None:
        """Give up the chunk that failed, as a gap. The log goes on with its next chunk."""
        self._errors.report("log", log.id, error)
        self.revision += 1
        log.discard_unfinished()
        self._held_bytes.pop(log, None)
        if log.policy:
            self._recorder.note_gap(log.policy)

    def _note_unread(self, log: ContainerLog, now: float) -> None:
        unread = self._unread.setdefault(self._settings.name_install(log.id.namespace), {})
        expected = not log.is_waiting() or now < log.found_at + PLUGIN_SECONDS
        if log.tailer.behind and expected and (window := log.unread_window()):
            unread[log.id] = window
        else:
            unread.pop(log.id, None)


def _has_ended(log: ContainerLog, now: float, stopping: bool) -> bool:
    if not (log.exited or log.tailer.gone) or log.tailer.lacks_descriptors():
        return False
    return stopping or now - log.changed_at >= (_EXIT_SECONDS if log.exited else QUIET_SECONDS)
