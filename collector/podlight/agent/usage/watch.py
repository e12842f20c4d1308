"""Follows pods' and containers' cgroups as they come and go."""

from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

from podlight.agent.inotify import Inotify, Mask
from podlight.agent.usage.cgroups import Cgroups, find_pod_uid, list_folders


class CgroupChange(NamedTuple):
    """The groups of some of a pod's containers were removed or, with none named, the pod's own."""

    uid: str
    exited: tuple[str, ...] = ()


class PodGroup(NamedTuple):
    """A pod's cgroup, the names of the groups in it, and its inotify watch."""

    group: str
    containers: set[str]
    watch: int


class CgroupWatch:
    """Watches every pod on the node, since a short one may end before anyone knows whose it is."""

    def __init__(self, cgroups: Cgroups) -> None:
        self.pods: dict[str, PodGroup] = {}
        self.is_complete = False
        """Every parent and pod is being watched. Until then, `scan` again from time to time."""
        self._cgroups = cgroups
        self._inotify = Inotify()
        self._parents: dict[int, str] = {}
        self._uids: dict[int, str] = {}

    def fileno(self) -> int:
        return self._inotify.fileno()

    def close(self) -> None:
        self._inotify.close()

    def scan(self) -> Iterator[CgroupChange]:
        """Bring `pods` up to date without the help of events."""
        parents = self._cgroups.find_parents()
        self.is_complete = bool(parents)
        self._parents = {self._watch(parent): parent for parent in parents}
        found = {
            uid: f"{parent}/{name}"
            for parent in parents
            for name in list_folders(f"{self._cgroups.tree}/{parent}")
            if (uid := find_pod_uid(name))
        }
        for uid in self.pods.keys() - found.keys():
            yield from self._drop(uid)
        for uid, group in found.items():
            self._add(uid, group)

    def read_changes(self) -> Iterator[CgroupChange]:
        """Yield what has happened since the last call, without waiting."""
        exited: dict[str, tuple[str, ...]] = {}
        for watch, mask, name in self._inotify.read_events():
            if mask & Mask.Q_OVERFLOW:
                yield from self.scan()
            elif not mask & Mask.ISDIR:
                continue
            elif uid := self._uids.get(watch):
                if mask & Mask.CREATE:
                    self.pods[uid].containers.add(name)
                else:
                    self.pods[uid].containers.discard(name)
                    exited[uid] = (*exited.get(uid, ()), name)
            elif parent := self._parents.get(watch):
                if not (uid := find_pod_uid(name)):
                    yield from self.scan()
                elif mask & Mask.CREATE:
                    self._add(uid, f"{parent}/{name}")
                else:
                    yield from self._drop(uid)
        # A pod's exits come together, as any of them may account for an OOM kill.
        yield from map(CgroupChange._make, exited.items())

    def _add(self, uid: str, group: str) -> None:
        watch = self._watch(group)
        self._uids[watch] = uid
        self.pods[uid] = PodGroup(group, set(list_folders(f"{self._cgroups.tree}/{group}")), watch)

    def _drop(self, uid: str) -> Iterator[CgroupChange]:
        if pod := self.pods.pop(uid, None):
            self._uids.pop(pod.watch, None)
            with suppress(OSError):  # The kernel may have dropped the watch itself.
                self._inotify.remove_watch(pod.watch)
            yield CgroupChange(uid)

    def _watch(self, group: str) -> int:
        """Return the new inotify watch or, if there can be none, 0, which no event carries."""
        try:
            path = f"{self._cgroups.tree}/{group}"
            return self._inotify.add_watch(path, Mask.CREATE | Mask.DELETE)
        except OSError as error:
            self.is_complete &= isinstance(error, FileNotFoundError)
            return 0
