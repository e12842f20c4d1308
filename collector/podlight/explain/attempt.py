"""The lines that the exporter adds to an attempt's own log."""

from typing import Literal

from podlight.model.cause import OOM_KINDS, WAIT_KINDS, Cause
from podlight.model.completeness import LogStatus
from podlight.model.evaluation import ClosingLine
from podlight.model.summary import Summary
from podlight.model.timeline import RUN_PHASES
from podlight.model.units import format_bytes, format_count, format_number, format_seconds

_KILLS = ("oom_killed", "killed", "evicted", "preempted", "node_lost", "deadline", "pod_deleted")
_NOTABLE_THROTTLING = 0.05


def compose_lines(summary: Summary) -> list[ClosingLine]:
    """Why it waits or, once it is over, why it died, what it used and whether the log is whole."""
    cause = summary.cause
    if summary.ended_at is None:
        if not cause:
            return []
        topic = f"wait {cause.kind} {cause.pod_uid}"
        return [ClosingLine(topic, "warning", describe_outcome(summary), cause.kind)]
    if not (cause or summary.stays or summary.log.lines):
        return []  # Only the scheduler knows of it, as of an EmptyOperator.
    lines = [ClosingLine("outcome", _rate(summary), describe_outcome(summary), _gist(summary))]
    if used := " ".join(filter(None, (describe_time(summary), describe_usage(summary)))):
        lines.append(ClosingLine("usage", "info", used, describe_usage(summary) or "time"))
    whole = summary.log.state in ("complete", "empty", "shipping")
    return [*lines, ClosingLine("log", "info" if whole else "warning", describe_log(summary.log))]


def _rate(summary: Summary) -> Literal["info", "warning", "error"]:
    if summary.state == "failed":
        return "error"
    return "info" if summary.state in ("success", "skipped") and not summary.cause else "warning"


def _gist(summary: Summary) -> str:
    return f"{summary.state} {summary.cause.kind if summary.cause else ''}"


def describe_outcome(summary: Summary) -> str:
    """A sentence or two on how the attempt ended, or on why it waits."""
    cause, state = summary.cause, summary.state
    if state == "unknown":
        heard = "The attempt is over, but no process reported how it ended"
        text = f"{heard}: {cause.text}." if cause else f"{heard}."
    elif not cause:
        return "Succeeded." if state == "success" else f"{state.capitalize()}."
    elif cause.kind == "exception":
        return _end(": ".join(filter(None, ("Failed", cause.text, cause.detail))))
    elif state in ("success", "skipped"):
        text = f"{'Succeeded' if state == 'success' else 'Skipped'}, but {cause.text}."
    else:
        text = f"{_name_verdict(summary, cause)}: {cause.text}."
    if cause and cause.detail:
        text += f" {_end(cause.detail)}"
    if cause and cause.kind in OOM_KINDS and (memory := _describe_oom(summary)):
        text += f" {memory}"
    return text


def _name_verdict(summary: Summary, cause: Cause) -> str:
    if summary.ended_at is None:
        return "Waiting"
    if summary.state == "stopped":
        return "Stopped"
    if summary.started_at is None and (cause.kind in WAIT_KINDS or cause.kind in _KILLS):
        return "Killed" if cause.kind == "oom_killed" else "Never started"
    return "Killed" if cause.kind in _KILLS else "Failed"


def _end(sentence: str) -> str:
    return sentence if sentence.endswith((".", "!", "?")) else f"{sentence}."


def _describe_oom(summary: Summary) -> str:
    peak, limit = summary.used.peak_memory_bytes, summary.limits.memory_bytes
    if peak and limit:
        # A process's own figure counts shared libraries, which its cgroup may not be charged for.
        return f"Peak {format_bytes(min(peak, limit))} of a {format_bytes(limit)} limit."
    if limit:
        return f"The limit is {format_bytes(limit)}."
    return f"Peak {format_bytes(peak)}." if peak else ""


def describe_time(summary: Summary) -> str:
    phases = {
        name: seconds for name, seconds in summary.phase_seconds().items() if name not in RUN_PHASES
    }
    parts = [f"{name.replace('_', ' ')} {format_seconds(took)}" for name, took in phases.items()]
    return f"Took {format_seconds(sum(phases.values()))}: {', '.join(parts)}." if parts else ""


def describe_usage(summary: Summary) -> str:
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
