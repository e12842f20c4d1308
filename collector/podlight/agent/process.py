"""The agent as a process: its lock, its signals, its clock and its HTTP endpoints."""

import fcntl
import functools
import logging
import os
import select
import signal
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from podlight.agent.counters import Counters
from podlight.agent.endpoints import make_app
from podlight.agent.node import LocalNode
from podlight.agent.pipeline import Pipeline
from podlight.agent.ship.manager import SendThreads, connect
from podlight.agent.spool.checkpoint import check_format
from podlight.agent.startup import check_settings, open_lock, tune_process
from podlight.config.settings import Settings
from podlight.model.errors import PodlightError
from podlight.model.metrics import Sample
from podlight.net.server import serve

log = logging.getLogger(__name__)

_HOPELESS_SECONDS = 5
"""A stopping agent gives up once no store has taken anything for this long."""
_STUCK_SECONDS = 120


class AgentProcess:
    def __init__(self, settings: Settings) -> None:
        check_settings(settings)
        tune_process()
        self._settings = settings
        self._folder = Path(settings.state_dir) / "agent"
        self._lock = open_lock(self._folder)
        if not self._try_lock() and not settings.agent.take_over:
            raise PodlightError(f"another agent is using the state folder {settings.state_dir}")
        check_format(self._folder)  # Before turning ready, which stops the agent that can read it.
        self._epoch = 0.0
        self._woken, self._waker = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
        self._counters = Counters()
        self._node = LocalNode(settings, self._folder, self._counters, self._wake)
        self._pipeline: Pipeline | None = None
        self._executor = SendThreads()
        self._poll = select.poll()
        self._poll.register(self._woken, select.POLLIN)
        if inotify := self._node.roster.discovery.inotify:
            self._poll.register(inotify, select.POLLIN)
        self._stopping = False
        self._stepped_at = 0.0

    def run(self) -> bool:
        """Work until SIGTERM. Returns False if a request is still hanging."""
        signal.set_wakeup_fd(self._waker, warn_on_full_buffer=False)
        for number in (signal.SIGTERM, signal.SIGINT):
            signal.signal(number, self._stop)
        app = make_app(self._settings.cluster, self._samples, self._is_ready, self._is_alive)
        with serve(app, self._settings.agent.listen, threads=2):
            if self._node.watch:
                self._node.watch.start()
            self._wait(0)
            if not self._await_lock():
                return True
            pipeline = self._pipeline = self._open_pipeline()
            self._node.sampler.start()
            log.info("following %s", self._settings.agent.logs_dir)
            while not self._stopping:
                self._wait(pipeline.step(self._now(), self._executor, self._wake))
            self._drain(pipeline)
            idle = not pipeline.shipping.is_busy()
            if idle:
                self._lock.close()
        return idle

    def _await_lock(self) -> bool:
        if not self._try_lock():
            log.info("another agent has the state folder: holding the logs until it stops")
        while not self._stopping and not self._try_lock():
            self._wait(self._now() + 0.1)
            self._node.stand_by(self._now())
        return not self._stopping

    def _open_pipeline(self) -> Pipeline:
        boot = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
        node, now = self._node, self._now()
        node.update(now, files_changed=True)
        try:
            return Pipeline(
                self._settings,
                self._folder,
                boot,
                node.roster,
                node.pods,
                self._counters,
                functools.partial(connect, self._settings),
                now,
            )
        except OSError as error:
            raise PodlightError(f"cannot use {error.filename}: {error.strerror}") from None

    def _drain(self, pipeline: Pipeline) -> None:
        """Read what is there, and send for as long as the stores take it."""
        began = self._now()
        limit = self._settings.agent.drain_seconds
        self._node.sampler.stop()
        self._node.roster.scan(began, wake=False)
        pipeline.hurry(began)
        while (now := self._now()) < began + limit:
            # A moment's more reading lets a traceback that was just printed be completed.
            caught_up = now > began + 0.3 and not pipeline.reader.in_round()
            pipeline.reading &= not caught_up and now < began + limit / 2
            resume_at = pipeline.step(now, self._executor, self._wake)
            progressed_at = pipeline.shipping.progressed_at(now)
            hopeless = now - progressed_at > _HOPELESS_SECONDS
            if not pipeline.reading and (pipeline.has_nothing_to_send() or hopeless):
                break
            self._wait(min(resume_at, now + 0.05))
        pipeline.close(self._now())
        log.info("stopped, with %d bytes left in the spool", pipeline.spool.disk_bytes())

    def _wait(self, until: float) -> None:
        """Sleep until then, or until something happens, and take note of what did."""
        until = min(until, self._node.next_scan_at())
        ready = dict(self._poll.poll(max(until - self._now(), 0) * 1000))
        if ready.pop(self._woken, None):
            os.read(self._woken, 1 << 16)
        self._node.update(now := self._now(), files_changed=bool(ready))
        self._stepped_at = now

    def _try_lock(self) -> bool:
        try:
            fcntl.flock(self._lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return False
        return True

    def _now(self) -> float:
        """Unix time that never steps back, so that no change of the clock stalls a timer."""
        self._epoch = max(self._epoch, time.time() - time.monotonic())
        return self._epoch + time.monotonic()

    def _wake(self, *_: object) -> None:
        with suppress(BlockingIOError):
            os.write(self._waker, b"\0")

    def _stop(self, *_: object) -> None:
        self._stopping = True

    def _is_ready(self) -> bool:
        return self._stepped_at > 0

    def _is_alive(self) -> bool:
        return not self._stepped_at or self._now() - self._stepped_at < _STUCK_SECONDS

    def _samples(self) -> Iterator[Sample]:
        yield from self._counters.samples()
        yield from self._node.samples()
        if self._pipeline:
            yield from self._pipeline.samples(self._now())
