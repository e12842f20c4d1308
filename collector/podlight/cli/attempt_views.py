"""Prints attempts as a table or as JSON."""

import json
import sys
import time
from collections.abc import Sequence
from typing import Any

import msgspec

from podlight.cli.text import escape_control_chars
from podlight.model.summary import Summary
from podlight.model.units import format_bytes, format_seconds

_FIGURES = ("TRY", "DURATION", "CPU", "PEAK MEMORY")


def flatten(summary: Summary) -> dict[str, Any]:
    """With names for what the API sends by position, and the main figures at the top."""
    fields = msgspec.to_builtins(summary)
    del fields["attempt"], fields["measured"]
    for stay, flat in zip(summary.stays, fields["stays"], strict=True):
        flat["pod"] = msgspec.structs.asdict(stay.pod)
    for phase, flat in zip(summary.timeline, fields["timeline"], strict=True):
        flat["seconds"] = None if phase.end is None else round(phase.end - phase.start, 6)
    return {
        "install": summary.install,
        **msgspec.structs.asdict(summary.attempt),
        "state": summary.state,
        "duration_seconds": summary.duration,
        "cpu_seconds": summary.used.cpu_seconds,
        "peak_memory_bytes": summary.used.peak_memory_bytes,
        **fields,
    }


def print_json(value: object) -> None:
    print(json.dumps(value, indent=2))


def format_time(at: float) -> str:
    return time.strftime("%Y-%m-%d %H:%M:%S", time.gmtime(at))


def format_cell(text: str) -> str:
    return escape_control_chars(" ".join(text.split()))


def print_attempts(summaries: Sequence[Summary], now: float, more: bool = False) -> None:
    """No cell is cut or wrapped, so that ids can be copied and lines searched."""
    rows = [_make_row(summary, now) for summary in summaries]
    names = [name for name in rows[0] if any(row[name] for row in rows)]
    if len({summary.install for summary in summaries}) == 1:
        names.remove("INSTALL")
    widths = {name: max(len(name), *(len(row[name]) for row in rows)) for name in names}
    for row in ({name: name for name in names}, *rows):
        cells = (
            format(row[name], f"{'>' if name in _FIGURES else '<'}{widths[name]}") for name in names
        )
        print("  ".join(cells).rstrip())
    if more:
        print("there may be more: raise --limit, or filter", file=sys.stderr)


def name_task(summary: Summary) -> str:
    attempt = summary.attempt
    index = f"[{attempt.map_index}]" if attempt.map_index >= 0 else ""
    return f"{attempt.task_id}{index}{f' pass {attempt.loop}' if attempt.loop else ''}"


def _make_row(summary: Summary, now: float) -> dict[str, str]:
    used, cause, duration = summary.used, summary.cause, summary.duration
    if summary.ended_at is None and summary.started_at:
        duration = max(now - summary.started_at, 0)
    row = {
        "BEGAN (UTC)": format_time(summary.began_at),
        "INSTALL": summary.install,
        "DAG": summary.attempt.dag_id,
        "TASK": name_task(summary),
        "RUN": summary.attempt.run_id,
        "TRY": str(summary.attempt.try_number),
        "STATE": summary.state,
        "DURATION": "-" if duration is None else format_seconds(duration),
        "CPU": "-" if used.cpu_seconds is None else format_seconds(used.cpu_seconds),
        "PEAK MEMORY": "-"
        if used.peak_memory_bytes is None
        else format_bytes(used.peak_memory_bytes),
        "CAUSE": cause.kind if cause else "",
    }
    return {name: format_cell(text) for name, text in row.items()}
