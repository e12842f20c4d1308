"""The sentences that say how an attempt ended, what it used and whether its log is complete."""

from podlight.explain.advice import format_memory, raise_limit
from podlight.explain.pod_roles import advise_role_memory
from podlight.explain.stack import describe_interruption, describe_silence
from podlight.model.attempt import AttemptId
from podlight.model.cause import OOM_KINDS, WAIT_KINDS, Cause
from podlight.model.completeness import LogStatus
from podlight.model.summary import Summary
from podlight.model.timeline import RUN_PHASES
from podlight.model.units import format_bytes, format_count, format_number, format_seconds

_KILLS = (
    *("oom_killed", "killed", "evicted", "preempted"),
    *("node_lost", "deadline", "pod_deleted", "worker_died"),
)
_NOTABLE_THROTTLING = 0.05


def name_task(attempt: AttemptId) -> str:
    """The task as tables show it, such as `load[3]`."""
    index = f"[{attempt.map_index}]" if attempt.map_index >= 0 else ""
    return f"{attempt.task_id}{index}{f' pass {attempt.loop}' if attempt.loop else ''}"


def name_phase(name: str, count: int = 1) -> str:
    """A phase as people read it, such as `execution (110 times)`."""
    return name.replace("_", " ") + (f" ({count:,} times)" if count > 1 else "")


def describe_outcome(summary: Summary, now: float = 0) -> str:
    """A few sentences on how and where the attempt ended, on why it waits, or on where it hangs."""
    cause, state = summary.cause, summary.state
    # Where the launcher waited says nothing of why its pods failed.
    place, stack = ("", "") if cause and cause.role else describe_interruption(summary)
    if state == "unknown":
        heard = "The attempt is over, but no process reported how it ended"
        text = f"{heard}: {cause.text}{place}." if cause else f"{heard}."
    elif not cause and summary.location:
        return f"{state.capitalize()}. {describe_silence(summary.location, now)}"
    elif not cause:
        return "Succeeded." if state == "success" else f"{state.capitalize()}."
    elif cause.kind == "exception":
        return _add_full_stop(": ".join(filter(None, ("Failed", cause.text, cause.detail))))
    elif state in ("success", "skipped"):
        text = f"{'Succeeded' if state == 'success' else 'Skipped'}, but {cause.text}{place}."
    else:
        text = f"{_name_outcome(summary, cause)}: {cause.text}{place}."
    if cause and cause.detail:
        text += f" {_add_full_stop(cause.detail)}"
    if cause and cause.kind in OOM_KINDS and not cause.role and (memory := _describe_oom(summary)):
        text += f" {memory}"
    return f"{text} {stack}" if stack else text


def _name_outcome(summary: Summary, cause: Cause) -> str:
    if summary.ended_at is None:
        return "Waiting"
    if summary.state == "stopped":
        return "Stopped"
    if cause.role:
        return "Failed"
    if summary.started_at is None and (cause.kind in WAIT_KINDS or cause.kind in _KILLS):
        return "Killed" if cause.kind == "oom_killed" else "Never started"
    return "Killed" if cause.kind in _KILLS else "Failed"


def _add_full_stop(sentence: str) -> str:
    return sentence if sentence.endswith((".", "!", "?")) else f"{sentence}."


def _describe_oom(summary: Summary) -> str:
    peak, limit = summary.used.peak_memory_bytes, summary.limits.memory_bytes
    if peak and limit:
        # A process's own figure counts shared libraries, which its cgroup may not be charged for.
        return f"Peak {format_bytes(min(peak, limit))} of a {format_bytes(limit)} limit."
    if limit:
        return f"The limit is {format_bytes(limit)}."
    return f"Peak {format_bytes(peak)}." if peak else ""


def advise_memory(summary: Summary) -> str:
    """What to do about an OOM kill. Empty for any other cause."""
    if not (cause := summary.cause) or cause.kind not in OOM_KINDS:
        return ""
    if cause.role:
        return advise_role_memory(summary, cause.role)
    if summary.intervals and all(one.role == "shared" for one in summary.intervals):
        return "Raise the worker's memory limit, or run the task in a pod of its own."
    if "init container" in cause.detail:
        return "Raise that container's memory limit."
    if limit := summary.limits.memory_bytes:
        return f"Raise its memory limit to {format_memory(raise_limit(limit >> 20))} or more."
    return "It has no memory limit, so its node ran out: raise its memory request."


