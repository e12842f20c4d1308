"""Why an attempt died or still waits, with the evidence."""

import signal
from collections.abc import Sequence
from typing import Literal

import msgspec

from podlight.model.facts.pod import ContainerState, Exit, StatusReason
from podlight.model.facts.task import Ended
from podlight.model.record import PodRecord, Process

CauseKind = Literal[
    "exception",
    "timeout",
    "oom_killed",
    "oom_child",
    "killed",
    "exit_code",
    "evicted",
    "preempted",
    "node_lost",
    "deadline",
    "pod_deleted",
    "start_error",
    "heartbeat_lost",
    "worker_died",
    "cleared",
    "marked_failed",
    "marked_success",
    "marked_skipped",
    "deleted",
    "stopped",
    "unschedulable",
    "image_pull",
    "missing_volume",
    "missing_secret",
    "unknown",
]
STOP_KINDS: tuple[CauseKind, ...] = (
    "cleared",
    "marked_failed",
    "marked_success",
    "marked_skipped",
    "deleted",
    "stopped",
)
"""The causes of the state `stopped`. The last is for a stop of which no source says more."""
OOM_KINDS: tuple[CauseKind, ...] = ("oom_killed", "oom_child")
WAIT_KINDS: tuple[CauseKind, ...] = (
    "unschedulable",
    "image_pull",
    "missing_volume",
    "missing_secret",
    "start_error",
)

_OOM_SIGHTING_SECONDS = 30
"""How long after an OOM kill a shared worker's next sample may come."""
_DISRUPTIONS: dict[str, CauseKind] = {
    "PreemptionByScheduler": "preempted",
    "Preempting": "preempted",
    "EvictionByEvictionAPI": "evicted",
    "Evicted": "evicted",
    "TerminationByKubelet": "evicted",
    "DeletionByTaintManager": "evicted",
    "DeletionByPodGC": "node_lost",
    "NodeLost": "node_lost",
    "NodeShutdown": "node_lost",
    "Shutdown": "node_lost",
    "Terminated": "node_lost",
    "DeadlineExceeded": "deadline",
}
_TEXTS: dict[CauseKind, str] = {
    "oom_killed": "out of memory",
    "oom_child": "a child process was killed, out of memory",
    "evicted": "its pod was evicted",
    "preempted": "its pod was preempted",
    "node_lost": "its node was lost",
    "deadline": "its pod passed its deadline",
    "pod_deleted": "its pod was deleted",
    "start_error": "its pod could not start",
    "unschedulable": "no node can take its pod",
    "image_pull": "its image cannot be pulled",
    "missing_volume": "a volume cannot be mounted",
    "missing_secret": "a Secret or ConfigMap is missing",
}


class Cause(msgspec.Struct, frozen=True, gc=False):
    kind: CauseKind
    text: str
    """A clause, such as `out of memory`."""
    detail: str = ""
    """What Kubernetes or the exception said."""
    evidence: tuple[str, ...] = ()
    pod_uid: str = ""
    exit_code: int | None = None
    """That of the container that failed, if the cause is a container's exit."""
    last_lines: tuple[str, ...] = ()
    """The last masked lines of that container, if an operator copied them."""


def _blame(pod: PodRecord, kind: CauseKind, evidence: str, detail: str = "") -> Cause:
    return Cause(kind, _TEXTS[kind], detail, (f"Pod {pod.ref.name}: {evidence}",), pod.ref.uid)


def find_wait(pod: PodRecord) -> Cause | None:
    """What keeps, or kept until its end, a pod's main container from starting."""
    if not (state := pod.state) or (state.main and state.main.started_at):
        return None
    if wait := pod.wait:
        reason, message = wait.notice.reason, wait.notice.message
        if not wait.container:
            if not state.scheduled_at and not pod.ref.node:
                return _blame(pod, "unschedulable", f"not scheduled, {reason}", message)
        elif not any(one.name == wait.container and one.started_at for one in state.containers):
            kind: CauseKind = "start_error"
            if "Image" in reason or reason == "RegistryUnavailable":
                kind = "image_pull"
            elif reason == "CreateContainerConfigError" and _names_secret(message):
                kind = "missing_secret"
            return _blame(pod, kind, f"container {wait.container} waits, {reason}", message)
    if pod.warning and not any(one.started_at for one in state.containers):
        reason, message = pod.warning.reason, pod.warning.message
        kind = "start_error" if reason == "FailedCreatePodSandBox" else "missing_volume"
        if kind == "missing_volume" and _names_secret(message) and "not found" in message:
            kind = "missing_secret"
        return _blame(pod, kind, f"event {reason}", message)
    return None


