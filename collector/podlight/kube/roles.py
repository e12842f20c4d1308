"""Tells from a pod's labels and annotations what it is to Airflow."""

from collections.abc import Iterable
from fnmatch import fnmatchcase
from typing import Literal, NamedTuple

import msgspec

from podlight.config.agent import PodRule
from podlight.kube.pod import Metadata
from podlight.model.attempt import ATTEMPT_ANNOTATION, AttemptId
from podlight.model.facts.reading import is_plausible
from podlight.model.origin import Component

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
    if labels.get("kubernetes_pod_operator") == "True":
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
    return None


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
    values = pod.annotations
    try:
        if ATTEMPT_ANNOTATION in values:
            attempt = msgspec.json.decode(values[ATTEMPT_ANNOTATION], type=AttemptId)
        else:
            attempt = AttemptId(
                values["dag_id"],
                values["task_id"],
                values["run_id"],
                int(values.get("map_index", -1)),
                int(values["try_number"]),
            )
    except (KeyError, ValueError, msgspec.DecodeError, RecursionError):
        return None
    return attempt if is_plausible(attempt) else None
