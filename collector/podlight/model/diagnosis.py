"""Finds why an attempt died or still waits, with the evidence, from its pods and processes."""

import re
import signal

from msgspec.structs import replace

from podlight.model.cause import CAUSE_TEXTS, MAX_FRAMES, Cause, CauseKind
from podlight.model.facts.pod import ContainerState, Exit, StatusReason
from podlight.model.facts.task import Ended
from podlight.model.record import PodRecord, Process
from podlight.model.units import format_bytes

_OOM_SAMPLE_SECONDS = 30
"""How long after an OOM kill a shared worker's next sample may come."""
_CLOCK_ERROR_SECONDS = 2
"""Kubernetes rounds its times down, and its clocks differ a little from the task's."""
_SIGKILL_CODE = 128 + signal.SIGKILL
_SCALED_DOWN = "its worker was deleted, as in a scale-down or rollout"
_POD_DUMP = re.compile(r"\s*(?:\n|remote_pod:|\{'api_version')")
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


def _pod_cause(pod: PodRecord, kind: CauseKind, evidence: str, detail: str = "") -> Cause:
    return Cause(kind, CAUSE_TEXTS[kind], detail, (f"Pod {pod.ref.name}: {evidence}",), pod.ref.uid)


def find_wait(pod: PodRecord) -> Cause | None:
    """What keeps, or kept until its end, a pod's main container from starting."""
    if not (state := pod.state) or (state.main and state.main.started_at):
        return None
    if wait := pod.wait:
        reason, message = wait.reason.reason, wait.reason.message
        if not wait.container:
            if not state.scheduled_at and not pod.ref.node:
                return _pod_cause(pod, "unschedulable", f"not scheduled, {reason}", message)
        elif not any(one.name == wait.container and one.started_at for one in state.containers):
            kind: CauseKind = "start_error"
            if "Image" in reason or reason == "RegistryUnavailable":
                kind = "image_pull"
            elif reason == "CreateContainerConfigError" and _names_secret(message):
                kind = "missing_secret"
            return _pod_cause(pod, kind, f"container {wait.container} waits, {reason}", message)
    if pod.warning and not any(one.started_at for one in state.containers):
        reason, message = pod.warning.reason, pod.warning.message
        kind = "start_error" if reason == "FailedCreatePodSandBox" else "missing_volume"
        if kind == "missing_volume" and _names_secret(message) and "not found" in message:
            kind = "missing_secret"
        return _pod_cause(pod, kind, f"event {reason}", message)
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
    if main and not (state and state.failure) and (oom := _find_oom_exit(pod, main)):
        return oom
    if disruption := find_disruption(pod):
        if disruption.kind in ("pod_deleted", "deadline") and (wait := find_wait(pod)):
            return replace(wait, evidence=wait.evidence + disruption.evidence)
        return disruption
    for container in state.containers if state else ():
        end = container.exit
        if not end or end.code == 0 or container.kind == "sidecar":
            continue
        evidence = _describe_exit(container.name, end)
        if oom := _find_oom_exit(pod, container):
            return oom
        if end.reason in ("StartError", "ContainerCannotRun"):
            return _pod_cause(pod, "start_error", evidence, end.detail)
        if container.kind == "init":
            detail = f"The init container {container.name} exited with code {end.code}"
            return _with_exit(_pod_cause(pod, "start_error", evidence, detail), pod, container, end)
        if state and state.deleting_at and end.code == 128 + signal.SIGTERM:
            return _pod_cause(pod, "pod_deleted", evidence)
        return _with_exit(_explain_exit(pod, end, evidence), pod, container, end)
    if state and state.deleted and not (main and main.exit):
        return find_wait(pod) or _pod_cause(
            pod, "pod_deleted", "deleted before its container ended"
        )
    return None


def find_disruption(pod: PodRecord) -> Cause | None:
    """What Kubernetes did to the whole pod, or what happened to its node."""
    state = pod.state
    main = state.main if state else None
    ended_first = main and main.exit and main.exit.reason != "ContainerStatusUnknown"
    if pod.lost and pod.node and not (ended_first and pod.interrupted_at is None):
        return _pod_cause(pod, "node_lost", f"its node {pod.ref.node} is {pod.node.health}")
    reasons: list[StatusReason | None] = [state.failure if state else None]
    if state and (state.failure or pod.interrupted_at is not None or state.phase == "Failed"):
        reasons.append(state.disruption)
    for one in filter(None, reasons):
        if kind := _DISRUPTIONS.get(one.reason):
            return _pod_cause(pod, kind, one.reason, one.message)
    if state and state.failure:
        # The kubelet refused the pod, as with OutOfcpu or NodeAffinity.
        return _pod_cause(pod, "start_error", state.failure.reason, state.failure.message)
    if pod.interrupted_at is not None:
        cause = _pod_cause(pod, "pod_deleted", "its deletion was asked for before it had ended")
        return replace(cause, text=_SCALED_DOWN) if state and state.role == "component" else cause
    if pod.missing_at is not None and pod.over_at is None and not ended_first:
        return _pod_cause(pod, "pod_deleted", "it left Kubernetes while nobody watched")
    return None


