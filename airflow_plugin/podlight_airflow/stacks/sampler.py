"""Samples a task's stacks from a thread in its own process, without its being able to tell."""

import _signal  # type: ignore[import-not-found]
import ctypes
import functools
import gc
import os
import resource
import select
import sys
import threading
import time
import traceback
from collections.abc import Callable, Iterator
from itertools import accumulate, chain, islice, repeat, starmap, takewhile
from operator import attrgetter
from types import CodeType, FrameType
from typing import Any

from podlight_airflow.guard import suppress_errors
from podlight_airflow.stacks import dumps, waits
from podlight_airflow.stacks.buffer import (
    DESCRIBE_WAIT,
    SAMPLE_NOW,
    RawFrame,
    SampleWriter,
    SharedFiles,
    StackSample,
    ThreadSample,
    libc,
)
from podlight_airflow.threads import (
    Latch,
    create_reentrant_lock,
    get_ident,
    read_all_frames,
    start_thread,
)

MIN_INTERVAL = 0.025
MAX_BUSY_INTERVAL = 0.25
MAX_IDLE_INTERVAL = 1.0
MAX_CPU_SHARE = 0.005
"""Deep stacks and many threads make a sample dear, and then the samples rarer."""
MAX_FRAMES = 128
MAX_THREADS = 16

_GOLDEN_RATIO = 0.6180339887
_NO_COLLECTION = 2**31 - 1
"""A threshold that the garbage collector never reaches."""
_read_position = attrgetter("f_code", "f_lasti", "f_lineno")
_Position = tuple[CodeType, int, int | None]
_NEED_ONE_THREAD = ("fork", "forkpty", "unshare", "setns")
"""From Python 3.12 the first two warn in a process that has threads, and the others fail."""
_python = ctypes.PyDLL(None)
_python.PyThreadState_Get.restype = ctypes.c_void_p
_python.PyThreadState_EnterTracing.argtypes = [ctypes.c_void_p]


