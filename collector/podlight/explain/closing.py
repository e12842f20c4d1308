"""The lines that the exporter adds to an attempt's own log."""

import re
from collections.abc import Iterable
from typing import Literal

import msgspec

from podlight.explain.attempt import (
    advise_memory,
    describe_log,
    describe_outcome,
    describe_time,
    describe_usage,
)
from podlight.explain.executions import TAG_KEY, ExecutionTag
from podlight.explain.pod_roles import compose_role_lines
from podlight.model.evaluation import ClosingLine
from podlight.model.summary import Summary
from podlight.model.trace import parse_traceparent


def compose_lines(summary: Summary) -> list[ClosingLine]:
    """Why it waits or, once it is over, why it died, what it used and whether the log is whole."""
    cause, outcome = summary.cause, describe_outcome(summary)
    if summary.ended_at is None:
        if not cause:
            return []
        return [ClosingLine(f"wait {cause.kind} {cause.pod_uid}", "warning", outcome, cause.kind)]
    if not (cause or summary.intervals or summary.log.lines):
        return []  # Only the scheduler knows of it, as of an EmptyOperator.
    dedup_key = f"{summary.state} {cause.kind if cause else ''}"
    if summary.location:
        dedup_key += f" {summary.location.function}"
    if cause and cause.role:
        dedup_key += f" {cause.text}"
    text = " ".join(filter(None, (outcome, advise_memory(summary))))
    lines = [ClosingLine("outcome", _choose_level(summary), text, dedup_key)]
    if used := " ".join(filter(None, (describe_time(summary), describe_usage(summary)))):
        lines.append(ClosingLine("usage", "info", used, describe_usage(summary) or "time"))
    lines += compose_role_lines(summary)
    whole = summary.log.state in ("complete", "empty", "shipping")
    return [*lines, ClosingLine("log", "info" if whole else "warning", describe_log(summary.log))]


def _choose_level(summary: Summary) -> Literal["info", "warning", "error"]:
    if summary.state == "failed":
        return "error"
    return "info" if summary.state in ("success", "skipped") and not summary.cause else "warning"


def format_closing_line(line: ClosingLine, summary: Summary, timestamp: str) -> str:
    """The JSON that a store gets. *timestamp* is in ISO 8601."""
    fields: dict[str, object] = {
        "timestamp": timestamp.replace("+00:00", "Z"),
        "level": line.level,
        "event": line.text,
        "logger": "podlight",
    }
    if line.topic == "outcome":
        fields["state"] = summary.state
    if summary.cause and line.topic.partition(" ")[0] in ("outcome", "wait"):
        fields["cause"] = summary.cause.kind
    span = parse_traceparent(summary.context.traceparent)
    fields[TAG_KEY] = ExecutionTag(
        execution=summary.execution,
        began_at=summary.began_at,
        ended_at=summary.ended_at,
        run_started_at=summary.context.run_started_at,
        ti_id=summary.context.ti_id,
        trace_id=span.trace_id if span else "",
    )
    return msgspec.json.encode(fields).decode()


def read_log_state(texts: Iterable[str]) -> Literal["", "shipping", "complete", "incomplete"]:
    """What an attempt's stored closing lines last said of its log. Empty if they say nothing."""
    state: Literal["", "shipping", "complete", "incomplete"] = ""
    for text in texts:
        if '"event":"Log complete' in text:
            state = "complete"
        elif '"event":"Log still shipping' in text:
            state = "shipping"
        elif re.search(r'"event":"(Log incomplete|Whether the log|[\d,]+ lines? withheld)', text):
            state = "incomplete"
    return state
