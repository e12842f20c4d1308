"""What Kubernetes says of a pod."""

import msgspec


class PodRef(msgspec.Struct, frozen=True, array_like=True):
    """A pod, as the path of its log names it. The UID is its key."""

    namespace: str
    name: str
    uid: str
    node: str = ""


class PodState(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True, tag="pod"):
    """A pod's status at one moment."""

    phase: str
    deleted: bool = False