def describe_time(summary: Summary) -> str:
    """A sentence on the whole time of an attempt that has ended, by phase."""
    phases = {
        name: seconds for name, seconds in summary.phase_seconds().items() if name not in RUN_PHASES
    }
    parts = [f"{name_phase(name)} {format_seconds(took)}" for name, took in phases.items()]
    return f"Took {format_seconds(sum(phases.values()))}: {', '.join(parts)}." if parts else ""


def describe_usage(summary: Summary) -> str:
    """A sentence on the resources that were measured, if any was."""
    parts = [f"{name} {text}" for name, text in list_usage(summary, brief=True)]
    return f"Used: {'; '.join(parts)}." if parts else ""


def list_usage(summary: Summary, brief: bool = False) -> list[tuple[str, str]]:
    """Each resource that was measured, beside its request and limit."""
    used, requests, limits = summary.used, summary.requests, summary.limits
    rows = []
    if used.cpu_seconds is not None:
        notes = [
            f"{name} {format_count(cores, 'core')}"
            for name, cores in (
                ("peak", used.peak_cores),
                ("request", requests.cores),
                ("limit", limits.cores),
            )
            if cores
        ]
        if (ratio := used.throttled_ratio or 0) >= _NOTABLE_THROTTLING:
            notes.append(f"throttled in {ratio:.0%} of periods")
        rows.append(("CPU", _with_notes(format_seconds(used.cpu_seconds), notes)))
    if used.peak_memory_bytes is not None:
        sizes = (("request", requests.memory_bytes), ("limit", limits.memory_bytes))
        notes = [f"{name} {format_bytes(size)}" for name, size in sizes if size]
        rows.append(("memory", _with_notes(f"peak {format_bytes(used.peak_memory_bytes)}", notes)))
    for name, flows in (
        ("disk", ((used.disk_read_bytes, "read"), (used.disk_written_bytes, "written"))),
        ("network", ((used.network_received_bytes, "in"), (used.network_sent_bytes, "out"))),
    ):
        known = [(size, way) for size, way in flows if size or (size == 0 and not brief)]
        if known:
            rows.append((name, ", ".join(f"{format_bytes(size)} {way}" for size, way in known)))
    if used.peak_connections:
        rows.append(("database connections", f"peak {format_number(used.peak_connections)}"))
    return rows


def _with_notes(text: str, notes: list[str]) -> str:
    return f"{text} ({', '.join(notes)})" if notes else text


def describe_log(log: LogStatus) -> str:
    """Whether the log is complete, and which containers' lines are not stored."""
    sidecars = [
        f"Not stored: {format_count(lines, 'line')} of container {name}, which Airflow does not "
        "mask. Add the container to `ship_unmasked` to store them."
        for name, lines in sorted(log.withheld_sidecars.items())
    ]
    return " ".join([_describe_completeness(log), *sidecars])


def _describe_completeness(log: LogStatus) -> str:
    if log.state == "complete":
        return f"Log complete: {format_count(log.lines, 'line')}."
    if log.state == "empty":
        return "Log complete: no container started, so nothing was printed."
    if log.state == "shipping":
        return "Log still shipping."
    parts = []
    if log.lost:
        reasons = ", ".join(reason.replace("_", " ") for reason in sorted(log.lost))
        lost = format_count(sum(log.lost.values()), "line")
        parts.append(f"Log incomplete: {lost} lost ({reasons}).")
    if log.withheld:
        parts.append(
            f"{format_count(log.withheld, 'line')} withheld, as Airflow had not masked them. "
            "Install Podlight's plugin in the task's image, or set `ship_unmasked`."
        )
    if log.doubt:
        parts.append(f"Whether the log is complete is unknown: {log.doubt}.")
    return " ".join(parts)
