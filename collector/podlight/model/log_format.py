"""Turns a masked log record into the lines that the console shows.

A record is a dictionary with Airflow 3's keys: `timestamp`, `level`, `event`, `logger`, and
`error_detail` for a traceback.
"""

import json
from collections.abc import Iterator, Mapping
from datetime import datetime
from typing import Any

import msgspec

Record = Mapping[str, Any]

DUPLICATE_SUFFIX = b" \t \t"
"""Ends each line that another log handler prints of a task, so that the agent can skip it.

It is whitespace, which that handler's own readers ignore, in JSON as in text.
"""

_encode = msgspec.json.Encoder(enc_hook=str).encode
_NOT_IN_TEXT = frozenset(
    {"timestamp", "level", "event", "logger", "filename", "lineno", "error_detail", "chan"}
    | {"dag_id", "task_id", "run_id", "map_index", "try_number", "ti_id"}
)


def format_json(record: Record, context: Record) -> bytes:
    """The record and the attempt's *context* as one line. The record's own fields are all kept."""
    whole = {"timestamp": None, "level": None, "event": None, **context, **record}
    try:
        return _encode(whole)
    except UnicodeEncodeError:
        # A lone surrogate, as in a file name that is not UTF-8.
        return json.dumps(whole, default=str, ensure_ascii=False).encode(errors="replace")


def format_text(record: Record, prefix: str = "", trace_id: str = "") -> list[bytes]:
    """The record for people. The prefix stands on every line, a traceback's included."""
    at = record.get("timestamp")
    if isinstance(at, datetime):
        at = at.isoformat(timespec="microseconds").replace("+00:00", "Z")
    logger = record.get("logger") or "task"
    text = f"[{at}] {{{logger}}} {str(record.get('level')).upper()} - {record.get('event')}"
    for key, value in record.items():
        if key not in _NOT_IN_TEXT:
            text += f" {key}={value}"
    lines = text.split("\n")
    if trace_id:
        lines[0] += f" trace_id={trace_id}"
    if stacks := record.get("error_detail"):
        lines += "\n".join(_format_traceback(stacks)).split("\n")
    start = f"{prefix}:" if prefix else ""
    return [(start + line).encode(errors="replace") for line in lines]


def _format_traceback(stacks: Any) -> Iterator[str]:
    """Python's own layout, from structlog's, which lists the last exception first."""
    if not (isinstance(stacks, list) and all(isinstance(stack, dict) for stack in stacks)):
        yield str(stacks)
        return
    for left, stack in reversed(list(enumerate(stacks))):
        yield "Traceback (most recent call last):"
        for frame in stack.get("frames", ()):
            yield f'  File "{frame["filename"]}", line {frame["lineno"]}, in {frame["name"]}'
            if frame.get("line"):
                yield f"    {frame['line']}"
        yield f"{stack.get('exc_type')}: {stack.get('exc_value')}"
        yield from stack.get("exc_notes") or ()
        for member in stack.get("exceptions") or ():
            yield from (f"  | {line}" for line in _format_traceback(member))
        if left and stack.get("is_cause"):
            yield "The above exception was the direct cause of the following exception:"
        elif left:
            yield "During handling of the above exception, another exception occurred:"
