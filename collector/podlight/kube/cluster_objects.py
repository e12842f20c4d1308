"""The parts of nodes and events that we read."""

import msgspec

from podlight.kube.pod import Condition, Metadata


class NodeStatus(msgspec.Struct, frozen=True):
    conditions: tuple[Condition, ...] = ()


class Node(msgspec.Struct, frozen=True):
    metadata: Metadata
    status: NodeStatus = NodeStatus()

    @property
    def ready(self) -> str:
        """`True`, `False`, or `Unknown` once its kubelet has stopped reporting."""
        return next((one.status for one in self.status.conditions if one.type == "Ready"), "")


class Subject(msgspec.Struct, frozen=True):
    uid: str = ""


class Event(msgspec.Struct, frozen=True, rename="camel"):
    metadata: Metadata
    involved_object: Subject = Subject()
    reason: str = ""
    message: str = ""
