"""Decides from outside a process whether its frames stand still, so that a dump is safe.

`faulthandler` reads other threads' frames without a lock, and could crash if they changed. They
cannot while one native call keeps the GIL. Once a thread has asked for the GIL, the holder stops
when that call returns, and waits until another thread has taken it.
"""

import os
import time

import msgspec

_RUN_SECONDS = 0.005
"""Python code would have seen the request long before it had used this much CPU."""


class ThreadCounters(msgspec.Struct, frozen=True, order=True, gc=False):
    """What the kernel has counted of one thread."""

    cpu_seconds: float
    sleeps: int
    is_asleep: bool
    queued_seconds: float = 0
    """How long it has been ready to run and without a core."""


class GilWatch:
    """Follows a process's threads while its sampler is overdue."""

    def __init__(self, pid: int, sampler: int) -> None:
        self._pid = pid
        self._sampler = sampler
        self._before: dict[int, ThreadCounters] = {}
        self._since = 0.0
        self._has_asked = False

    def check(self, allow_waiters: bool) -> dict[int, float] | None:
        """Return each other thread's share of a core, if one native call keeps the GIL.

        A third thread that waits for the GIL might take it during the dump, should the call end
        just then. *allow_waiters* accepts that, for a task that is about to die or has long hung.
        """
        now, before = time.monotonic(), self._before
        try:
            after = read_counters(self._pid)
        except (OSError, IndexError, ValueError):
            return None
        if before.keys() != after.keys() or self._sampler not in after:
            self._restart(after, now)
            return None
        first, last = before[self._sampler], after[self._sampler]
        waits = last.sleeps - first.sleeps
        if not self._has_asked:
            # A thread asks for the GIL once it has waited 5 ms in vain. Shorter waits mean that
            # running Python code releases the GIL, and each time is first to take it back.
            awake = (
                last.cpu_seconds + last.queued_seconds - first.cpu_seconds - first.queued_seconds
            )
            if not first.is_asleep:
                self._restart(after, now)
            elif waits >= 3 and last.is_asleep:
                self._restart(after, now, has_asked=now - self._since - awake >= 0.0045 * waits)
            return None
        changes = {
            thread: ThreadCounters(
                one.cpu_seconds - before[thread].cpu_seconds,
                one.sleeps - before[thread].sleeps,
                one.is_asleep and before[thread].is_asleep,
            )
            for thread, one in after.items()
            if thread != self._sampler
        }
        if waits >= 2 and stands_still(list(changes.values()), allow_waiters):
            seconds = now - self._since
            return {thread: min(one.cpu_seconds / seconds, 1) for thread, one in changes.items()}
        if not allow_waiters and any(one.sleeps for one in changes.values()):
            self._restart(after, now)
        return None

    def _restart(
        self, counters: dict[int, ThreadCounters], now: float, has_asked: bool = False
    ) -> None:
        self._before, self._since, self._has_asked = counters, now, has_asked


def stands_still(changes: list[ThreadCounters], allow_waiters: bool) -> bool:
    """Whether no thread can be running Python code, by what each did since the GIL was requested.

    A thread that is awake and has had little CPU may have been preempted between two bytecodes.
    """
    busiest = max(changes, default=None)
    for one in changes:
        if one.cpu_seconds >= _RUN_SECONDS and (
            not one.sleeps or (allow_waiters and one is busiest)
        ):
            continue
        is_waiter = allow_waiters and one.cpu_seconds < 0.0002 * one.sleeps
        if not (is_waiter or (one.is_asleep and not one.sleeps)):
            return False
    return True


def read_counters(pid: int) -> dict[int, ThreadCounters]:
    """Return the counters of each thread of a process. This raises if one ends meanwhile."""
    counters = {}
    for thread in os.listdir(f"/proc/{pid}/task"):
        with open(f"/proc/{pid}/task/{thread}/schedstat", "rb", buffering=0) as file:
            cpu, queued = (int(one) / 1e9 for one in file.read(128).split()[:2])
        with open(f"/proc/{pid}/task/{thread}/status", "rb", buffering=0) as file:
            status = file.readall()
        sleeps = int(status.partition(b"\nvoluntary_ctxt_switches:")[2].split()[0])
        counters[int(thread)] = ThreadCounters(cpu, sleeps, b"\nState:\tS" in status, queued)
    return counters