def find_worker_death(pod: PodRecord, process: Process) -> tuple[float, Cause] | None:
    """When and why a shared worker died under a process that never reported its end."""
    main = pod.state.main if pod.state else None
    end = next((one for one in pod.exits if (one.at or 0) >= int(process.started_at)), None)
    disruption = find_disruption(pod)
    if end and end.at and main:
        evidence = _describe_exit(main.name, end)
        counted = not disruption and end.code == _SIGKILL_CODE and _counted_kill_at(pod, end.at)
        if _is_oom(end) or counted:
            return end.at, _explain_worker_oom(pod, process, end.at, evidence)
        if not disruption or end != main.exit:
            return end.at, _explain_exit(pod, end, evidence)
    ended_at = pod.ended_at
    return (ended_at, disruption) if disruption and ended_at is not None else None


def _explain_worker_oom(pod: PodRecord, process: Process, died_at: float, evidence: str) -> Cause:
    """The kernel kills all of a worker's tasks together. The largest of them is the reason."""
    restarted_at = max((one.at for one in pod.exits if one.at and one.at < died_at), default=0)
    grown = [
        one
        for one in pod.memory_growth
        if one.rss_bytes and restarted_at < one.started_at < died_at + 1
    ]
    largest = max(grown, key=lambda one: one.rss_bytes, default=None)
    if not largest:
        # An older plugin reports no growth, so any of its tasks may be the reason.
        would_report = process.started and (
            process.started.start_date or process.started.run_started_at
        )
        return _pod_cause(pod, "worker_died" if would_report else "oom_killed", evidence)
    size = format_bytes(largest.rss_bytes)
    if largest.started_at == process.started_at:
        return _pod_cause(pod, "oom_killed", evidence, f"It had grown to {size} on a shared worker")
    return _pod_cause(pod, "worker_died", evidence, f"Another task on it had grown to {size}")


def _counted_kill_at(pod: PodRecord, at: float) -> bool:
    """Whether a shared worker's count of OOM kills rose at that time."""
    delays = (seen_at - at for seen_at in pod.oom_kills_seen.values())
    return any(-_CLOCK_ERROR_SECONDS <= delay <= _OOM_SAMPLE_SECONDS for delay in delays)


def find_oom_kill(pod: PodRecord, ended: Ended | None) -> Cause | None:
    """An OOM kill that the main container outlived. A SIGKILL alone is no evidence of one."""
    killed = ended is not None and ended.signal == signal.SIGKILL
    kind: CauseKind = "oom_killed" if killed else "oom_child"
    if not pod.dedicated:
        if ended and killed and _counted_kill_at(pod, ended.ended_at):
            return _pod_cause(
                pod, kind, "the kernel counted an OOM kill as the task's process died"
            )
        return None
    main = pod.state.main if pod.state else None
    if main and main.exit and main.exit.reason == "OOMKilled":
        return _pod_cause(pod, kind, _describe_exit(main.name, main.exit))
    if kills := _count_oom_kills(pod, main, killed):
        return _pod_cause(pod, kind, f"the kernel counted OOM kills: {kills}")
    return None


def _count_oom_kills(pod: PodRecord, container: ContainerState | None, killed: bool) -> int:
    """Count the processes that the kernel killed in *container*, of which one was *killed*.

    The pod's own count includes its other containers, and one OOM may kill several processes. So
    what is not counted by container is taken for this one's only if no other can explain it.
    """
    if not (pod.usage and (pod.usage.oom_kills or pod.usage.container_oom_kills)):
        return 0
    counts = pod.usage.container_oom_kills or {}
    if container and container.name in counts:
        return counts[container.name]
    unexplained = max((pod.usage.oom_kills or 0) - sum(counts.values()), 0)
    others = (one for one in (pod.state.containers if pod.state else ()) if one is not container)
    ends = (
        end for one in others if one.name not in counts for end in (one.exit, one.previous_exit)
    )
    suspects = [
        end for end in ends if end and (end.reason == "OOMKilled" or end.code == _SIGKILL_CODE)
    ]
    if killed:
        return max(unexplained - sum(end.reason == "OOMKilled" for end in suspects), 0)
    return 0 if suspects else unexplained


