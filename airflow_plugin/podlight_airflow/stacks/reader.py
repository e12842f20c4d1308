"""Keeps a task's latest stacks and its profile, in the parent process."""

import os
import time

from msgspec.structs import replace

from podlight_airflow.stacks import dumps
from podlight_airflow.stacks.buffer import SAMPLE_NOW, SampleReader, SharedFiles, StackSample
from podlight_airflow.stacks.frames import locate
from podlight_airflow.stacks.gil import GilWatch
from podlight_airflow.stacks.profile import ProfileBuilder, find_busiest
from podlight_airflow.threads import Latch

_STEP_SECONDS = 0.003
_MIN_GROWTH = 2 << 20
_SAMPLER = os.path.join(os.path.dirname(__file__), "sampler.py")


class StackReader:
    """Reads the sampler's samples, and asks for a dump when the sampler cannot run."""

    def __init__(self, pid: int, files: SharedFiles, stop: Latch) -> None:
        self._pid = pid
        self._files = files
        self._stop = stop
        self._samples = SampleReader(files.samples)
        self._peak = self._dump_size = 0
        self._dumped_cores = 0.0
        self.profile = ProfileBuilder()
        self.latest: StackSample | None = None
        self.is_dump = False
        """The latest is a dump, and no sample since means that the same call still has the GIL."""
        self.busiest = 0
        """The ident of the thread to name."""
        self.allocating = 0
        """The ident of the thread that ran when the process's memory last reached a new peak."""
        self.allocated_at = 0.0

    def read(self) -> bool:
        """Take the new samples, and return whether there were any."""
        samples = self._samples.read()
        for sample in samples:
            self._add(sample)
            self.is_dump = False
        return bool(samples)

    def refresh(
        self, request: int = SAMPLE_NOW, seconds: float = 0.1, urgent: bool = False
    ) -> None:
        """Make `latest` the stack as it is now, if that can be done within *seconds*."""
        self.read()
        if not (last := self.latest) or last.raised:
            return
        self._files.add_request(request)
        deadline, watch = time.monotonic() + seconds, GilWatch(self._pid, last.signal_thread)
        while not self._stop.wait(_STEP_SECONDS) and (now := time.monotonic()) < deadline:
            if self.read():
                if request == SAMPLE_NOW or (self.latest and self.latest.wait):
                    return
                last = self.latest or last
                watch = GilWatch(self._pid, last.signal_thread)
            elif self.is_dump:
                cpu = last.cpu_seconds + self._dumped_cores * (now - last.at)
                self._add(replace(last, at=now, next_at=now, cpu_seconds=cpu))
                return
            elif last.signal_thread and (shares := watch.check(allow_waiters=urgent)):
                self._dump(last, shares)
                return

    def read_crash(self, has_exited: bool) -> bool:
        """If `faulthandler` wrote a stack as the process crashed, make that `latest`."""
        before, self._dump_size = self._dump_size, os.fstat(self._files.dumps).st_size
        if not self._dump_size or not (has_exited or before == self._dump_size):
            return False
        threads = dumps.take_dump(self._files.dumps, fatal=True)
        # A forked child's crash is written here too, but such a process has no sampler.
        paths = {frame[0] for one in threads for frame in one.frames}
        if not threads or not (has_exited or _SAMPLER in paths):
            return False
        now = time.monotonic()
        last = self.latest or StackSample(now, now, 0, 0, threads)
        main = last.threads[0].ident
        crashed = threads[0].ident if locate(threads[0].frames).is_own else main
        threads.sort(key=lambda one: one.ident != main)
        self._add(replace(last, at=now, threads=threads, wait=None))
        self.busiest = crashed
        return True

    def _dump(self, last: StackSample, shares: dict[int, float]) -> None:
        now, main = time.monotonic(), last.threads[0].ident
        # What the file already holds is a crash, which `read_crash` will take.
        if self.read() or os.fstat(self._files.dumps).st_size:
            return
        with self._samples.announce_dump():
            if self.read() or not dumps.request_dump(self._pid, last.signal_thread):
                return
        # The dump has no end mark, and comes in many small writes.
        size = 0
        for _ in range(100):
            self._stop.wait(_STEP_SECONDS)
            if size == (size := os.fstat(self._files.dumps).st_size) and size:
                break
        threads = dumps.take_dump(self._files.dumps)
        if not any(one.ident == main for one in threads):
            return
        native_ids = {one.ident: one.native_id for one in last.threads}
        unseen = max((shares[one] for one in shares.keys() - native_ids.values()), default=0)
        for thread in threads:
            thread.native_id = native_ids.get(thread.ident, 0)
            thread.cpu_seconds = shares.get(thread.native_id, unseen) * (now - last.at)
        threads.sort(key=lambda one: (one.ident != main, -one.cpu_seconds))
        self._dumped_cores = max(shares.values())
        cpu = last.cpu_seconds + self._dumped_cores * (now - last.at)
        self._add(replace(last, at=now, next_at=now, cpu_seconds=cpu, threads=threads, wait=None))
        self.is_dump = True
        self._note_allocation()

    def _add(self, sample: StackSample) -> None:
        last, self.latest = self.latest or sample, sample
        if sample.raised:
            self.busiest = self.allocating = sample.threads[0].ident
            return
        if sample.at - last.at > _STEP_SECONDS or not self.busiest:
            self.busiest = find_busiest(sample, (sample.at - last.at) / 20).ident
        self._peak = self._peak or sample.peak_rss_bytes
        if sample.peak_rss_bytes >= self._peak + _MIN_GROWTH:
            self._peak, self.allocated_at = sample.peak_rss_bytes, sample.at
            self._note_allocation()
        self.profile.add(sample)

    def _note_allocation(self) -> None:
        # Between two close samples no thread may have had a core.
        if self.latest and (thread := find_busiest(self.latest)).cpu_seconds:
            self.allocating = thread.ident
