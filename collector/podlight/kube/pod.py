"""Declares the fields of a pod that Podlight reads, with a class for each of the API's types.

A container's `args`, `command` and `env` are never decoded.
"""

from datetime import datetime

import msgspec

Quantities = dict[str, str | float]


class _ApiType(msgspec.Struct, frozen=True, rename="camel", omit_defaults=True, gc=False):
    """These hold no cycles. The exporter packs those that wait, without their defaults."""


class OwnerReference(_ApiType, frozen=True):
    """This names an object, in the same namespace, that another depends on."""

    kind: str = ""
    uid: str = ""


class Metadata(_ApiType, frozen=True):
    """This names any object, and holds its labels and annotations."""

    uid: str = ""
    name: str = ""
    namespace: str = ""
    resource_version: str = ""
    labels: dict[str, str] = {}
    annotations: dict[str, str] = {}
    owner_references: tuple[OwnerReference, ...] = ()
    creation_timestamp: datetime | None = None
    deletion_timestamp: datetime | None = None
    deletion_grace_period_seconds: int | None = None

    @property
    def revision(self) -> int:
        """Return the `resourceVersion`, or 0 if the API's versions are not numbers."""
        return int(self.resource_version) if self.resource_version.isdecimal() else 0


class ResourceRequirements(_ApiType, frozen=True):
    """These are the requests and limits of a container or a pod."""

    requests: Quantities = {}
    limits: Quantities = {}


class Container(_ApiType, frozen=True):
    """This is one container of a pod's spec."""

    name: str
    image: str = ""
    resources: ResourceRequirements = ResourceRequirements()
    restart_policy: str = ""
    """`Always` makes an init container a sidecar."""


class PodSpec(_ApiType, frozen=True):
    """This is what a pod was asked to run, and where."""

    node_name: str = ""
    service_account_name: str = "default"
    host_network: bool = False
    init_containers: tuple[Container, ...] = ()
    containers: tuple[Container, ...] = ()
    resources: ResourceRequirements = ResourceRequirements()
    overhead: Quantities = {}


class StateWaiting(_ApiType, frozen=True):
    """This says why a container has not started."""

    reason: str = ""
    message: str = ""


class StateRunning(_ApiType, frozen=True):
    """This says when a running container started."""

    started_at: datetime | None = None


class StateTerminated(_ApiType, frozen=True):
    """This says how a container ended."""

    container_id: str = msgspec.field(default="", name="containerID")
    exit_code: int = 0
    reason: str = ""
    message: str = ""
    """The container may have written this itself, unmasked. Never keep it."""
    started_at: datetime | None = None
    finished_at: datetime | None = None


class RuntimeState(_ApiType, frozen=True):
    """This is the API's `ContainerState`, of which at most one field is set."""

    waiting: StateWaiting | None = None
    running: StateRunning | None = None
    terminated: StateTerminated | None = None


class ContainerStatus(_ApiType, frozen=True):
    """This is what the kubelet reports of one container."""

    name: str
    image: str = ""
    image_id: str = msgspec.field(default="", name="imageID")
    container_id: str = msgspec.field(default="", name="containerID")
    restart_count: int = 0
    state: RuntimeState = RuntimeState()
    last_state: RuntimeState = RuntimeState()


class Condition(_ApiType, frozen=True):
    """This is one condition of a pod or a node."""

    type: str
    status: str = ""
    reason: str = ""
    message: str = ""
    last_transition_time: datetime | None = None


class PodIp(_ApiType, frozen=True):
    """This is one of a pod's addresses, of which it has one for each IP family."""

    ip: str = ""


class PodStatus(_ApiType, frozen=True):
    """This is what Kubernetes reports of a pod."""

    phase: str = ""
    reason: str = ""
    message: str = ""
    pod_ip: str = msgspec.field(default="", name="podIP")
    pod_ips: tuple[PodIp, ...] = msgspec.field(default=(), name="podIPs")
    start_time: datetime | None = None
    conditions: tuple[Condition, ...] = ()
    init_container_statuses: tuple[ContainerStatus, ...] = ()
    container_statuses: tuple[ContainerStatus, ...] = ()


class Pod(_ApiType, frozen=True):
    """This is a pod as the API gives it."""

    metadata: Metadata
    spec: PodSpec = PodSpec()
    status: PodStatus = PodStatus()
