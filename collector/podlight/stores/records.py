"""This module turns stored lines back into log records, with Airflow 3's keys, for display."""

import re
from collections.abc import Iterable, Iterator
from datetime import UTC, datetime, timedelta
from typing import Any

import msgspec

from podlight.stores.reading import StoredLine

Record = dict[str, Any]

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
# What the plugin adds to every line, and the reader knows already.
_CONTEXT = (
    *("dag_id", "task_id", "run_id", "map_index", "try_number", "loop", "ti_id"),
    *("prefix", "trace_id", "span_id"),
)
# The plugin's text format, which is also Airflow 2's.
_TEXT = re.compile(
    r"([^\n]{0,500}?:)??\[(\d{4}-\d\d-\d\d[T ][\d:.,+Z-]{8,25})\] \{([^{}\n]{1,200})\} ([A-Z]+) - "
)


class _Frame(msgspec.Struct):
    filename: str
    lineno: int | None
    name: str
    line: str | None = None


class _Stack(msgspec.Struct):
    frames: list[_Frame]
    exc_type: str = ""
    exc_value: str = ""
    exc_notes: list[str] | None = None
    exceptions: "list[_Stack] | None" = None


_decode = msgspec.json.Decoder(Record).decode


def parse_records(lines: Iterable[StoredLine]) -> Iterator[tuple[StoredLine, Record]]:
    """Yield each line with its record, which has at least an `event` and a `timestamp` in UTC."""
    source, prefix = None, ""
    inherited: Record = {}
    for line in lines:
        if line.source != source:
            source, prefix, inherited = line.source, "", {}
        if record := _parse_json(line.text):
            prefix, inherited = "", {}
        elif head := _TEXT.match(line.text):
            prefix, inherited = head[1] or "", {"level": head[4].lower(), "logger": head[3]}
            event = _drop_prefix(line.text[head.end() :], prefix)
            record = {"timestamp": head[2], "event": event, **inherited}
        else:
            # In text, a record's further lines have nothing before them but the prefix.
            record = {"event": _drop_prefix(line.text.removeprefix(prefix), prefix), **inherited}
        record["timestamp"] = _parse_time(record.get("timestamp"), line.time)
        yield line, record


def to_datetime(time: int) -> datetime:
    return _EPOCH + timedelta(microseconds=time // 1000)


def _parse_json(text: str) -> Record | None:
    """Return None unless *text* is a record in every part that a log view relies on."""
    if not text.startswith("{"):
        return None
    try:
        record = _decode(text)
        if "error_detail" in record:
            msgspec.convert(record["error_detail"], list[_Stack])
    except (msgspec.MsgspecError, RecursionError):
        return None
    if "event" not in record or not isinstance(record.get("level"), str):
        return None
    if not isinstance(record["event"], str):
        record["event"] = msgspec.json.encode(record["event"]).decode()
    for key in _CONTEXT:
        record.pop(key, None)
    return record


def _drop_prefix(text: str, prefix: str) -> str:
    return text.replace(f"\n{prefix}", "\n") if prefix else text


def _parse_time(text: Any, otherwise: int) -> datetime:
    try:
        time = datetime.fromisoformat(text)
        if time.tzinfo is UTC:
            return time
        if time.tzinfo:
            return time.astimezone(UTC)
    except (TypeError, ValueError, OverflowError):
        pass
    return to_datetime(otherwise)
