"""The parts of a pod that we read. `args`, `command` and `env` are never decoded."""

import msgspec


class Metadata(msgspec.Struct, frozen=True, rename="camel"):
    uid: str = ""
    name: str = ""
    namespace: str = ""
    resource_version: str = ""
    labels: dict[str, str] = {}
    annotations: dict[str, str] = {}


class ContainerStatus(msgspec.Struct, frozen=True, rename="camel"):
    name: str
    image: str = ""
    container_id: str = msgspec.field(default="", name="containerID")
    restart_count: int = 0


class Spec(msgspec.Struct, frozen=True, rename="camel"):
    node_name: str = ""


class Status(msgspec.Struct, frozen=True, rename="camel"):
    phase: str = ""
    init_container_statuses: tuple[ContainerStatus, ...] = ()
    container_statuses: tuple[ContainerStatus, ...] = ()


class Pod(msgspec.Struct, frozen=True):
    metadata: Metadata
    spec: Spec = Spec()
    status: Status = Status()
