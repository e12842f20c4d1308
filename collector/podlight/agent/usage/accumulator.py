"""Turns one pod's readings into its totals and peaks, and says when they are worth a fact."""

import re
from collections import Counter
from collections.abc import Collection, Mapping
from typing import TypeVar

from msgspec.structs import replace

from podlight.agent.usage.cgroups import CgroupReading, Throttling
from podlight.agent.usage.sockets import Traffic
from podlight.model.facts.curves import CurveBuilder
from podlight.model.facts.usage import Usage

REPORT_SECONDS = 60
"""A running pod reports this often."""
GROWTH_SECONDS = 10
"""It reports this soon after its start or its last report, if it has grown."""
EXIT_SECONDS = 4
"""After a container's exit, the pod's own end has this long to make one report of the two."""
MIN_SAMPLES = 4
"""The greatest of fewer samples says less about memory than the kernel's peak does."""

_CONTAINER_ID = re.compile("[0-9a-f]{64}")
_Figure = TypeVar("_Figure", int, float, Throttling)


class _OomKills:
    """Attributes a pod's OOM kills to its containers.

    A container that is killed as a whole loses its cgroup within milliseconds, unread. On cgroup
    v2 the pod's count keeps those kills, so what no other container accounts for is that one's.
    """

    def __init__(self) -> None:
        self.total: int | None = None
        self._counted: dict[str, int] = {}
        self._inferred: Counter[frozenset[str]] = Counter()
        """Kills by the groups that had just been removed when they showed in the pod's count."""

    def add(self, reading: CgroupReading, exited: Collection[str]) -> None:
        counts = reading.container_oom_kills
        self._counted |= {group: count for group, count in counts.items() if count}
        known = sum(self._counted.values()) + self._inferred.total()
        if (rest := (reading.oom_kills or 0) - known) > 0:
            removed = {group for group, count in counts.items() if count is None}
            self._inferred[frozenset(removed.union(exited))] += rest
        # On v1 a kill may go unseen, so none seen is not none.
        self.total = _most(self.total, _most(reading.oom_kills, known or None))

    def by_container(self, names: Mapping[str, str]) -> dict[str, int] | None:
        """Return the kills by container name, given *names* by id, or None if any is in doubt."""
        kills: Counter[str] = Counter()
        counted = {frozenset([group]): count for group, count in self._counted.items()}
        for groups, count in (*counted.items(), *self._inferred.items()):
            # The sandbox's group has no name in the pod's status.
            found = {names.get(one) for group in groups for one in _CONTAINER_ID.findall(group)}
            if len(named := [name for name in found if name]) != 1:
                return None
            kills[named[0]] += count
        return None if self.total is None else dict(kills)


class UsageAccumulator:
    """Accumulates one pod's readings. Times are monotonic seconds, but *wall* is Unix time."""

    def __init__(self, now: float, wall: float = 0) -> None:
        self._began = now
        self._curves = CurveBuilder(wall)
        self.usage = self._reported = Usage()
        self._reported_at = now
        self._due = now + REPORT_SECONDS
        self._samples = 0
        self._oom_kills = _OomKills()
        self._throttling: Throttling | None = None
        self._last_cpu: tuple[float, float] | None = None

    def add(
        self,
        now: float,
        reading: CgroupReading,
        traffic: Traffic | None,
        exited: Collection[str] = (),
    ) -> None:
        """Take in a sample, or the reading made when the groups in *exited* were removed."""
        self._oom_kills.add(reading, exited)
        old = self.usage
        self._samples += not exited and reading.anon_bytes is not None
        self._throttling = throttling = _most(self._throttling, reading.throttling)
        received, sent, connections = traffic or (None, None, None)
        cores = self._measure_cores(now, reading.cpu_seconds)
        self.usage = Usage(
            cpu_seconds=_most(old.cpu_seconds, reading.cpu_seconds),
            cores=cores,
            peak_cores=_most(old.peak_cores, cores),
            periods=throttling.periods if throttling else None,
            throttled_periods=throttling.throttled_periods if throttling else None,
            throttled_seconds=throttling.seconds if throttling else None,
            memory_bytes=reading.anon_bytes,
            peak_anon_bytes=_most(old.peak_anon_bytes, reading.anon_bytes),
            peak_kernel_bytes=_most(old.peak_kernel_bytes, reading.peak_bytes),
            oom_kills=self._oom_kills.total,
            disk_read_bytes=_most(old.disk_read_bytes, reading.disk_read_bytes),
            disk_written_bytes=_most(old.disk_written_bytes, reading.disk_written_bytes),
            network_received_bytes=_most(old.network_received_bytes, received),
            network_sent_bytes=_most(old.network_sent_bytes, sent),
            connections=connections,
            # At an exit the connections are closed, which says nothing of how many there were.
            peak_connections=_most(old.peak_connections, None if exited else connections),
        )
        if exited:
            self._due = min(self._due, now + EXIT_SECONDS)
        else:
            self._curves.add(now - self._began, reading.anon_bytes, cores, connections)
            self._note_growth()

    def add_connections(self, count: int) -> None:
        peak = _most(self.usage.peak_connections, count)
        self.usage = replace(self.usage, connections=count, peak_connections=peak)
        self._curves.add(0, connections=count)  # It belongs to the latest sample.
        self._note_growth()

    def is_due(self, now: float) -> bool:
        return now >= self._due

    def report(
        self, now: float, names: Mapping[str, str] = {}, *, final: bool = False
    ) -> Usage | None:
        """Return the usage to publish, if anything was read. *names* are the containers' by id."""
        self._reported, self._reported_at, self._due = self.usage, now, now + REPORT_SECONDS
        usage = self.usage
        if usage == Usage():
            return None
        if self._samples < MIN_SAMPLES and usage.peak_kernel_bytes is not None:
            usage = replace(usage, peak_anon_bytes=None)
        if final:
            usage = replace(usage, final=True, cores=None, memory_bytes=None, connections=None)
        kills = self._oom_kills.by_container(names)
        return replace(usage, container_oom_kills=kills, curves=self._curves.build())

    def _note_growth(self) -> None:
        if _has_grown(self._reported, self.usage):
            self._due = min(self._due, self._reported_at + GROWTH_SECONDS)

    def _measure_cores(self, now: float, cpu_seconds: float | None) -> float | None:
        if cpu_seconds is None:
            return None
        since, before = self._last_cpu = self._last_cpu or (now, cpu_seconds)
        if now - since < 0.9:  # Over less, a few scheduler ticks would make a false peak.
            return self.usage.cores
        self._last_cpu = now, cpu_seconds
        return round(max(cpu_seconds - before, 0) / (now - since), 3)


def _most(old: _Figure | None, new: _Figure | None) -> _Figure | None:
    return new if old is None or (new is not None and new > old) else old


def _has_grown(reported: Usage, usage: Usage) -> bool:
    return (
        (usage.peak_anon_bytes or 0) > (reported.peak_anon_bytes or 0) * 1.2
        or (usage.peak_connections or 0) > (reported.peak_connections or 0)
        or (usage.oom_kills or 0) > (reported.oom_kills or 0)
    )
