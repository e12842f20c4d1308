"""Annotates the pods that Airflow creates with their exact attempt and with who launched them."""

import inspect
import logging
import os
import time
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import msgspec

from podlight.model.attempt import (
    ATTEMPT_ANNOTATION,
    LAUNCH_ANNOTATION,
    RELAYED_ANNOTATION,
    TI_ID_ANNOTATION,
    AttemptId,
)
from podlight.model.facts.launch import Launched
from podlight_airflow import hooks, versions
from podlight_airflow.console import AttemptConsole
from podlight_airflow.execution import TaskExecution
from podlight_airflow.settings import is_enabled

OWN_NAMESPACE = Path("/var/run/secrets/kubernetes.io/serviceaccount/namespace")


def annotate_pod(pod: Any) -> None:
    """Annotate a `V1Pod` that a task or the executor is about to create."""
    if not is_enabled():
        return
    # In a task's process, Airflow 2 also builds the executor's pod, to show it in the UI.
    if TaskExecution.current and "kubernetes_executor" not in (pod.metadata.labels or {}):
        _annotate_operator_pod(pod, TaskExecution.current)
    else:
        _annotate_executor_pod(pod)


def annotate_launch(pod: Any, namespace: str) -> Launched:
    """Give a pod or a pod template a new launch id, and return the fact that confirms it."""
    launched = make_launch(namespace)
    _annotate(pod, LAUNCH_ANNOTATION, launched.launch_id)
    return launched


def make_launch(namespace: str) -> Launched:
    """Return the fact that claims a new launch id for pods in *namespace*."""
    return Launched(launch_id=os.urandom(16).hex(), namespace=namespace, launched_at=time.time())


def list_relayed(operator: Any, containers: list[str], init_containers: list[str]) -> list[str]:
    """The containers whose lines a KubernetesPodOperator copies to its task's log."""

    def choose(wanted: Any, names: list[str]) -> list[str]:
        wanted = [wanted] if isinstance(wanted, str) else wanted or ()
        return [name for name in names if wanted is True or name in wanted]

    if operator is None or not getattr(operator, "wait_until_job_complete", True):
        return []
    if operator.deferrable:
        return choose(operator.get_logs and operator.base_container_name, containers)
    wanted = operator.get_logs and (operator.container_logs or operator.base_container_name)
    inits = choose(getattr(operator, "init_container_logs", None), init_containers)
    return inits + choose(wanted, containers)


def _annotate_operator_pod(pod: Any, execution: TaskExecution) -> None:
    from kubernetes.client import V1EnvVar

    _annotate(pod, ATTEMPT_ANNOTATION, msgspec.json.encode(execution.attempt).decode())
    if pod.metadata.namespace:
        execution.send(annotate_launch(pod, pod.metadata.namespace))
    names = [_read(one, "name") for one in pod.spec.containers]
    inits = [_read(one, "name") for one in pod.spec.init_containers or ()]
    relayed = list_relayed(_find_operator(), names, inits)
    if relayed:
        _annotate(pod, RELAYED_ANNOTATION, ",".join(relayed))
    if names[0] not in relayed:
        logging.getLogger("airflow.task").info(
            "Podlight: the lines of container %s are not stored unless ship_unmasked is set for"
            " this install, because nothing masks them. With get_logs=True the operator copies"
            " them to this log, masked.",
            names[0],
        )
    for container in pod.spec.containers:
        variables = list(_read(container, "env") or ())
        known = isinstance(container, dict) or any(
            _read(one, "name") == "TRACEPARENT" for one in variables
        )
        if not known:
            container.env = [
                *variables,
                V1EnvVar(name="TRACEPARENT", value=execution.traceparent()),
            ]


def _find_operator() -> Any:
    """The operator that is building the pod. It is not always the task: task code can make one."""
    frame = inspect.currentframe()
    while frame:
        if frame.f_code.co_name == "build_pod_request_obj":
            return frame.f_locals.get("self")
        frame = frame.f_back
    return None


def _annotate_executor_pod(pod: Any) -> None:
    args = _read(pod.spec.containers[0], "args") or []
    ids = pod.metadata.annotations or {}
    if "--json-string" in args:  # Airflow 3 puts the workload in the command line.
        workload = msgspec.json.decode(args[args.index("--json-string") + 1])
        if not (ti := workload.get("ti")):
            return
        attempt = versions.identify(SimpleNamespace(**ti), workload.get("log_path") or "")
        _annotate(pod, TI_ID_ANNOTATION, ti["id"])
        if attempt.loop:
            # The executor's own annotations lack the pass, and give it as the map index.
            _annotate(pod, ATTEMPT_ANNOTATION, msgspec.json.encode(attempt).decode())
    elif ids.keys() >= {"dag_id", "task_id", "run_id", "try_number"}:
        numbers = int(ids.get("map_index", -1)), int(ids["try_number"])
        attempt = AttemptId(ids["dag_id"], ids["task_id"], ids["run_id"], *numbers)
    else:
        return
    # Other processes build this pod only to show it.
    if "scheduler" in hooks.announced:
        own = OWN_NAMESPACE.read_text().strip() if OWN_NAMESPACE.exists() else ""
        if (namespace := pod.metadata.namespace or own) != own:
            AttemptConsole(attempt, alone=False).write_fact(annotate_launch(pod, namespace))


def _annotate(pod: Any, name: str, value: str) -> None:
    # A new dictionary: the old one may be the operator's own.
    pod.metadata.annotations = {**(pod.metadata.annotations or {}), name: value}


def _read(item: Any, key: str) -> Any:
    """The Kubernetes client takes a dictionary wherever it takes one of its models."""
    return item.get(key) if isinstance(item, dict) else getattr(item, key)