def _find_oom_exit(pod: PodRecord, container: ContainerState) -> Cause | None:
    """Containerd sometimes reports an OOM kill as `Error`, with only the exit code of a SIGKILL."""
    if not (end := container.exit) or end.code != _SIGKILL_CODE:
        return None
    evidence = _describe_exit(container.name, end)
    if not _is_oom(end):
        if find_disruption(pod) or not _count_oom_kills(pod, container, killed=True):
            return None
        evidence += ", and the kernel counted an OOM kill"
    detail = "" if container.kind == "main" else f"It was the init container {container.name}"
    return _with_exit(_pod_cause(pod, "oom_killed", evidence, detail), pod, container, end)


def _with_exit(cause: Cause, pod: PodRecord, container: ContainerState, end: Exit) -> Cause:
    owners = [attempt for _, attempt in pod.owners]
    copied = (
        relayed.last_lines
        for attempt, relayed in reversed(pod.relayed)
        if relayed.container == container.name and attempt in owners
    )
    return replace(cause, exit_code=end.code, last_lines=next(copied, ()))


def find_process_death(ended: Ended, host: PodRecord | None, launched: PodRecord | None) -> Cause:
    """Why a process reported a failure. *launched* is the last pod that its operator followed."""
    own = _explain_process(ended)
    if ended.timed_out:
        return own
    cause = None
    if host:
        # A drain may come long after the failure, and a shared worker lets its tasks finish first.
        disrupted_at = host.interrupted_at or host.ended_at
        if disrupted_at is not None and _is_signalled(ended, host, disrupted_at):
            cause = find_disruption(host)
        cause = cause or find_oom_kill(host, ended)
    if launched and not cause and (cause := _find_launched_failure(launched, ended)):
        # The operator's exception goes on to print the whole pod.
        own = _explain_process(replace(ended, error=_POD_DUMP.split(ended.error)[0]))
    return replace(cause, evidence=cause.evidence + own.evidence) if cause else own


def _find_launched_failure(pod: PodRecord, ended: Ended) -> Cause | None:
    """What had gone wrong in an operator's pod by the time that its launcher ended."""
    failed_at = min(filter(None, (pod.interrupted_at, pod.finished_at)), default=None)
    if ended.signal and (failed_at is None or failed_at > ended.ended_at):
        return None
    if failed_at is not None and failed_at > ended.ended_at + _CLOCK_ERROR_SECONDS:
        return find_wait(pod)
    return find_pod_death(pod) or find_oom_kill(pod, None) or find_wait(pod)


def _is_signalled(ended: Ended, host: PodRecord, disrupted_at: float) -> bool:
    if host.lost and host.interrupted_at is None:
        return False
    if host.dedicated:
        return host.interrupted_at is None or disrupted_at <= ended.ended_at
    return ended.signal is not None and abs(disrupted_at - ended.ended_at) < 60


def _explain_process(ended: Ended) -> Cause:
    error = ": ".join(filter(None, (ended.error_type, ended.error)))
    raised = (f"The task raised {error}",) if error else ()
    if ended.timed_out:
        return Cause("timeout", "it ran past its execution_timeout", "", raised)
    if ended.signal:
        name = _name_signal(ended.signal)
        return Cause("killed", f"it received {name}", "", (f"The task's process died of {name}",))
    if error:
        name, frames = ended.error_type or "an exception", ended.error_frames[-MAX_FRAMES:]
        return Cause("exception", name, ended.error, raised, frames=frames)
    if ended.exit_code:
        evidence = (f"The task's process exited with code {ended.exit_code}",)
        return Cause("exit_code", f"it exited with code {ended.exit_code}", "", evidence)
    return Cause("unknown", "Airflow gave no reason", "", (f"Its state is {ended.state}",))


def _is_oom(end: Exit) -> bool:
    return end.reason == "OOMKilled" and end.code == _SIGKILL_CODE


def _explain_exit(pod: PodRecord, end: Exit, evidence: str) -> Cause:
    found = (f"Pod {pod.ref.name}: {evidence}",)
    if end.reason == "OOMKilled":
        return _pod_cause(pod, "oom_child", evidence)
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
