"""Where a line came from, and the names under which the stores index that."""

from typing import Literal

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
    """All that is constant for one container's lines of one attempt."""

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
        """The values with few variations: Loki's stream labels."""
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
        """The values with many variations: Loki's structured metadata."""
        metadata = self.attempt.fields() if self.attempt else {}
        metadata.update(pod=self.pod, container=self.container)
        return {name: value for name, value in metadata.items() if value}
