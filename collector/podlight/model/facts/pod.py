"""What Kubernetes says of a pod. Its times are whole seconds, rounded down."""

from typing import Literal

import msgspec

LAUNCH_ROLES = ("driver", "executor", "head", "worker", "master", "launcher", "submitter", "job")
"""What a pod that a task launched may be in its job. Any other counts as `job`."""


class PodRef(msgspec.Struct, frozen=True, array_like=True, gc=False):
    """A pod, as the path of its log names it. The UID is its key."""

    namespace: str
    name: str
    uid: str
    node: str = ""


class Resources(msgspec.Struct, frozen=True, omit_defaults=True, gc=False):
    """Requests or limits. None means that it is not set."""

    cores: float | None = None
    memory_bytes: int | None = None
    gpus: float | None = None


class StatusReason(msgspec.Struct, frozen=True, omit_defaults=True, gc=False):
    """A reason in Kubernetes' own word, and its message."""

    reason: str
    message: str = ""
    at: float | None = None


class Exit(msgspec.Struct, frozen=True, omit_defaults=True, gc=False):
    """How a container ended."""

    code: int
    reason: str = ""
    at: float | None = None
    detail: str = ""
    """Why it could not start, in a few fixed words."""


class ContainerState(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True, gc=False):
    """One container of a pod. The main one runs the task or the Airflow component."""

    name: str
    kind: Literal["main", "init", "sidecar"] = "main"
    memory_limit_bytes: int | None = None
    restarts: int = 0
    waiting: StatusReason | None = None
    started_at: float | None = None
    exit: Exit | None = None
    previous_exit: Exit | None = None
    """How it ended before its last restart."""
    image_digest: str = ""
    """The first digits of the digest of the main container's image, once it is pulled."""


class PodState(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True, tag="pod", gc=False):
    """A pod's status at one moment."""

    phase: str
    deleted: bool = False
    revision: int = 0
    """The API's resource version, which orders the states that different observers saw."""
    role: Literal["executor", "operator", "component"] = "executor"
    component: str = "task"
    labels: dict[str, str] = {}
    """Only `airflow_version` and `remediate`."""
    ti_id: str = ""
    """The task instance's UUID, if an annotation gives it."""
    launch_id: str = ""
    """What the pod's annotation claims. Only a launcher's `Launched` fact confirms it."""
    launch_role: str = ""
    """One of `LAUNCH_ROLES`. Empty unless a controller or Spark made the pod for a task."""
    inherits: bool = False
    """It names no attempt itself, so no agent knows whose its log is."""
    ip: str = ""
    """Empty on the host's network, where the address is not the pod's own."""
    created_at: float | None = None
    scheduled_at: float | None = None
    deleting_at: float | None = None
    """When its deletion was asked for. The last state of a pod may give a later time."""
    unschedulable: StatusReason | None = None
    disruption: StatusReason | None = None
    """Its `DisruptionTarget` condition."""
    failure: StatusReason | None = None
    """Why the pod as a whole was failed, such as `Evicted`."""
    containers: tuple[ContainerState, ...] = ()
    requests: Resources = Resources()
    """The main container's."""
    limits: Resources = Resources()
    """The main container's."""
    reserved: Resources = Resources()
    """What the whole pod takes from its node."""

    @property
    def main(self) -> ContainerState | None:
        for container in self.containers:
            if container.kind == "main":
                return container
        return None


class PodWarning(msgspec.Struct, frozen=True, tag="warning", gc=False):
    """A warning event that explains a wait which the pod's status does not."""

    reason: str
    message: str


class PodMissing(msgspec.Struct, frozen=True, tag="missing", gc=False):
    """The pod is no longer in the API, and its deletion was not seen."""


class NodeState(msgspec.Struct, frozen=True, tag="node", gc=False):
    """How the pod's node is."""

    health: Literal["ready", "unreachable", "deleted"]


class NodeLabels(msgspec.Struct, frozen=True, tag="node_labels", gc=False):
    """Those labels of the pod's node that the settings name."""

    labels: dict[str, str]
