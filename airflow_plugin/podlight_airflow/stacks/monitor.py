"""Decides, in the parent process, when a task's stack and profile are worth reporting."""

import math
import signal
import time
from collections import deque
from datetime import UTC, datetime
from functools import cached_property
from typing import TYPE_CHECKING, Any

from msgspec.structs import replace

from podlight.model.facts.curves import CurveBuilder
from podlight.model.facts.stacks import Sampled, StackSampled, ThreadStack, limit_size
from podlight_airflow.console import is_executor_pod
from podlight_airflow.guard import suppress_errors
from podlight_airflow.stacks.buffer import DESCRIBE_WAIT, SharedFiles
from podlight_airflow.stacks.usage import CgroupMemory, ProcessUsage, list_processes
from podlight_airflow.threads import Latch, start_thread

if TYPE_CHECKING:
    from podlight_airflow.attempt_log import AttemptLog
    from podlight_airflow.stacks.reader import StackReader

MIN_PROFILE_SECONDS = 5
MAX_REPORT_INTERVAL = 300
MAX_POLL_SECONDS = 0.5
FASTEST_GROWTH = 3e9
"""Bytes a second. Memory is read often enough to see growth this fast before the limit."""
NEAR_LIMIT = 0.8
_FIRST_READ_SECONDS = 1.5
"""The ring holds 3 s of samples. A briefer task that ends well never loads what reads them."""
_HUNG_SECONDS = 30
_PROCESS_SECONDS = 5
_MEMORY_STEP = 16 << 20
_WAIT_FIELDS = ("activity", "waiting_on", "address", "silent_since", "idle_since")


