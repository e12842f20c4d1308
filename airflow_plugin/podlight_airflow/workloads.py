"""Annotates the pods that a task starts through something else: spark-submit, or a controller.

Each gets the attempt and a launch id, as an operator's own pod does.
"""

from collections.abc import Iterator
from copy import deepcopy
from typing import Any

import msgspec
import wrapt

from podlight.model.attempt import ATTEMPT_ANNOTATION, LAUNCH_ANNOTATION, OBJECT_ANNOTATION
from podlight_airflow import versions
from podlight_airflow.execution import TaskExecution
from podlight_airflow.guard import suppress_errors
from podlight_airflow.pods import make_launch

_SPARK_ROLES = ("driver", "executor")
_OTHER_JOB_KINDS = ("SparkApplication", "JobSet")
_RECURRING_KINDS = ("CronJob", "ScaledJob")


def attach_custom_objects(module: Any) -> None:
    name = "create_namespaced_custom_object"
    versions.require(getattr(module.CustomObjectsApi, name), "namespace", "body")
    wrapt.wrap_function_wrapper(module.CustomObjectsApi, name, _create_object)


def attach_spark_submit(module: Any) -> None:
    versions.require(module.SparkSubmitHook._build_spark_submit_command)
    wrapt.wrap_function_wrapper(
        module.SparkSubmitHook, "_build_spark_submit_command", _build_command
    )


def _announce(execution: TaskExecution, namespace: str) -> dict[str, str]:
    """Claim a new launch id for *namespace*, and return the annotations for its pods."""
    execution.send(launched := make_launch(namespace))
    attempt = msgspec.json.encode(execution.attempt).decode()
    return {ATTEMPT_ANNOTATION: attempt, LAUNCH_ANNOTATION: launched.launch_id}


def _create_object(wrapped: Any, _: Any, args: Any, kwargs: Any) -> Any:
    if execution := TaskExecution.current:
        with suppress_errors("annotate a custom object"):
            names = ("group", "version", "namespace", "plural", "body")
            given = dict(zip(names, args, strict=False)) | kwargs
            if len(args) <= len(names) and _runs_once(given["body"]):
                given["body"] = _annotate_object(execution, given["body"], given["namespace"])
                args, kwargs = (), given
    return wrapped(*args, **kwargs)


def _runs_once(body: Any) -> bool:
    """A service or a schedule that a task deploys is not that task's work."""
    kind = body.get("kind", "") if isinstance(body, dict) else ""
    return kind in _OTHER_JOB_KINDS or (kind.endswith("Job") and kind not in _RECURRING_KINDS)


def _annotate_object(execution: TaskExecution, body: Any, namespace: str) -> Any:
    """Return a copy, as the original may be the operator's own."""
    body = deepcopy(body)
    annotations = _announce(execution, namespace)
    if name := (body.get("metadata") or {}).get("name"):
        annotations[OBJECT_ANNOTATION] = name
    spec = body.get("spec") or {}
    targets = list(_find_pod_metadata(spec))
    if body["kind"] == "SparkApplication":
        targets += [spec[role] for role in _SPARK_ROLES if role in spec]
    for target in targets:
        target["annotations"] = (target.get("annotations") or {}) | annotations
    return body


def _find_pod_metadata(value: Any) -> Iterator[dict[str, Any]]:
    """Yield the metadata of each pod template, at whatever depth."""
    if isinstance(value, dict):
        if isinstance(spec := value.get("spec"), dict) and "containers" in spec:
            value["metadata"] = value.get("metadata") or {}
            yield value["metadata"]
            return
        value = list(value.values())
    for item in value if isinstance(value, list) else ():
        yield from _find_pod_metadata(item)


def _build_command(wrapped: Any, hook: Any, args: Any, kwargs: Any) -> Any:
    command = wrapped(*args, **kwargs)
    if execution := TaskExecution.current:
        with suppress_errors("annotate Spark's pods"):
            if hook._is_kubernetes:
                namespace = hook._connection["namespace"] or "default"
                annotations = _announce(execution, namespace)
                options = [
                    part
                    for role in _SPARK_ROLES
                    for name, value in annotations.items()
                    for part in ("--conf", f"spark.kubernetes.{role}.annotation.{name}={value}")
                ]
                at = command.index("--master")
                command = [*command[:at], *options, *command[at:]]
    return command
