"""Finds and reads pods' cgroups: v1 and v2, in the cgroupfs and systemd layouts.

A *group* is a cgroup's path within its hierarchy, such as `kubepods/burstable/pod<uid>`.
"""

import os
import re
from collections.abc import Collection, Mapping
from typing import NamedTuple

_POD = re.compile(r"pod([0-9a-f]{8}[0-9a-f_-]{24,28})")
_STACKED = re.compile(rb"(\d+) (?:device-mapper|md|mdp|loop)\n")


class Throttling(NamedTuple):
    """One cgroup's own throttling. The kernel does not add a child's to its parent's."""

    throttled_periods: int
    periods: int
    seconds: float


class CgroupReading(NamedTuple):
    """A pod's cgroup at one moment. None is a figure that could not be read."""

    cpu_seconds: float | None = None
    anon_bytes: int | None = None
    """What cannot be dropped to make room: anonymous and shared memory."""
    peak_bytes: int | None = None
    throttling: Throttling | None = None
    """That of the most throttled among the pod and its containers."""
    oom_kills: int | None = None
    """The pod's total, those of removed containers included. Only cgroup v2 has it."""
    disk_read_bytes: int | None = None
    disk_written_bytes: int | None = None
    container_oom_kills: Mapping[str, int | None] = {}
    """By the name of the container's group, with None for one that has just been removed."""


def find_pod_uid(path: str) -> str | None:
    """Return the UID in a path to or through a pod's cgroup. systemd writes its hyphens as `_`."""
    found = _POD.search(path)
    return found[1].replace("_", "-") if found else None


class Cgroups:
    """Reads the cgroups that are mounted at *root*."""

    def __init__(self, root: str, proc_dir: str) -> None:
        self._root = root
        self._v2 = os.path.exists(f"{root}/cgroup.controllers")
        self.tree = root if self._v2 else f"{root}/memory"
        """The hierarchy in which to look for groups."""
        # Bytes that pass through such a device are counted again on the disk beneath it.
        self._stacked = frozenset(_STACKED.findall(read_file(f"{proc_dir}/devices")))

    def find_parents(self) -> list[str]:
        """Return the groups that hold pods: the kubelet's, and one below for each QoS class."""
        tops = list_folders(self.tree)
        if not any("kubepods" in name for name in tops):
            # The kubelet was given a cgroup root, as in kind.
            tops = [f"{top}/{name}" for top in tops for name in list_folders(f"{self.tree}/{top}")]
        tops = [top for top in tops if "kubepods" in top]
        return tops + [
            f"{top}/{name}"
            for top in tops
            for name in list_folders(f"{self.tree}/{top}")
            if not find_pod_uid(name)
        ]

    def read(self, group: str, containers: Collection[str]) -> CgroupReading:
        """Read a pod's *group*, given the names of the groups in it."""
        children = [f"{group}/{name}" for name in containers]
        reading = self._read_v2(group, children) if self._v2 else self._read_v1(group, children)
        if reading.oom_kills == 0:
            return reading
        # These are read after the total, so that it holds no kill which they lack.
        file = "memory.events" if self._v2 else "memory.oom_control"
        kills = {
            name: find_number(read_file(f"{self.tree}/{group}/{name}/{file}"), b"oom_kill")
            for name in containers
        }
        return reading._replace(container_oom_kills=kills)

    def _read_v2(self, group: str, children: list[str]) -> CgroupReading:
        pod = f"{self._root}/{group}"
        cpu = [read_file(f"{self._root}/{one}/cpu.stat") for one in (group, *children)]
        used = find_number(cpu[0], b"usage_usec")
        disks = re.findall(rb"(\d+):.* rbytes=(\d+) wbytes=(\d+)", read_file(f"{pod}/io.stat"))
        return CgroupReading(
            None if used is None else used / 1e6,
            _add_memory(read_file(f"{pod}/memory.stat"), b"anon", b"shmem"),
            read_number(f"{pod}/memory.peak"),
            _find_throttling(cpu, b"throttled_usec", 1e6),
            find_number(read_file(f"{pod}/memory.events"), b"oom_kill"),
            *self._add_disks(disks),
        )

    def _read_v1(self, group: str, children: list[str]) -> CgroupReading:
        root = self._root
        cpu = [read_file(f"{root}/cpu/{one}/cpu.stat") for one in (group, *children)]
        used = read_number(f"{root}/cpuacct/{group}/cpuacct.usage")
        disks = re.findall(
            rb"(\d+):\d+ Read (\d+)\n\S+ Write (\d+)",
            read_file(f"{root}/blkio/{group}/blkio.throttle.io_service_bytes_recursive"),
        )
        memory = f"{root}/memory/{group}"
        return CgroupReading(
            None if used is None else used / 1e9,
            _add_memory(read_file(f"{memory}/memory.stat"), b"total_rss", b"total_shmem"),
            read_number(f"{memory}/memory.max_usage_in_bytes"),
            _find_throttling(cpu, b"throttled_time", 1e9),
            None,
            *self._add_disks(disks),
        )

    def _add_disks(self, disks: list[tuple[bytes, bytes, bytes]]) -> tuple[int | None, int | None]:
        if not disks:
            return None, None
        disks = [disk for disk in disks if disk[0] not in self._stacked] or disks
        return sum(int(disk[1]) for disk in disks), sum(int(disk[2]) for disk in disks)


def _add_memory(stat: bytes, anonymous: bytes, shared: bytes) -> int | None:
    size = find_number(stat, anonymous)
    return None if size is None else size + (find_number(stat, shared) or 0)


def _find_throttling(stats: list[bytes], time_key: bytes, per_second: float) -> Throttling | None:
    """Return None where no group has a CPU limit, since only those count periods."""
    return max(
        (
            Throttling(
                find_number(stat, b"nr_throttled") or 0,
                periods,
                (find_number(stat, time_key) or 0) / per_second,
            )
            for stat in stats
            if (periods := find_number(stat, b"nr_periods"))
        ),
        default=None,
    )


def read_file(path: str) -> bytes:
    """Return the whole file, or nothing: a pod's files may be removed at any moment."""
    try:
        descriptor = os.open(path, os.O_RDONLY)
        try:
            # A table in /proc comes a page at a time, so a short read is not yet its end.
            parts = []
            while part := os.read(descriptor, 16384):
                parts.append(part)
            return b"".join(parts)
        finally:
            os.close(descriptor)
    except OSError:
        return b""


def read_number(path: str) -> int | None:
    """Return the value in a file that holds one."""
    text = read_file(path).strip()
    return int(text) if text.isdigit() else None


def find_number(text: bytes, key: bytes) -> int | None:
    """Return the value on the line `key value`."""
    value = (b"\n" + text).partition(b"\n%b " % key)[2].partition(b"\n")[0]
    return int(value) if value.isdigit() else None


def list_folders(path: str) -> list[str]:
    """Return the names of the folders in *path*, or none if it cannot be read."""
    try:
        with os.scandir(path) as entries:
            return [entry.name for entry in entries if entry.is_dir()]
    except OSError:
        return []
