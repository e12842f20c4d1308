"""Runs the agent as a process, with its start-up checks, lock, signals and HTTP endpoints."""

import fcntl
import functools
import logging
import os
import resource
import select
import signal
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

from podlight.agent.clock import SteadyClock
from podlight.agent.lines.redaction import Redactor
from podlight.agent.node import LocalNode
from podlight.agent.pipeline import Pipeline
from podlight.agent.scrape_access import guard_metrics
from podlight.agent.ship.manager import SendThreads, connect
from podlight.agent.spool.checkpoint import check_format
from podlight.allocator import release_free_memory, tune_allocator
from podlight.config.base import Endpoint
from podlight.config.settings import Settings
from podlight.model.errors import PodlightError
from podlight.model.metrics import Sample
from podlight.net.http_routes import probe_route
from podlight.net.http_server import serve
from podlight.stores.registry import SET_A_STORE

log = logging.getLogger(__name__)

_STUCK_SECONDS = 120
_MIN_OPEN_FILES = 48
_TRIM_SECONDS = 5
_IDLE_CORES = 0.01


class AgentProcess:
    """One thread does all the work, and sleeps until a file, a pod or a request wakes it."""

    def __init__(self, settings: Settings) -> None:
        _raise_open_file_limit()
        _check_settings(settings)
        tune_allocator()
        self._settings = settings
        self._folder = Path(settings.state_dir) / "agent"
        self._lock = _open_lock(self._folder)
        if not self._try_lock() and not settings.agent.take_over:
            raise PodlightError(f"another agent is using the state folder {settings.state_dir}")
        check_format(self._folder)  # Before turning ready, which stops the agent that can read it.
        self._clock = SteadyClock()
        self._woken, self._waker = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
        self._node = LocalNode(settings, self._folder, self._wake, self._clock.to_wall)
        self._pipeline: Pipeline | None = None
        self._executor = SendThreads()
        self._poll = select.poll()
        self._poll.register(self._woken, select.POLLIN)
        if inotify := self._node.logs.discovery.inotify:
            self._poll.register(inotify, select.POLLIN)
        self._stopping = False
        self._stepped_at = 0.0
        self._trim_checked = self._clock.now(), time.process_time()

    def run(self) -> bool:
        """Work until SIGTERM. Returns False if a request is still hanging."""
        signal.set_wakeup_fd(self._waker, warn_on_full_buffer=False)
        for number in (signal.SIGTERM, signal.SIGINT):
            signal.signal(number, self._stop)
        routes = {
            "/metrics": guard_metrics(self._settings, self._samples),
            "/readyz": probe_route(lambda: self._stepped_at > 0),
            "/healthz": probe_route(self._is_alive),
        }
        with serve(routes, self._settings.agent.listen, max_connections=64):
            if self._node.watch:
                self._node.watch.start()
            self._wait(0)
            if not self._await_lock():
                return True
            pipeline = self._pipeline = self._open_pipeline()
            self._node.sampler.start()
            log.info("following %s", self._settings.agent.logs_dir)
            while not self._stopping:
                self._wait(pipeline.step(self._clock.now(), self._executor, self._wake))
                self._trim_if_idle()
            self._drain(pipeline)
            idle = not pipeline.stores.is_busy()
            if idle:
                self._lock.close()
        return idle

    def _await_lock(self) -> bool:
        if not self._try_lock():
            log.info("another agent has the state folder: holding the logs until it stops")
        while not self._stopping and not self._try_lock():
            self._wait(self._clock.now() + 0.1)
            self._node.logs.release_deleted(self._clock.now())
        return not self._stopping

    def _open_pipeline(self) -> Pipeline:
        settings, now = self._settings, self._clock.now()
        self._node.update(now, files_changed=True)
        try:
            boot = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
            open_writer = functools.partial(connect, settings)
            return Pipeline(settings, self._folder, boot, self._node, open_writer, now)
        except OSError as error:
            raise PodlightError(f"cannot use {error.filename}: {error.strerror}") from None

    def _drain(self, pipeline: Pipeline) -> None:
        """Read what is there, and send for as long as the stores take it."""
        self._node.sampler.stop()
        pipeline.stop(self._clock.now())
        while True:
            resume_at = pipeline.step(now := self._clock.now(), self._executor, self._wake)
            if pipeline.has_drained(now):
                break
            self._wait(min(resume_at, now + 0.05))
        pipeline.close(self._clock.now())
        log.info("stopped, with %d bytes left in the spool", pipeline.spool.disk_bytes())

    def _wait(self, until: float) -> None:
        """Sleep until then, or until something happens, and take note of what did."""
        until = min(until, self._node.next_scan_at())
        ready = dict(self._poll.poll(max(until - self._clock.now(), 0) * 1000))
        if ready.pop(self._woken, None):
            os.read(self._woken, 1 << 16)
        self._clock.follow_wall()
        self._node.update(now := self._clock.now(), files_changed=bool(ready))
        self._stepped_at = now

    def _trim_if_idle(self) -> None:
        """The heap keeps a backlog's buffers for reuse, which is of no use once that is over."""
        checked_at, cpu = self._trim_checked
        if (elapsed := self._stepped_at - checked_at) >= _TRIM_SECONDS:
            self._trim_checked = self._stepped_at, time.process_time()
            if self._trim_checked[1] - cpu < elapsed * _IDLE_CORES:
                release_free_memory()

    def _try_lock(self) -> bool:
        try:
            fcntl.flock(self._lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return False
        return True

    def _wake(self, *_: object) -> None:
        with suppress(BlockingIOError):
            os.write(self._waker, b"\0")

    def _stop(self, *_: object) -> None:
        self._stopping = True

    def _is_alive(self) -> bool:
        return not self._stepped_at or self._clock.now() - self._stepped_at < _STUCK_SECONDS

    def _samples(self) -> Iterator[Sample]:
        yield from self._node.samples()
        if self._pipeline:
            yield from self._pipeline.samples(self._clock.now())


def _check_settings(settings: Settings) -> None:
    """Refuse to start with settings that cannot work, and say what to change."""
    for name in list(filter(settings.collects_install, settings.installs)) or [""]:
        if not settings.resolve_install(name).stores():
            whose = f" for install {name}" if name else ""
            raise PodlightError(f"no store is set{whose}: {SET_A_STORE}")
    Redactor(settings.agent.redact)
    # An install's own missing Secret must not stop the others: its queue waits, and says why.
    for kind, store in settings.stores().items():
        if isinstance(store, Endpoint):
            _check_files(kind, store)
    try:
        os.listdir(settings.agent.logs_dir)
    except OSError as error:
        raise PodlightError(
            f"cannot read agent.logs_dir {settings.agent.logs_dir}: {error.strerror}"
        ) from None


def _check_files(kind: str, store: Endpoint) -> None:
    for key in ("token_file", "password_file", "ca_file", "cert_file", "key_file"):
        try:
            if file := getattr(store, key):
                Path(file).open("rb").close()
        except OSError as error:
            raise PodlightError(f"cannot read {kind}.{key} {file}: {error.strerror}") from None


def _open_lock(folder: Path) -> BinaryIO:
    """Make the agent's folder, which only it may read, and open the file that it locks."""
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        return (folder / "lock").open("ab")
    except OSError as error:
        raise PodlightError(
            f"cannot write to the state folder {folder.parent}: {error.strerror}"
        ) from None


def _raise_open_file_limit() -> None:
    """The agent holds every log open, and the usual soft limit is only 1,024."""
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    if most < _MIN_OPEN_FILES:
        raise PodlightError(
            f"the limit of open files is {most}, and the agent needs {_MIN_OPEN_FILES}, plus one"
            " for each log: raise it (ulimit -n)"
        )
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
