"""This module says where a line came from, and under which names the stores index that."""

import functools
from typing import Any, Literal

import msgspec

from podlight.model.attempt import AttemptId

JOB = "podlight"

Component = Literal[
    "task",
    "scheduler",
    "worker",
    "triggerer",
    "dag-processor",
    "api-server",
    "webserver",
    "other",
    "exporter",
]
"""What printed a line. Every line of an attempt is `task`, or `exporter` if it is a closing one."""


class Origin(msgspec.Struct, frozen=True, array_like=True, cache_hash=True, gc=False):
    """An origin holds all that is constant for one container's lines of one attempt."""

    cluster: str
    install: str
    namespace: str
    node: str
    component: Component
    pod: str = ""
    pod_uid: str = ""
    container: str = ""
    restart: int = 0
    attempt: AttemptId | None = None
    splunk_index: str = ""
    """What the pod asked for. The store honours it only if the install allows that index."""
    splunk_sourcetype: str = ""
    container_id: str = ""
    image: str = ""
    pod_labels: tuple[tuple[str, str], ...] = ()
    """Only those that the install's Splunk settings name."""

    def labels(self) -> dict[str, str]:
        """Return the values with few variations: Loki's stream labels."""
        labels = {
            "job": JOB,
            "cluster": self.cluster,
            "install": self.install,
            "namespace": self.namespace,
            "node": self.node,
            "component": self.component,
        }
        return {name: value for name, value in labels.items() if value}

    def metadata(self) -> dict[str, str]:
        """Return the values with many variations: Loki's structured metadata."""
        metadata = self.attempt.fields() if self.attempt else {}
        metadata.update(pod=self.pod, container=self.container)
        return {name: value for name, value in metadata.items() if value}

    def otel_attributes(self) -> dict[str, str]:
        """Return the container's place under OpenTelemetry's names. A value may be empty."""
        return {
            "k8s.cluster.name": self.cluster,
            "k8s.node.name": self.node,
            "k8s.namespace.name": self.namespace,
            "k8s.pod.name": self.pod,
            "k8s.container.name": self.container,
        }


class StoredOrigin(msgspec.Struct, frozen=True, array_like=True, gc=False):
    """This is an `Origin` as spools, checkpoints and the ledger's outbox hold it.

    It is an array, so its fields keep their order, and a new one goes last, with a default.
    """

    cluster: str
    install: str
    namespace: str
    node: str
    component: Component
    pod: str = ""
    pod_uid: str = ""
    container: str = ""
    restart: int = 0
    attempt: tuple[str, str, str, int, int, str] | None = None
    """The DAG, task, run, map index, try and loop."""
    splunk_index: str = ""
    splunk_sourcetype: str = ""
    container_id: str = ""
    image: str = ""
    pod_labels: tuple[tuple[str, str], ...] = ()


@functools.lru_cache(maxsize=4096)
def store_origin(origin: Origin) -> StoredOrigin:
    values = {name: getattr(origin, name) for name in StoredOrigin.__struct_fields__}
    if one := origin.attempt:
        ids = one.dag_id, one.task_id, one.run_id, one.map_index, one.try_number, one.loop
        values["attempt"] = ids
    return StoredOrigin(**values)


@functools.lru_cache(maxsize=4096)
def restore_origin(stored: StoredOrigin) -> Origin:
    values = msgspec.structs.asdict(stored)
    if stored.attempt:
        names = ("dag_id", "task_id", "run_id", "map_index", "try_number", "loop")
        ids: dict[str, Any] = dict(zip(names, stored.attempt, strict=True))
        values["attempt"] = AttemptId(**ids)
    return Origin(**values)
