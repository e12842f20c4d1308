"""Notices what changes under the kubelet's `<namespace>_<pod>_<uid>/<container>/<restart>.log`."""

import logging
import os
import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

from podlight.agent.inotify import Inotify, Mask

log = logging.getLogger(__name__)

_POD = re.compile(r"([a-z0-9.-]+)_([A-Za-z0-9.-]+)_([A-Za-z0-9-]+)")
_CONTAINER = re.compile(r"[\w.-]+", re.ASCII)
_LOG = re.compile(r"(0|[1-9][0-9]{0,8})\.log(?:\..*)?")
_NEW = Mask.CREATE | Mask.MOVED_TO | Mask.ONLYDIR
_ANY = _NEW | Mask.DELETE | Mask.MOVED_FROM | Mask.ATTRIB


class LogId(NamedTuple):
    """This names the log of one run of one container."""

    namespace: str
    pod: str
    uid: str
    container: str
    restart: int

    def __str__(self) -> str:
        return f"{self.namespace}/{self.pod}, container {self.container}"

    def folder(self, root: Path) -> Path:
        return root / f"{self.namespace}_{self.pod}_{self.uid}" / self.container


class FileChanges(NamedTuple):
    """This is what inotify has reported."""

    files: set[LogId]
    """Logs of which a file was created, renamed or deleted."""
    written: set[LogId]
    overflowed: bool
    """Events were lost, so anything may have changed."""


class LogDiscovery:
    """Watches *root* with inotify. Where that fails, `degraded` asks the caller to scan often."""

    def __init__(self, root: Path, wanted: Callable[[str], bool]) -> None:
        self._root = root
        self._wanted = wanted
        self._folders: dict[int, tuple[str, ...]] = {}
        self._idle_logs: dict[int, LogId] = {}
        self._warned = False
        self.degraded = False
        self.inotify: Inotify | None = None
        try:
            self.inotify = Inotify()
        except OSError as error:
            self._degrade(error)

    def scan(self) -> set[LogId]:
        """Return every log there is."""
        self.degraded = not self.inotify
        return set(walk(self._root, (), self._wanted, self._watch))

    def changes(self) -> FileChanges:
        """Return what inotify has reported since the last call."""
        files: set[LogId] = set()
        written = set()
        overflowed = False
        for event in self.inotify.read_events() if self.inotify else ():
            overflowed |= bool(event.mask & Mask.Q_OVERFLOW)
            if log_id := self._idle_logs.pop(event.watch, None):
                written.add(log_id)
            elif event.mask & Mask.IGNORED:
                self._folders.pop(event.watch, None)
            elif event.name and (parts := self._folders.get(event.watch)) is not None:
                files.update(walk(self._root, (*parts, event.name), self._wanted, self._watch))
        return FileChanges(files, written, overflowed)

    def wake_on_write(self, log_id: LogId, descriptor: int) -> bool:
        """Report the next write, once. A busy log is polled instead: an event a line costs more."""
        watch = self._add(f"/proc/self/fd/{descriptor}", Mask.MODIFY | Mask.ONESHOT)
        if watch is not None:
            self._idle_logs[watch] = log_id
        return watch is not None

    def _watch(self, parts: tuple[str, ...]) -> None:
        watch = self._add(str(self._root.joinpath(*parts)), _ANY if len(parts) == 2 else _NEW)
        if watch is not None:
            self._folders[watch] = parts

    def _add(self, path: str, mask: int) -> int | None:
        try:
            return self.inotify.add_watch(path, mask) if self.inotify else None
        except (FileNotFoundError, NotADirectoryError, PermissionError):
            return None
        except OSError as error:
            self._degrade(error)
            return None

    def _degrade(self, error: OSError) -> None:
        self.degraded = True
        if not self._warned:
            self._warned = True
            log.warning(
                "inotify has reached a limit (%s), so logs are polled, which costs more CPU:"
                " raise fs.inotify.max_user_watches and fs.inotify.max_user_instances",
                error.strerror,
            )


def walk(
    root: Path,
    parts: tuple[str, ...],
    wanted: Callable[[str], bool],
    enter: Callable[[tuple[str, ...]], None] = lambda parts: None,
) -> Iterator[LogId]:
    """Yield the logs at or under *parts*, in wanted namespaces. *enter* precedes each listing."""
    if parts and not ((pod := _POD.fullmatch(parts[0])) and wanted(pod[1])):
        return
    if len(parts) == 2 and not _CONTAINER.fullmatch(parts[1]):
        return
    if len(parts) == 3:
        if pod and (file := _LOG.fullmatch(parts[2])):
            yield LogId(pod[1], pod[2], pod[3], parts[1], int(file[1]))
        return
    enter(parts)
    try:
        names = os.listdir(os.path.join(root, *parts))
    except OSError:
        return
    for name in names:
        yield from walk(root, (*parts, name), wanted, enter)
