"""Samples pods in a thread of its own, and reports their usage."""

import logging
import os
import select
import threading
import time
from collections.abc import Callable, Collection, Iterable, Mapping
from contextlib import closing

from podlight.agent.usage.accumulator import UsageAccumulator
from podlight.agent.usage.cgroups import Cgroups
from podlight.agent.usage.sockets import Sockets
from podlight.agent.usage.watch import CgroupChange, CgroupWatch
from podlight.config.sampling import Sampling
from podlight.model.facts.usage import Usage
from podlight.model.metrics import Sample
from podlight.model.metrics import usage as metrics

log = logging.getLogger(__name__)

RETRY_SECONDS = 10
MAX_UNCLAIMED = 1000
"""How many ended pods' totals are kept, for a `track` that comes late."""
_HEADROOM = 0.8


class Sampler:
    """Calls *report* with a tracked pod's UID and usage, from its own thread. It never raises."""

    def __init__(self, settings: Sampling, report: Callable[[str, Usage], None]) -> None:
        self._settings = settings
        self._report = report
        self._cgroups = Cgroups(settings.cgroup_dir, settings.proc_dir)
        self._sockets = Sockets(settings.proc_dir, settings.database_ports)
        self._tracked: dict[str, Mapping[str, str]] = {}
        self._accumulators: dict[str, UsageAccumulator] = {}
        self._ended: dict[str, UsageAccumulator] = {}
        self._thread = threading.Thread(target=self._run, name="sampler", daemon=True)
        self._stopping = threading.Event()
        self._wake = -1
        self._readable = False
        self._errors = {"cgroup": 0, "sockets": 0}
        self._interval: float = settings.interval_seconds
        self._sampled = 0
        self._cpu_seconds = 0.0

    def start(self) -> None:
        if self._settings.enabled:
            self._wake = os.eventfd(0)
            self._thread.start()

    def stop(self) -> None:
        """Report the peaks that the next agent could not know, and end the thread."""
        if self._thread.is_alive():
            self._stopping.set()
            os.eventfd_write(self._wake, 1)
            self._thread.join()
            os.close(self._wake)

    def track(self, uid: str, names: Mapping[str, str] = {}) -> None:
        """Report on this pod, even if it has just ended. *names* are its containers' by id."""
        self._tracked[uid] = {**self._tracked.get(uid, {}), **names}

    def forget(self, uid: str) -> None:
        self._tracked.pop(uid, None)

    def samples(self) -> Iterable[Sample]:
        if self._settings.enabled:
            yield metrics.CGROUPS_READABLE, (), float(self._readable)
            yield metrics.SAMPLED_PODS, (), self._sampled
            yield metrics.SAMPLING_INTERVAL, (), self._interval
            yield metrics.SAMPLING_CPU, (), self._cpu_seconds
            for source, count in self._errors.items():
                yield metrics.SAMPLING_ERRORS, (source,), count

    def _run(self) -> None:
        while not self._stopping.is_set():
            try:
                with closing(CgroupWatch(self._cgroups)) as watch:
                    self._follow(watch)
            except Exception:
                log.exception("sampling failed, and starts again in %d s", RETRY_SECONDS)
                self._readable = False
                self._errors["cgroup"] += 1
                self._stopping.wait(RETRY_SECONDS)

    def _follow(self, watch: CgroupWatch) -> None:
        events = select.poll()
        events.register(watch, select.POLLIN)
        events.register(self._wake, select.POLLIN)
        scan_at = round_at = 0.0
        while not self._stopping.is_set():
            now = time.monotonic()
            if not watch.is_complete and now >= scan_at:
                scan_at = now + RETRY_SECONDS
                self._apply(watch, watch.scan())
            self._readable = watch.is_complete
            if now >= round_at:
                self._sample_all(watch, events)
                round_at = now + self._interval
            self._report_due(lambda totals: totals.is_due(time.monotonic()))
            # Events are not looked for again at once, or a busy node would spend the budget here.
            if events.poll(min(max(round_at - time.monotonic(), 0), 1) * 1000):
                self._apply(watch, watch.read_changes())
                self._stopping.wait(0.05)
        self._report_due(lambda totals: True)

    def _sample_all(self, watch: CgroupWatch, events: select.poll) -> None:
        uids = self._tracked.copy().keys() & watch.pods.keys()
        self._sampled = len(uids)
        self._sockets.expire()
        if uids and not self._sockets.is_readable():
            self._errors["sockets"] += len(uids)
        for uid in uids:
            self._catch_up(watch, events)
            self._read(watch, uid)
        # One count of sockets can cost ten times all else of a pod, so those get half the budget.
        cores = self._settings.budget_millicores / 1000 * _HEADROOM
        allowed = time.thread_time() + cores * self._interval / 2
        for uid in self._sockets.list_changed(uids, time.monotonic()):
            self._catch_up(watch, events)
            if (count := self._sockets.count(uid, time.monotonic())) is not None:
                self._accumulators[uid].add_connections(count)
            if time.thread_time() > allowed:
                break
        spent, self._cpu_seconds = self._cpu_seconds, time.thread_time()
        needed = (self._cpu_seconds - spent) / cores if uids else 0
        # What pods' exits cost grows with the interval, so it must not stretch without end.
        self._interval = max(self._settings.interval_seconds, min(needed, 60))

    def _catch_up(self, watch: CgroupWatch, events: select.poll) -> None:
        """A round can be long on a busy agent, and an ended pod's cgroup stays only a second."""
        if events.poll(0):
            self._apply(watch, watch.read_changes())

    def _apply(self, watch: CgroupWatch, changes: Iterable[CgroupChange]) -> None:
        for uid, exited in changes:
            if exited:
                self._sockets.expire()
                self._read(watch, uid, exited)
                continue
            self._sockets.forget(uid)
            if totals := self._accumulators.pop(uid, None):
                self._ended[uid] = totals
                if len(self._ended) > MAX_UNCLAIMED:
                    del self._ended[next(iter(self._ended))]

    def _read(self, watch: CgroupWatch, uid: str, exited: Collection[str] = ()) -> None:
        if not (pod := watch.pods.get(uid)):
            return
        reading = self._cgroups.read(pod.group, pod.containers)
        now = time.monotonic()
        # A pod with no container is being made or removed, one controller at a time.
        if pod.containers and not exited and None in (reading.cpu_seconds, reading.anon_bytes):
            self._errors["cgroup"] += 1
        if uid not in self._accumulators:
            self._accumulators[uid] = UsageAccumulator(now, time.time())
        self._accumulators[uid].add(now, reading, self._sockets.read(uid), exited)

    def _report_due(self, is_due: Callable[[UsageAccumulator], bool]) -> None:
        for uid, names in self._tracked.copy().items():
            ended = self._ended.pop(uid, None)
            totals = ended or self._accumulators.get(uid)
            due = totals and (ended or is_due(totals))
            if (
                totals
                and due
                and (usage := totals.report(time.monotonic(), names, final=bool(ended)))
            ):
                self._report(uid, usage)
