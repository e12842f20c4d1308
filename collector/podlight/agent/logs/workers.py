"""Finds the workers that no label marks, by the plugin's records in their logs.

Nothing of a log is kept or shipped unless it turns out to be a worker's.
"""

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from podlight.agent.files.discovery import LogId
from podlight.agent.logs.policy import may_collect
from podlight.config.settings import Settings
from podlight.kube.pod import Pod
from podlight.kube.roles import find_parent, find_role
from podlight.model.console import MARKER, format_head

_NEW_POD_SECONDS = 120
_NEW_POD_INTERVAL = 1
_INTERVAL = 10
_WINDOW_BYTES = 256 << 10
"""A look at a log reads at most this much of what is new, from both of its ends."""
_OVERLAP_BYTES = 4096
_WORKER_RECORD = re.compile(
    rb'(?m)^\S+ std(?:out|err) F (?:%bworker|%bfact[^\t\n]*\t\{"type":"started",.*)$'
    % (re.escape(format_head("hello", None)), re.escape(MARKER))
)
"""A worker's command announces it. A program that runs tasks itself shows as the first starts."""


@dataclass(slots=True)
class _Candidate:
    """This is a running pod that is not known to be Airflow's."""

    pod: Pod
    changed_at: float
    due_at: float
    sizes: dict[LogId, int] = field(default_factory=dict)
    """How large each of its logs was at the last look."""


class WorkerFinder:
    """It looks now and then at what the installs' other pods have printed."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._root = Path(settings.agent.logs_dir)
        self._candidates: dict[str, _Candidate] = {}
        self._due_at = 0.0

    def apply_pod(self, pod: Pod, now: float) -> None:
        old = self._candidates.pop(pod.metadata.uid, None)
        unknown = not (find_role(pod.metadata) or find_parent(pod.metadata))
        if unknown and may_collect(self._settings, pod):
            sizes = old.sizes if old else {}
            self._candidates[pod.metadata.uid] = _Candidate(pod, now, now, sizes)

    def forget(self, uid: str) -> None:
        self._candidates.pop(uid, None)

    def find(self, now: float) -> list[tuple[str, str]]:
        """Return the UID and the container of each pod that has turned out to be a worker."""
        if now < self._due_at:
            return []
        self._due_at = now + _NEW_POD_INTERVAL
        found = []
        for uid, one in list(self._candidates.items()):
            if one.due_at > now:
                continue
            new = now - one.changed_at < _NEW_POD_SECONDS
            one.due_at = now + (0 if new else _INTERVAL)
            container = next(self._search_logs(one), "")
            if container:
                found.append((uid, container))
            if container or one.pod.status.phase in ("Succeeded", "Failed"):
                del self._candidates[uid]
        return found

    def _search_logs(self, candidate: _Candidate) -> Iterator[str]:
        names, old = candidate.pod.metadata, candidate.sizes
        candidate.sizes = {}
        for status in candidate.pod.status.container_statuses:
            log = LogId(names.namespace, names.name, names.uid, status.name, status.restart_count)
            path = log.folder(self._root) / f"{log.restart}.log"
            with suppress(OSError):
                size, before = os.stat(path).st_size, old.get(log, 0)
                if size != before and _shows_worker(path, before if before < size else 0, size):
                    yield status.name
                candidate.sizes[log] = size


def _shows_worker(path: Path, start: int, end: int) -> bool:
    start = max(start - _OVERLAP_BYTES, 0)
    with path.open("rb", buffering=0) as file:
        for offset in {start, max(start, end - _WINDOW_BYTES)}:
            data = os.pread(file.fileno(), _WINDOW_BYTES, offset)
            if MARKER in data and _WORKER_RECORD.search(data):
                return True
    return False