def _names_secret(message: str) -> bool:
    return "secret" in message.lower() or "configmap" in message.lower()


def find_unreachable(pod: PodRecord) -> Cause | None:
    """A node that has stopped answering may yet come back, with its pods still running."""
    if not pod.node or pod.node.health != "unreachable":
        return None
    evidence = (f"Node {pod.ref.node}: its Ready condition is Unknown",)
    return Cause("node_lost", "its node has stopped answering", "", evidence, pod.ref.uid)


def find_pod_death(pod: PodRecord) -> Cause | None:
    """What ended a task's own pod before its time. None if it runs, or if it ended by itself."""
    state = pod.state
    main = state.main if state else None
    end = main.exit if main else None
    interrupted = pod.interrupted_at is not None
    if end and end.code == 0 and not interrupted and state and not state.failure:
        return None
    if end and main and _is_oom(end) and not (state and state.failure):
        return _blame_oom(pod, main, end)
    if disruption := find_disruption(pod):
        if disruption.kind in ("pod_deleted", "deadline") and (wait := find_wait(pod)):
            return msgspec.structs.replace(wait, evidence=wait.evidence + disruption.evidence)
        return disruption
    for container in state.containers if state else ():
        end = container.exit
        if not end or end.code == 0 or container.kind == "sidecar":
            continue
        evidence = _describe_exit(container.name, end)
        if _is_oom(end):
            return _blame_oom(pod, container, end)
        if end.reason in ("StartError", "ContainerCannotRun"):
            return _blame(pod, "start_error", evidence, end.detail)
        if container.kind == "init":
            detail = f"The init container {container.name} exited with code {end.code}"
            return _blame(pod, "start_error", evidence, detail)
        if state and state.deleting_at and end.code == 128 + signal.SIGTERM:
            return _blame(pod, "pod_deleted", evidence)
        return _blame_exit(pod, end, evidence)
    if state and state.deleted and not (main and main.exit):
        return find_wait(pod) or _blame(pod, "pod_deleted", "deleted before its container ended")
    return None


def find_disruption(pod: PodRecord) -> Cause | None:
    """What Kubernetes did to the whole pod, or what befell its node."""
    state = pod.state
    main = state.main if state else None
    ended_first = main and main.exit and main.exit.reason != "ContainerStatusUnknown"
    if pod.lost and pod.node and not (ended_first and pod.interrupted_at is None):
        return _blame(pod, "node_lost", f"its node {pod.ref.node} is {pod.node.health}")
    notices: list[StatusReason | None] = [state.failure if state else None]
    if state and (state.failure or pod.interrupted_at is not None or state.phase == "Failed"):
        notices.append(state.disruption)
    for notice in filter(None, notices):
        if kind := _DISRUPTIONS.get(notice.reason):
            return _blame(pod, kind, notice.reason, notice.message)
    if state and state.failure:
        # The kubelet refused the pod, as with OutOfcpu or NodeAffinity.
        return _blame(pod, "start_error", state.failure.reason, state.failure.message)
    if pod.interrupted_at is not None:
        return _blame(pod, "pod_deleted", "its deletion was asked for before it had ended")
    if pod.missing_at is not None and pod.over_at is None and not ended_first:
        return _blame(pod, "pod_deleted", "it left Kubernetes while nobody watched")
    return None


def find_worker_death(pod: PodRecord, process: Process) -> tuple[float, Cause] | None:
    """When and why a shared worker died under a process that never reported its end."""
    main = pod.state.main if pod.state else None
    end = next((one for one in pod.exits if (one.at or 0) >= int(process.started_at)), None)
    disruption = find_disruption(pod)
    if end and end.at and main:
        if _is_oom(end):
            return end.at, _blame_oom(pod, main, end)
        if not disruption or end != main.exit:
            return end.at, _blame_exit(pod, end, _describe_exit(main.name, end))
    ended_at = pod.ended_at
    return (ended_at, disruption) if disruption and ended_at is not None else None


