"""Tells from a pod's labels and annotations what it is to Airflow."""

from collections.abc import Iterable
from fnmatch import fnmatchcase
from functools import lru_cache
from typing import Literal, NamedTuple

import msgspec

from podlight.config.agent import PodRule
from podlight.kube.pod import Metadata
from podlight.model.attempt import (
    ATTEMPT_ANNOTATION,
    LAUNCH_ANNOTATION,
    AttemptId,
    is_valid_attempt,
)
from podlight.model.facts.pod import LAUNCH_ROLES
from podlight.model.origin import Component

OPERATOR_LABEL = "kubernetes_pod_operator"
INHERITED_ANNOTATION = "podlight/inherited"
"""The exporter sets this in its copy of a pod, with the annotations of the pod's parent."""
WORKER_ANNOTATION = "podlight/worker"
"""An agent sets this in its copy of a pod in which the plugin has announced a worker.

Its value is the worker's container.
"""

_ID_ANNOTATIONS = (ATTEMPT_ANNOTATION, "dag_id", "task_id", "run_id", "map_index", "try_number")
_ROLE_LABELS = (
    "spark-role",
    "ray.io/node-type",
    "training.kubeflow.org/replica-type",
    "jobset.sigs.k8s.io/replicatedjob-name",
)
_SUBMITTER_LABEL = "ray.io/originated-from-cr-name"
"""It names the custom object for which a controller made a pod from a template of its own."""
_COMPONENTS: dict[str, Component] = {
    "scheduler": "scheduler",
    "worker": "worker",
    "triggerer": "triggerer",
    "dag-processor": "dag-processor",
    "api-server": "api-server",
    "webserver": "webserver",
    "web": "webserver",
}


class Role(NamedTuple):
    """An executor's pod and an operator's pod run one attempt. A component's may host many."""

    kind: Literal["executor", "operator", "component"]
    component: Component
    attempt: AttemptId | None = None


def find_role(pod: Metadata) -> Role | None:
    """Return the role, or None for a pod that is not Airflow's."""
    labels = pod.labels
    if labels.get(OPERATOR_LABEL) == "True":
        return Role("operator", "task", _read_attempt(pod))
    if labels.get("kubernetes_executor") == "True" or "airflow-worker" in labels:
        # The executor also starts pods for callbacks, which have no attempt.
        attempt = _read_attempt(pod)
        return Role("executor", "task" if attempt else "worker", attempt)
    # The official chart's labels, the community chart's, and the recommended common ones.
    if "airflow" in (labels.get("tier"), labels.get("app"), labels.get("app.kubernetes.io/name")):
        name = labels.get("component") or labels.get("app.kubernetes.io/component", "")
        if component := _COMPONENTS.get(name):
            return Role("component", component)
    if ATTEMPT_ANNOTATION in pod.annotations and LAUNCH_ANNOTATION in pod.annotations:
        return Role("operator", "task", _read_attempt(pod))
    if WORKER_ANNOTATION in pod.annotations:
        return Role("component", "worker")
    return None


def find_parent(pod: Metadata) -> str:
    """Return the UID of the pod, or the name of the object, from which a pod inherits an attempt.

    It is empty for a pod that has a role of its own, or nothing to inherit from.
    """
    if not pod.owner_references or find_role(pod):
        return ""
    owners = (one.uid for one in pod.owner_references if one.kind == "Pod")
    return next(owners, pod.labels.get(_SUBMITTER_LABEL, ""))


def find_launch_role(pod: Metadata) -> str:
    """Return what a launched pod is in its job. Empty for one that an operator created itself."""
    labels = pod.labels
    if OPERATOR_LABEL in labels and not any(one.kind == "Job" for one in pod.owner_references):
        return ""
    named = next((labels[key].lower() for key in _ROLE_LABELS if key in labels), "")
    if not named and _SUBMITTER_LABEL in labels:
        return "submitter"
    return named if named in LAUNCH_ROLES else "job"


def matches_any(rules: Iterable[PodRule], pod: Metadata) -> bool:
    """Return whether one of the agent's `include` or `exclude` rules holds for *pod*."""
    return any(
        covers_namespace(rule, pod.namespace)
        and _has_all(pod.labels, rule.labels)
        and _has_all(pod.annotations, rule.annotations)
        for rule in rules
    )


def covers_namespace(rule: PodRule, namespace: str) -> bool:
    return any(fnmatchcase(namespace, pattern) for pattern in rule.namespaces or "*")


def _has_all(values: dict[str, str], patterns: dict[str, str]) -> bool:
    return all(key in values and fnmatchcase(values[key], patterns[key]) for key in patterns)


def _read_attempt(pod: Metadata) -> AttemptId | None:
    """Return the attempt that the annotations name, if Airflow could have made it.

    The labels hold only shortened and hashed forms.
    """
    return _parse_attempt(*map(pod.annotations.get, _ID_ANNOTATIONS))


@lru_cache(maxsize=8)  # Several readers ask about each change of a pod.
def _parse_attempt(whole: str | None, *parts: str | None) -> AttemptId | None:
    dag_id, task_id, run_id, map_index, try_number = parts
    try:
        if whole is not None:
            attempt = msgspec.json.decode(whole, type=AttemptId)
        elif dag_id and task_id and run_id and try_number:
            index = -1 if map_index is None else int(map_index)
            attempt = AttemptId(dag_id, task_id, run_id, index, int(try_number))
        else:
            return None
    except (ValueError, msgspec.DecodeError, RecursionError):
        return None
    return attempt if is_valid_attempt(attempt) else None
