"""The parts of nodes and events that we read."""

import msgspec

from podlight.kube.pod import Condition, Metadata


class NodeStatus(msgspec.Struct, frozen=True):
    conditions: tuple[Condition, ...] = ()


class KubeNode(msgspec.Struct, frozen=True):
    metadata: Metadata
    status: NodeStatus = NodeStatus()

    @property
    def ready(self) -> str:
        """`True`, `False`, or `Unknown` once its kubelet has stopped reporting."""
        return next((one.status for one in self.status.conditions if one.type == "Ready"), "")


class ObjectReference(msgspec.Struct, frozen=True):
    uid: str = ""


class KubeEvent(msgspec.Struct, frozen=True, rename="camel"):
    metadata: Metadata
    involved_object: ObjectReference = ObjectReference()
    reason: str = ""
    message: str = ""


Node, Event = KubeNode, KubeEvent
