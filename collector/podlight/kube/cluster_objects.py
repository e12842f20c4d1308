"""Declares the fields of nodes and events that Podlight reads."""

import msgspec

from podlight.kube.pod import Condition, Metadata


class NodeStatus(msgspec.Struct, frozen=True):
    """This is what Kubernetes reports of a node."""

    conditions: tuple[Condition, ...] = ()


class KubeNode(msgspec.Struct, frozen=True):
    """This is a node as the API gives it."""

    metadata: Metadata
    status: NodeStatus = NodeStatus()

    @property
    def ready(self) -> str:
        """`True`, `False`, or `Unknown` once its kubelet has stopped reporting."""
        return next((one.status for one in self.status.conditions if one.type == "Ready"), "")


class ObjectReference(msgspec.Struct, frozen=True):
    """This names the object that an event is about."""

    uid: str = ""


class KubeEvent(msgspec.Struct, frozen=True, rename="camel"):
    """This is an event as the API gives it."""

    metadata: Metadata
    involved_object: ObjectReference = ObjectReference()
    reason: str = ""
    message: str = ""
