"""Reads what can be known of a task from outside: its processes, and its cgroup's memory."""

import os
import re
import resource
from contextlib import suppress
from pathlib import Path

import msgspec

_TICKS = os.sysconf("SC_CLK_TCK")
_MAX_PROCESSES = 256
_UNLIMITED = 1 << 60
_CGROUPS = Path("/sys/fs/cgroup")
_CACHE = rb"(?m)^(total_)?(?:in)?active_file (\d+)"


class ProcessUsage(msgspec.Struct, frozen=True, gc=False):
    """One live process."""

    name: str
    """The kernel's name for it, of 15 bytes at most, which holds no argument."""
    cpu_seconds: float
    """With that of the children that it has waited for."""
    rss_bytes: int
    has_children: bool


def list_processes(pid: int) -> list[ProcessUsage]:
    """Return a process and then its descendants, or nothing if it has exited."""
    found: list[ProcessUsage] = []
    pids = [pid]
    while pids and len(found) < _MAX_PROCESSES:
        folder, children = f"/proc/{pids.pop()}", []
        with suppress(OSError):
            head, _, tail = _read(f"{folder}/stat").rpartition(b")")
            fields = tail.split()
            if not fields or fields[0] == b"Z":
                continue
            for thread in os.listdir(f"{folder}/task"):
                with suppress(OSError):
                    children += _read(f"{folder}/task/{thread}/children").split()
            pids += map(int, children)
            name = head.partition(b"(")[2].decode(errors="replace")
            cpu, rss = sum(map(int, fields[11:15])) / _TICKS, int(fields[21])
            found.append(ProcessUsage(name, cpu, rss * resource.getpagesize(), bool(children)))
    return found


class CgroupMemory:
    """The memory of the cgroup whose limit a task would reach first."""

    def __init__(self, folder: Path, limit: int, usage_file: str) -> None:
        self.limit = limit
        self._usage = os.open(folder / usage_file, os.O_RDONLY)
        self._stat = os.open(folder / "memory.stat", os.O_RDONLY)
        self._total = self._used = 0

    @classmethod
    def find(cls, pid: int, root: Path = _CGROUPS) -> "CgroupMemory | None":
        """Return None if no limit can be seen. A container may see its own cgroup as the root."""
        limits = []
        with suppress(OSError):
            for line in _read(f"/proc/{pid}/cgroup").decode().splitlines():
                _, controllers, path = line.split(":", 2)
                if "memory" in controllers.split(","):
                    top, names = root / "memory", ("memory.limit_in_bytes", "memory.usage_in_bytes")
                elif not controllers:
                    top, names = root, ("memory.max", "memory.current")
                else:
                    continue
                own = Path(path.lstrip("/"))
                for folder in (top / one for one in (own, *own.parents)):
                    with suppress(OSError, ValueError):
                        limits.append((int(_read(folder / names[0])), folder, names[1]))
            if limits and (least := min(limits, key=lambda one: one[0]))[0] < _UNLIMITED:
                return cls(least[1], least[0], least[2])
        return None

    def read(self) -> int:
        """Return the bytes in use, less the page cache, which the kernel would free first."""
        total = int(os.pread(self._usage, 32, 0))
        # At the limit the total stands still while the task's memory displaces the cache.
        if abs(total - self._total) > self.limit >> 8 or total > 0.9 * self.limit:
            found = re.findall(_CACHE, os.pread(self._stat, 8192, 0))
            cache = [size for prefix, size in found if prefix] or [size for _, size in found]
            self._total, self._used = total, max(total - sum(map(int, cache)), 0)
        return self._used

    def close(self) -> None:
        os.close(self._usage)
        os.close(self._stat)


def _read(path: str | Path) -> bytes:
    with open(path, "rb", buffering=0) as file:
        return file.readall()