def find_oom_kill(pod: PodRecord, ended: Ended | None) -> Cause | None:
    """An OOM kill that the container outlived. A SIGKILL alone is no evidence of one."""
    killed = ended is not None and ended.signal == signal.SIGKILL
    kind: CauseKind = "oom_killed" if killed else "oom_child"
    if not pod.dedicated:
        if not (ended and killed):
            return None
        sightings = (at - ended.ended_at for at in pod.oom_kills_seen.values())
        if any(-2 <= delay <= _OOM_SIGHTING_SECONDS for delay in sightings):
            return _blame(pod, kind, "the kernel counted an OOM kill as the task's process died")
        return None
    victims = [
        (one, one.exit)
        for one in (pod.state.containers if pod.state else ())
        if one.exit and one.exit.reason == "OOMKilled"
    ]
    for container, end in victims:
        if container.kind == "main":
            return _blame(pod, kind, _describe_exit(container.name, end))
    if pod.usage and (pod.usage.oom_kills or 0) > len(victims):
        return _blame(pod, kind, f"the kernel counted OOM kills: {pod.usage.oom_kills}")
    return None


def find_process_death(ended: Ended, host: PodRecord | None, others: Sequence[PodRecord]) -> Cause:
    """Why a process reported a failure. *others* are the pods that its operator started."""
    own = _blame_process(ended)
    if ended.timed_out:
        return own
    found: list[Cause | None] = []
    if host:
        # A drain may come long after the failure, and a shared worker lets its tasks finish first.
        struck_at = host.interrupted_at or host.ended_at
        disruption = find_disruption(host)
        if disruption and struck_at is not None and _is_signalled(ended, host, struck_at):
            found.append(disruption)
        found.append(find_oom_kill(host, ended))
    for pod in others:
        found += [find_pod_death(pod) or find_oom_kill(pod, None) or find_wait(pod)]
    if cause := next(filter(None, found), None):
        return msgspec.structs.replace(cause, evidence=cause.evidence + own.evidence)
    return own


def _is_signalled(ended: Ended, host: PodRecord, struck_at: float) -> bool:
    if host.lost and host.interrupted_at is None:
        return False
    if host.dedicated:
        return host.interrupted_at is None or struck_at <= ended.ended_at
    return ended.signal is not None and abs(struck_at - ended.ended_at) < 60


def _blame_process(ended: Ended) -> Cause:
    error = ": ".join(filter(None, (ended.error_type, ended.error)))
    raised = (f"The task raised {error}",) if error else ()
    if ended.timed_out:
        return Cause("timeout", "it ran past its execution_timeout", "", raised)
    if ended.state == "server_terminated":
        return Cause("stopped", "Airflow stopped it: it was cleared, or its state was set")
    if ended.signal:
        name = _name_signal(ended.signal)
        return Cause("killed", f"it received {name}", "", (f"The task's process died of {name}",))
    if error:
        return Cause("exception", ended.error_type or "an exception", ended.error, raised)
    if ended.exit_code:
        evidence = (f"The task's process exited with code {ended.exit_code}",)
        return Cause("exit_code", f"it exited with code {ended.exit_code}", "", evidence)
    return Cause("unknown", "Airflow gave no reason", "", (f"Its state is {ended.state}",))


def _is_oom(end: Exit) -> bool:
    return end.reason == "OOMKilled" and end.code == 128 + signal.SIGKILL


def _blame_oom(pod: PodRecord, container: ContainerState, end: Exit) -> Cause:
    detail = "" if container.kind == "main" else f"It was the init container {container.name}"
    return _blame(pod, "oom_killed", _describe_exit(container.name, end), detail)


def _blame_exit(pod: PodRecord, end: Exit, evidence: str) -> Cause:
    found = (f"Pod {pod.ref.name}: {evidence}",)
    if end.reason == "OOMKilled":
        return _blame(pod, "oom_child", evidence)
    if 128 < end.code < 160:
        text = f"its container received {_name_signal(end.code - 128)}"
        return Cause("killed", text, "", found, pod.ref.uid)
    return Cause("exit_code", f"its container exited with code {end.code}", "", found, pod.ref.uid)


def _describe_exit(container: str, end: Exit) -> str:
    return f"container {container} ended as {end.reason or 'Error'} with exit code {end.code}"


def _name_signal(number: int) -> str:
    try:
        return signal.Signals(number).name
    except ValueError:
        return f"signal {number}"