class TaskMonitor:
    """Follows one task's process from a thread, and writes its facts and its silent lines."""

    def __init__(
        self,
        pid: int,
        files: SharedFiles,
        log: "AttemptLog",
        started_at: float,
        silent_seconds: float,
    ) -> None:
        self._pid = pid
        self._log = log
        self._started_at = started_at
        self._silent_seconds = silent_seconds
        self._stop = Latch()
        self._files = files
        self._cgroup: CgroupMemory | None = None
        self._began_at = now = time.monotonic()

        self._processes: list[ProcessUsage] = []
        self._memory: deque[tuple[float, int]] = deque(maxlen=512)
        """Each level that the processes' memory had, with the last time that it had it."""
        self._changed_at = self._listed_at = now
        self._curves = None if is_executor_pod() else CurveBuilder(started_at)
        """The agent draws those of a pod that has one task."""
        self._cpu = now, 0.0
        self._idle_since: float | None = None
        self._used = now, 0
        self._used_when_listed = self._rss_when_listed = 0
        self._warned_at, self._warned_bytes = -math.inf, 0

        self._records = log.records_written
        self._printed_at = now
        self._silence_due = self._line_due = now + silent_seconds
        self._line_interval = silent_seconds
        self._described: object = None
        self._last_silent: StackSampled | None = None
        self._silent_until = now

        self._sent: StackSampled | None = None
        self._sent_at = self._profiled_at = now
        self._stall_checked_at = now
        self._has_crashed = False
        self._done = start_thread(self._run)

    @cached_property
    def _stacks(self) -> "StackReader":
        from podlight_airflow.stacks.reader import StackReader

        return StackReader(self._pid, self._files, self._stop)

    def close(self, signal_number: int | None, timed_out: bool, interrupted: bool) -> None:
        """Report the profile, and the last stack if the task's code did not end by itself."""
        self._stop.set()
        if not self._done.wait(2):
            return
        try:
            if signal_number or timed_out or interrupted:
                self._report_interruption(signal_number, timed_out)
            if time.monotonic() - self._began_at > MIN_PROFILE_SECONDS - 1:
                self._stacks.read()
                self._send_profile()
        finally:
            self._files.close()
            if self._cgroup:
                self._cgroup.close()

    def _report_interruption(self, signal_number: int | None, timed_out: bool) -> None:
        from podlight_airflow.stacks.dumps import FATAL_SIGNALS

        self._stacks.read()
        if crashed := signal_number in FATAL_SIGNALS:
            self._stacks.read_crash(has_exited=True)
        if (latest := self._stacks.latest) and not self._has_crashed:
            reason = "crash" if crashed else "timeout" if timed_out else "killed"
            grew = signal_number == signal.SIGKILL and self._is_allocating(latest.at)
            stack, silent = self._describe(reason, allocating=grew), self._last_silent
            # Airflow prints as it stops a task, which ends the silence just before the task.
            if silent and _is_same_line(stack, silent) and latest.at < self._silent_until + 5:
                stack = replace(stack, **{name: getattr(silent, name) for name in _WAIT_FIELDS})
            self._send_stack(stack)

    @suppress_errors("follow the task's stack")
    def _run(self) -> None:
        self._cgroup = CgroupMemory.find(self._pid)
        self._list_processes(now := time.monotonic())
        self._cpu = now, sum(one.cpu_seconds for one in self._processes)
        delay, next_check = 0.02, now + min(_FIRST_READ_SECONDS, self._silent_seconds / 4)
        while not self._stop.wait(delay):
            now = time.monotonic()
            delay = min(self._check_memory(now), self._silent_seconds / 4)
            if now >= next_check:
                next_check = now + min(MAX_POLL_SECONDS * 0.9, self._silent_seconds / 4)
                self._check_stack(now)
                self._check_silence(now)

    def _check_memory(self, now: float) -> float:
        """Send the stack if the limit is near, as the kernel may kill this process too.

        Return the seconds until the next check.
        """
        if not self._cgroup:
            return MAX_POLL_SECONDS
        (then, before), limit = self._used, self._cgroup.limit
        used = self._cgroup.read()
        self._used = now, used
        # Where the last interval was long, the growth may have begun only at its end.
        soon = used + (used - before) / min(now - then, 0.1) if before else used
        is_near = used > before and (used >= NEAR_LIMIT * limit or soon >= limit)
        is_due = is_near and (used > self._warned_bytes + limit / 100 or now > self._warned_at + 1)
        if is_due or abs(used - self._used_when_listed) > max(_MEMORY_STEP, used / 16):
            self._list_processes(now)
            rss = self._rss_when_listed
            self._used_when_listed, self._rss_when_listed = used, self._sum_rss()
            # On a shared worker it may be another task that grows.
            if is_due and self._sum_rss() > rss:
                self._stacks.refresh(seconds=0.2, urgent=used > self._warned_bytes + limit / 100)
                self._warned_at, self._warned_bytes = now, max(used, self._warned_bytes)
                self._report_memory(now, limit)
        elif self._memory:
            self._memory[-1] = now, self._memory[-1][1]
        is_idle = self._idle_since is not None and used == before
        shortest = 0.125 if is_idle else 0.01 if is_near else 0.04
        return min(max((limit - used) / FASTEST_GROWTH, shortest), MAX_POLL_SECONDS)

    def _report_memory(self, now: float, limit: int) -> None:
        stack, sent = self._describe("memory", allocating=True), self._sent
        if (
            not sent
            or sent.reason != "memory"
            or _identify(stack) != _identify(sent)
            or (stack.memory_bytes or 0) > (sent.memory_bytes or 0) + limit / 20
            or now > self._sent_at + 30
        ):
            self._send_stack(stack)
            if now - self._profiled_at > (now - self._began_at) / 20:
                self._send_profile()

    def _check_stack(self, now: float) -> None:
        """Send the stack and the profile now and then, for a kill that nothing announces."""
        stacks, elapsed = self._stacks, now - self._began_at
        stacks.read()
        if stacks.read_crash(has_exited=False):
            from podlight_airflow.stacks.messages import describe_crash

            self._has_crashed = True
            self._send_stack(crash := self._describe("crash"))
            self._print(describe_crash(crash), "error")
        if stacks.allocated_at > self._listed_at:
            self._list_processes(now)
        if now - self._cpu[0] >= min(_PROCESS_SECONDS, self._silent_seconds / 4, elapsed / 2):
            self._measure_cpu(now)
        if not (latest := stacks.latest) or latest.raised or not self._processes:
            return
        overdue = now - latest.next_at
        if overdue > 0.25 and not stacks.is_dump and now - self._stall_checked_at > overdue / 2:
            self._stall_checked_at = now
            stacks.refresh()
        if elapsed < MIN_PROFILE_SECONDS:
            return
        is_old = now - self._profiled_at >= min(elapsed * 2 / 3, MAX_REPORT_INTERVAL)
        may_move = now - self._sent_at >= min(max(elapsed / 10, MIN_PROFILE_SECONDS), 60)
        if stacks.is_dump and is_old:
            stacks.refresh()
        is_old = is_old and stacks.profile.seconds > MIN_PROFILE_SECONDS
        if is_old:
            self._send_profile()
        if (is_old or may_move) and not self._described:
            stack = self._describe("periodic")
            if is_old or not self._sent or _identify(stack)[0] != _identify(self._sent)[0]:
                self._send_stack(stack)

    def _check_silence(self, now: float) -> None:
        if self._log.records_written != self._records:
            self._records, self._printed_at = self._log.records_written, now
            self._silent_until = min(self._silent_until, now)
            self._silence_due = self._line_due = now + self._silent_seconds
            self._described = None
            if self._sent and self._sent.silent_since is not None:
                self._send_stack(self._describe("periodic"))
        if now < self._silence_due or not self._processes:
            return
        silent = now - self._printed_at
        self._silence_due = now + min(max(self._silent_seconds, silent / 4), MAX_REPORT_INTERVAL)
        last_at = self._stacks.latest.at if self._stacks.latest else now
        self._stacks.refresh(DESCRIBE_WAIT, seconds=2, urgent=now - last_at > _HUNG_SECONDS)
        self._list_processes(now)
        stack = self._describe("silent")
        if not self._processes or self._log.records_written != self._records:
            return
        self._last_silent, self._silent_until = stack, math.inf
        if not self._described:
            self._line_interval = self._silent_seconds
        described = _identify(stack), stack.activity, stack.waiting_on, stack.address
        is_printed = described != self._described and now >= self._line_due
        if is_printed:
            self._described = described
            self._line_interval *= 2
            self._line_due = now + self._line_interval
        self._send_stack(stack)
        if is_printed:
            from podlight_airflow.stacks.messages import describe_silence

            self._print(describe_silence(stack, silent), "info")

    def _print(self, text: str, level: str) -> None:
        at = datetime.now(UTC).isoformat(timespec="microseconds")[:-6] + "Z"
        self._records += 1  # It does not end the task's silence.
        self._log.write({"timestamp": at, "level": level, "event": text, "logger": "podlight"})

    def _measure_cpu(self, now: float) -> None:
        self._list_processes(now)
        (then, before), total = self._cpu, sum(one.cpu_seconds for one in self._processes)
        self._cpu = now, total
        if self._curves and self._processes:
            cores = max(total - before, 0) / (now - then)
            self._curves.add(time.time() - self._started_at, cores=cores)
        # The kernel counts in ticks of 10 ms.
        if total - before > max(0.02 * (now - then), 0.015):
            self._idle_since = None
        elif self._idle_since is None:
            self._idle_since = then

    def _list_processes(self, now: float) -> None:
        self._processes, self._listed_at = list_processes(self._pid), now
        if rss := self._sum_rss():
            if self._curves:
                self._curves.add(time.time() - self._started_at, memory_bytes=rss)
            if self._memory and abs(rss - self._memory[-1][1]) < rss / 100:
                rss = self._memory.pop()[1]
            else:
                self._changed_at = now
            self._memory.append((now, rss))

    def _sum_rss(self) -> int:
        return sum(one.rss_bytes for one in self._processes)

    def _is_allocating(self, at: float) -> bool:
        return at - max(self._stacks.allocated_at, self._warned_at) < 2

    def _describe(self, reason: Any, allocating: bool = False) -> StackSampled:
        from podlight_airflow.stacks.frames import locate

        stacks, sample = self._stacks, self._stacks.latest
        named = stacks.allocating if allocating and stacks.allocating else stacks.busiest
        if reason == "silent" and self._idle_since is not None:
            named = 0
        threads = [
            (thread.ident == named, not number, location)
            for number, thread in enumerate(sample.threads if sample else ())
            if (location := locate(thread.frames)).is_own or (location.frames and not number)
        ]
        threads.sort(key=lambda one: not one[0])
        # A pool's threads are often all in one place.
        unique = {(main, one.frames): one for _, main, one in threads}
        is_busy = self._idle_since is None or allocating or reason == "crash"
        stack = StackSampled(
            started_at=self._started_at,
            sampled_at=_to_wall(sample.at if sample else time.monotonic()),
            reason=reason,
            threads=tuple(
                ThreadStack(one.frames, one.calling, main) for (main, _), one in unique.items()
            ),
            activity="busy" if is_busy else "idle",
            memory_limit_bytes=self._cgroup.limit if self._cgroup else None,
            **self._describe_memory(),
        )
        if reason == "silent" or (self._described and reason in ("periodic", "memory")):
            idle_since = None if self._idle_since is None else _to_wall(self._idle_since)
            stack = replace(stack, silent_since=_to_wall(self._printed_at), idle_since=idle_since)
        if not (sample and threads):
            return stack
        first, children = threads[0][2], self._processes[1:]
        function, address = sample.wait if sample.wait and threads[0][1] else ("", "")
        if first.between_pokes:
            return replace(stack, waiting_on="next_poke")
        if first.external == "pod":
            return replace(stack, external="pod")
        largest = max(children, key=lambda one: one.rss_bytes, default=None)
        if largest and allocating and largest.rss_bytes > self._processes[0].rss_bytes:
            return replace(stack, child=largest.name, external="process")
        if children and (first.external or "do_wait" in function or "pipe" in function):
            # A shell only waits in its turn.
            child = max(children, key=lambda one: (not one.has_children, one.cpu_seconds))
            return replace(stack, waiting_on="child", child=child.name, external="process")
        if stack.activity == "busy":
            return stack
        if address:
            return replace(stack, waiting_on="socket", address=address)
        kind = "lock" if "futex" in function else "sleep" if "nanosleep" in function else ""
        return replace(stack, waiting_on=kind)

    def _describe_memory(self) -> dict[str, Any]:
        if not self._memory:
            return {}
        at, rss = self._memory[-1]
        recent = [one for one in self._memory if one[0] > at - 600]
        least = min(level for _, level in recent)
        if rss - least < max(_MEMORY_STEP, rss / 5):
            return {"memory_bytes": rss}
        since, level = max(one for one in recent if one[1] <= least + (rss - least) / 20)
        seconds = round(max(self._changed_at - since, 0.01), 2)
        return {"memory_bytes": rss, "grew_from_bytes": level, "grew_seconds": seconds}

    def _send_stack(self, stack: StackSampled) -> None:
        if self._sent and stack.sampled_at <= self._sent.sampled_at:
            stack = replace(stack, sampled_at=round(self._sent.sampled_at + 0.001, 3))
        self._sent, self._sent_at = stack, time.monotonic()
        self._write(stack)

    def _send_profile(self) -> None:
        if self._stacks.profile.seconds > MIN_PROFILE_SECONDS:
            self._profiled_at = time.monotonic()
            self._write(self._stacks.profile.build(self._started_at, round(time.time(), 3)))
            if self._curves and (curves := self._curves.build()):
                self._log.console.write_fact(curves)

    def _write(self, fact: Sampled) -> None:
        self._log.console.write_fact(limit_size(fact))


def _identify(stack: StackSampled) -> tuple[object, ...]:
    """What must differ for a stack to be news. A busy task's line changes all the time."""
    if not stack.threads:
        return (None,)
    frame = stack.threads[0].frames[0]
    return (frame.function, frame.file), stack.activity == "idle" and frame.line, stack.child


def _is_same_line(one: StackSampled, other: StackSampled) -> bool:
    tops = [thread.frames[0] for stack in (one, other) for thread in stack.threads[:1]]
    return len(tops) == 2 and tops[0] == tops[1]


def _to_wall(monotonic: float) -> float:
    return round(time.time() - time.monotonic() + monotonic, 3)
