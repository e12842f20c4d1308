"""Reports which pods the Kubernetes operators follow, and whose logs they copy to the end.

Each wrapper only looks at what the operator itself asks of Kubernetes, and makes no request.
"""

import re
import time
from collections import deque
from collections.abc import Iterable, Iterator
from contextvars import ContextVar
from typing import Any

import wrapt

from podlight.model.attempt import ATTEMPT_ANNOTATION
from podlight.model.facts.launch import Attached, Relayed
from podlight_airflow import versions
from podlight_airflow.execution import MAX_EVENT_CHARACTERS, TaskExecution
from podlight_airflow.guard import suppress_errors
from podlight_airflow.masking import mask
from podlight_airflow.pods import annotate_launch

LAST_LINES = 10
_TIMESTAMP = re.compile(r"^\d{4}-\d\d-\d\dT\S+ ", re.M)

_last_read: dict[tuple[str, str], Any] = {}
"""Each pod as the task last got it from Kubernetes, by namespace and name."""
_responses: ContextVar[list["_LogResponse"] | None] = ContextVar("podlight_logs", default=None)
"""While an operator copies a container's log, the responses that it has got."""


def attach_pod_operator(module: Any) -> None:
    from kubernetes.client import CoreV1Api

    operator, manager = module.KubernetesPodOperator, module.PodManager
    versions.require(operator.get_or_create_pod)
    versions.require(operator._write_logs, "pod")
    versions.require(manager.create_pod)
    versions.require(manager.read_pod)
    versions.require(manager.fetch_container_logs, "pod", "container_name")
    versions.require(CoreV1Api.read_namespaced_pod_log)

    wrapt.wrap_function_wrapper(operator, "get_or_create_pod", _get_or_create_pod)
    wrapt.wrap_function_wrapper(operator, "_write_logs", _copy_log)
    wrapt.wrap_function_wrapper(manager, "create_pod", _remember_pod)
    wrapt.wrap_function_wrapper(manager, "read_pod", _remember_pod)
    wrapt.wrap_function_wrapper(manager, "fetch_container_logs", _copy_log)
    wrapt.wrap_function_wrapper(CoreV1Api, "read_namespaced_pod_log", _request_log)


def attach_job_operator(module: Any) -> None:
    operator = module.KubernetesJobOperator
    versions.require(operator.build_job_request_obj)
    wrapt.wrap_function_wrapper(operator, "build_job_request_obj", _build_job)
    wrapt.wrap_function_wrapper(operator, "log_matching_pod", _find_job_pod)


def _remember_pod(wrapped: Any, _: Any, args: Any, kwargs: Any) -> Any:
    pod = wrapped(*args, **kwargs)
    if TaskExecution.current:
        with suppress_errors("follow an operator's pod"):
            _last_read[pod.metadata.namespace, pod.metadata.name] = pod
    return pod


def _find_last_read(pod: Any) -> Any:
    """An operator holds on to the pod that it asked for, which has no uid and no status."""
    return _last_read.get((pod.metadata.namespace, pod.metadata.name), pod)


def _report_attached(execution: TaskExecution, pod: Any) -> None:
    namespace, uid = pod.metadata.namespace, pod.metadata.uid
    if uid:
        execution.send(Attached(namespace=namespace, pod_uid=uid, attached_at=time.time()))


def _get_or_create_pod(wrapped: Any, _: Any, args: Any, kwargs: Any) -> Any:
    pod = wrapped(*args, **kwargs)
    if execution := TaskExecution.current:
        with suppress_errors("follow an operator's pod"):
            _report_attached(execution, pod if pod.metadata.uid else _find_last_read(pod))
    return pod


def _find_job_pod(wrapped: Any, operator: Any, args: Any, kwargs: Any) -> Any:
    if execution := TaskExecution.current:
        with suppress_errors("follow a Job's pod"):
            # The operator's search also finds the pods of an earlier try's Job.
            pod, template = kwargs.get("pod") or args[0], operator.job_request_obj.spec.template
            attempt = template.metadata.annotations[ATTEMPT_ANNOTATION]
            if (pod.metadata.annotations or {}).get(ATTEMPT_ANNOTATION) == attempt:
                _report_attached(execution, pod)
    return wrapped(*args, **kwargs)


def _build_job(wrapped: Any, _: Any, args: Any, kwargs: Any) -> Any:
    """A Job's pods run in the Job's namespace, which a template file can set apart."""
    job = wrapped(*args, **kwargs)
    if execution := TaskExecution.current:
        with suppress_errors("annotate a Job"):
            if job.metadata.namespace != job.spec.template.metadata.namespace:
                execution.send(annotate_launch(job.spec.template, job.metadata.namespace))
    return job


class _LogResponse(wrapt.ObjectProxy):  # type: ignore[type-arg]
    """Passes a container's log through, keeps its last chunks and sees whether it ended."""

    def __init__(self, response: Any, request: dict[str, Any]) -> None:
        super().__init__(response)
        self._self_request = request
        self._self_chunks: deque[bytes] = deque(maxlen=4 * LAST_LINES)
        self._self_ended = False

    def __iter__(self) -> Iterator[bytes]:
        return self._pass_through(self.__wrapped__)

    def stream(self, *args: Any, **kwargs: Any) -> Iterator[bytes]:
        return self._pass_through(self.__wrapped__.stream(*args, **kwargs))

    def _pass_through(self, chunks: Iterable[bytes]) -> Iterator[bytes]:
        for chunk in chunks:
            self._self_chunks.append(chunk)
            yield chunk
        self._self_ended = True

    def list_last_lines(self) -> list[str]:
        text = b"".join(self._self_chunks).decode(errors="replace")
        if len(self._self_chunks) == self._self_chunks.maxlen:
            text = text.partition("\n")[2]  # It may begin in the middle of a secret.
        if self._self_request.get("timestamps"):
            text = _TIMESTAMP.sub("", text)
        return [line for line in mask(text).splitlines() if line.strip()][-LAST_LINES:]


def _request_log(wrapped: Any, _: Any, args: Any, kwargs: Any) -> Any:
    response = wrapped(*args, **kwargs)
    if (responses := _responses.get()) is not None and kwargs.get("_preload_content") is False:
        responses.append(response := _LogResponse(response, kwargs))
        del responses[:-2]
    return response


def _copy_log(wrapped: Any, _: Any, args: Any, kwargs: Any) -> Any:
    if not (execution := TaskExecution.current):
        return wrapped(*args, **kwargs)
    responses: list[_LogResponse] = []
    token = _responses.set(responses)
    try:
        result = wrapped(*args, **kwargs)
    finally:
        _responses.reset(token)
    with suppress_errors("report a copied log"):
        # The operator reads nothing of a container that ended over two minutes ago.
        if responses and responses[-1]._self_ended:
            _report_relayed(execution, _find_last_read(kwargs.get("pod") or args[0]), responses)
    return result


def _report_relayed(execution: TaskExecution, pod: Any, responses: list[_LogResponse]) -> None:
    container = responses[-1]._self_request["container"]
    statuses = (*(pod.status.container_statuses or ()), *(pod.status.init_container_statuses or ()))
    for status in statuses:
        if status.name == container and (terminated := status.state.terminated):
            lines = []
            if terminated.exit_code:
                lines = [line for response in responses for line in response.list_last_lines()]
            last = tuple(line[:MAX_EVENT_CHARACTERS] for line in lines[-LAST_LINES:])
            execution.send(Relayed(pod_uid=pod.metadata.uid, container=container, last_lines=last))
            if last and execution.trace:
                execution.trace.add_last_lines(last)
