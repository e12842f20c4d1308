"""Gives a pod that names no attempt the attempt of the pod that it depends on.

That is its owner, as a Spark driver owns its executors, or a pod of the object that its labels
name. Both are in its own namespace, so this ties it to nothing that its tenant could not reach.
"""

from collections.abc import Iterator

from msgspec.json import encode
from msgspec.structs import replace

from podlight.kube.pod import Metadata, Pod
from podlight.kube.roles import INHERITED_ANNOTATION, find_parent, find_role
from podlight.kube.watch import Changed
from podlight.model.attempt import ATTEMPT_ANNOTATION, LAUNCH_ANNOTATION, OBJECT_ANNOTATION

_Parent = tuple[str, str]
"""A namespace, and the UID of a pod or the name of an object in it."""


class OwnerIndex:
    """Follows the pod watch. A dependent pod may come before its parent, and may outlive it."""

    def __init__(self) -> None:
        self._parents: dict[_Parent, Metadata] = {}
        """The live pods that name an attempt."""
        self._inherited: dict[str, dict[str, str]] = {}
        """The annotations that each live dependent pod was given, by UID."""
        self._waiting: dict[_Parent, dict[str, Changed[Pod]]] = {}

    def resolve(self, change: Changed[Pod]) -> Iterator[Changed[Pod]]:
        """Yield *change* with what it inherits, and the changes that waited for its pod."""
        metadata = change.item.metadata
        uid, namespace = metadata.uid, metadata.namespace
        if name := find_parent(metadata):
            parent = namespace, name
            if uid not in self._inherited and parent in self._parents:
                self._inherited[uid] = _list_inherited(self._parents[parent])
            self._stop_waiting(parent, uid)
            if annotations := self._inherited.get(uid):
                metadata = replace(metadata, annotations=metadata.annotations | annotations)
                change = Changed(replace(change.item, metadata=metadata), change.deleted)
            elif not change.deleted:
                self._waiting.setdefault(parent, {})[uid] = change
            if change.deleted:
                self._inherited.pop(uid, None)
        yield change
        role = find_role(metadata)
        names = uid, metadata.annotations.get(OBJECT_ANNOTATION)
        for name in filter(None, names) if role and role.attempt else ():
            parent = namespace, name
            if not change.deleted:
                self._parents[parent] = metadata
                for waiting in list(self._waiting.get(parent, {}).values()):
                    yield from self.resolve(waiting)
            elif parent in self._parents and self._parents[parent].uid == uid:
                del self._parents[parent]

    def keep_only(self, uids: frozenset[str]) -> None:
        """Forget the pods that a new list of all pods lacks."""
        self._parents = {key: one for key, one in self._parents.items() if one.uid in uids}
        self._inherited = {uid: one for uid, one in self._inherited.items() if uid in uids}
        for parent, waiting in list(self._waiting.items()):
            for uid in waiting.keys() - uids:
                self._stop_waiting(parent, uid)

    def _stop_waiting(self, parent: _Parent, uid: str) -> None:
        if (waiting := self._waiting.get(parent)) and waiting.pop(uid, None) and not waiting:
            del self._waiting[parent]


def _list_inherited(parent: Metadata) -> dict[str, str]:
    role = find_role(parent)
    return {
        ATTEMPT_ANNOTATION: encode(role and role.attempt).decode(),
        LAUNCH_ANNOTATION: parent.annotations.get(LAUNCH_ANNOTATION, ""),
        INHERITED_ANNOTATION: "true",
    }