class StackSampler:
    """Runs the sampling thread. Create it in the thread that will run the task."""

    def __init__(self, address: str) -> None:
        self._files = SharedFiles.create()
        self._writer = SampleWriter(self._files.samples)
        self._inode = os.fstat(self._files.samples).st_ino
        self._pid = os.getpid()
        self._main = get_ident()
        self._main_native_id = threading.get_native_id()
        self._callers: set[FrameType | None] = {None}
        """Where a walk up a stack ends."""
        self._callers.update(frame for frame, _ in traceback.walk_stack(sys._getframe()))
        self._threshold = gc.get_threshold()[0]
        self._began_at = self._idle_since = self._next_at = time.monotonic()
        self._last: StackSample | None = None
        self._thread_cpu: dict[int, float] = {}
        self._own_cpu = self._cost = self._phase = 0.0
        self._native_id = 0
        self._stopping = self._closed = False
        self._stopped: Latch | None = None
        self._lock = create_reentrant_lock()
        self._files.send(address)
        self._has_signal = dumps.install_handlers(self._files.dumps)
        os.register_at_fork(after_in_child=self._resume_collection)
        for name in _NEED_ONE_THREAD:
            if hasattr(os, name):
                setattr(os, name, self._pause_during(getattr(os, name)))
        self._start()

    def record_error(self, error: BaseException) -> None:
        """End with the stack that *error* interrupted."""
        self.close()
        frames = [
            (_clean(frame.f_code.co_filename), frame.f_code.co_qualname, line or 0)
            for frame, line in traceback.walk_tb(error.__traceback__)
            if frame not in self._callers
        ]
        if os.getpid() == self._pid:
            thread = ThreadSample(self._main, 0, 0, tuple(frames[::-1][:MAX_FRAMES]))
            self._writer.write(StackSample(time.monotonic(), 0, 0, 0, [thread], raised=True))

    def close(self) -> None:
        if os.getpid() == self._pid:
            self._closed = True
            self._stop()

    def _pause_during(self, function: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(function)
        def call(*args: Any, **kwargs: Any) -> Any:
            # gevent silences the warning, and waits for ever for a child that exits before its
            # first fork has returned. So that must not be delayed.
            by_gevent = sys._getframe(1).f_globals.get("__name__") == "gevent.os"
            is_off = self._closed or os.getpid() != self._pid
            if by_gevent or is_off or not self._lock.acquire(timeout=1):
                return function(*args, **kwargs)
            try:
                self._stop()
                return function(*args, **kwargs)
            finally:
                if os.getpid() == self._pid:
                    try:
                        self._start()
                    finally:
                        self._lock.release()

        return call

    def _start(self) -> None:
        self._stopping = self._closed
        if self._closed or (self._stopped and not self._stopped.wait(0)):
            return
        sampled = Latch()
        # The thread inherits this mask, so the kernel never gives it a signal of the task's.
        mask = _signal.pthread_sigmask(_signal.SIG_BLOCK, ())
        try:
            _signal.pthread_sigmask(_signal.SIG_BLOCK, _signal.valid_signals())
            self._stopped = start_thread(lambda: self._run(sampled), setup=_hide_thread())
        except RuntimeError:  # The container may have no process id to spare.
            return
        finally:
            _signal.pthread_sigmask(_signal.SIG_SETMASK, mask)
        # The task's next call may keep the GIL, and only a sample names the thread that can dump.
        sampled.wait(1)

    def _stop(self) -> None:
        self._stopping = True
        if not self._stopped or not self._has_files():
            return
        self._files.add_request(SAMPLE_NOW)
        deadline = time.monotonic() + 1
        if self._stopped.wait(1):
            # The kernel counts the thread for a moment longer.
            path = f"/proc/self/task/{self._native_id}"
            while os.path.exists(path) and time.monotonic() < deadline:
                libc.usleep(50)

    def _has_files(self) -> bool:
        """A task may close every descriptor, as a daemon does."""
        try:
            os.fstat(self._files.wake)
            return os.fstat(self._files.samples).st_ino == self._inode
        except OSError:
            return False

    def _run(self, sampled: Latch) -> None:
        self._native_id = threading.get_native_id()
        self._thread_cpu[get_ident()] = 0
        with suppress_errors("sample the task's stack"):
            if self._has_signal:
                _signal.pthread_sigmask(_signal.SIG_UNBLOCK, [dumps.SIGNAL])
            self._sample_until_stopped(sampled)

    def _sample_until_stopped(self, sampled: Latch) -> None:
        try:
            self._answer_without_collection(woken=False)
        finally:
            sampled.set()
        # gevent replaces select.poll. The second number is a pollfd's `events` and `revents`.
        pollfd = (ctypes.c_int * 2)(self._files.wake, select.POLLIN)
        pointer, poll = ctypes.byref(pollfd), libc.poll
        while not self._stopping:
            delay = self._next_at - time.monotonic()
            woken = poll(pointer, 1, int(delay * 1000) if delay > 0 else 0) > 0
            self._answer_without_collection(woken)

    def _answer_without_collection(self, woken: bool) -> None:
        # A collection would run the task's finalizers in this thread, and in some releases of
        # Python 3.11 it can deadlock sys._current_frames. The task may run meanwhile, and
        # its own gc.disable could not be told from ours.
        if (threshold := gc.get_threshold()[0]) != _NO_COLLECTION:
            self._threshold = threshold
        gc.set_threshold(_NO_COLLECTION)
        try:
            self._answer(woken)
        finally:
            self._resume_collection()

    def _resume_collection(self) -> None:
        if gc.get_threshold()[0] == _NO_COLLECTION:
            gc.set_threshold(self._threshold)

    def _answer(self, woken: bool) -> None:
        """This never releases the GIL unannounced, or the parent might think a dump safe."""
        request = self._files.take_requests() if woken else SAMPLE_NOW
        if not request:
            self._closed = self._stopping = True
        if self._stopping:
            return
        if request >= DESCRIBE_WAIT:
            self._take_sample(allows_dump=False)
            self._take_sample(waits.describe_wait(self._main_native_id))
        else:
            self._take_sample()

    def _take_sample(self, wait: tuple[str, str] | None = None, allows_dump: bool = True) -> None:
        now, threads = time.monotonic(), self._read_threads()
        own, ident = time.thread_time(), get_ident()
        cost, self._thread_cpu[ident] = own - self._thread_cpu[ident], own
        self._own_cpu += cost
        self._cost += (min(cost, 0.005) - self._cost) / 16
        # Unlike a read of /proc, this keeps the GIL.
        usage = resource.getrusage(resource.RUSAGE_SELF)
        cpu, last = usage.ru_utime + usage.ru_stime - self._own_cpu, self._last
        if (
            not last
            or cpu - last.cpu_seconds > 0.02 * (now - last.at)
            or threads[0].frames != last.threads[0].frames
        ):
            self._idle_since = now
        interval = max(
            MIN_INTERVAL,
            self._cost / MAX_CPU_SHARE,
            min((now - self._began_at) / 1200, MAX_BUSY_INTERVAL),
            min((now - self._idle_since) / 12, MAX_IDLE_INTERVAL),
        )
        # Uneven intervals cannot fall in step with a loop. `random` is the task's to seed.
        self._phase = (self._phase + _GOLDEN_RATIO) % 1
        self._next_at = now + interval * (0.75 + self._phase / 2)
        has_signal = self._has_signal and _signal.getsignal(dumps.SIGNAL) == _signal.SIG_DFL
        target, peak = self._native_id if has_signal and allows_dump else 0, usage.ru_maxrss << 10
        self._last = StackSample(now, self._next_at, cpu, peak, threads, target, wait=wait)
        self._writer.write(self._last)
        self._writer.wait_for_dump()

    def _read_threads(self) -> list[ThreadSample]:
        """The main thread, and those others that have used the most CPU since the last sample."""
        # No variable holds the iterator, so it too is freed before another thread can run.
        frames, own = dict(_iterate_stacks(self._callers)), get_ident()
        del frames[own]
        totals, found = {own: self._thread_cpu[own]}, []
        for ident in frames:
            if ident == self._main:
                native_id = self._main_native_id
            else:
                known = threading._active.get(ident)  # type: ignore[attr-defined]
                native_id = getattr(known, "_native_id", None) or 0
            totals[ident] = total = _read_thread_cpu(native_id)
            used = max(total - self._thread_cpu.get(ident, 0), 0)
            found.append((ident == self._main, used, ident, native_id))
        self._thread_cpu = totals
        found.sort(reverse=True)
        return [
            ThreadSample(ident, native_id, used, _name_frames(frames[ident]))
            for _, used, ident, native_id in found[:MAX_THREADS]
        ] or [ThreadSample(self._main, 0, 0, ())]


def _hide_thread() -> Iterator[object]:
    """Hide the consuming thread from profilers and tracers, which from Python 3.12 see them all."""
    return map(_python.PyThreadState_EnterTracing, starmap(_python.PyThreadState_Get, [()]))


def _iterate_stacks(callers: set[FrameType | None]) -> Iterator[tuple[int, list[_Position]]]:
    """Yield each thread's ident, and the positions of its frames up to the first of *callers*.

    Consuming this runs no bytecode, so the GIL cannot change hands while a frame is held. A held
    frame keeps its locals when it returns, and a file that the task has not closed stays unwritten.
    """
    idents = chain.from_iterable(starmap(read_all_frames, [()]))
    tops = chain.from_iterable(map(dict.values, starmap(read_all_frames, [()])))
    # For each thread in turn: top, top.f_back, top.f_back.f_back, ...
    names = map(chain, zip(tops), repeat(repeat("f_back")))
    walks: Any = map(accumulate, names, repeat(getattr))
    walks = map(takewhile, repeat(callers.isdisjoint), map(zip, walks))
    walks = map(islice, map(chain.from_iterable, walks), repeat(MAX_FRAMES))
    return zip(idents, map(list, map(map, repeat(_read_position), walks)), strict=False)


def _name_frames(positions: list[_Position]) -> tuple[RawFrame, ...]:
    # A thread hands the GIL over as it enters a function, which has then not run yet.
    if positions and positions[0][1] < 8 and positions[0][2] == positions[0][0].co_firstlineno:
        del positions[0]
    return tuple(
        [(_clean(code.co_filename), code.co_qualname, line or 0) for code, _, line in positions]
    )


def _clean(path: str) -> str:
    return path if path.isascii() else path.encode(errors="replace").decode()


def _read_thread_cpu(native_id: int) -> float:
    """pthread_getcpuclockid gives the same clock, but may crash if the thread has just ended."""
    try:
        return time.clock_gettime(~native_id << 3 | 6) if native_id else 0
    except OSError:
        return 0
