"""Formats the lines that `podlight logs` prints."""

from collections.abc import Iterable, Iterator

import msgspec

from podlight.cli.text import make_printable
from podlight.model.log_format import format_text
from podlight.stores.reading import SECOND, LineSource, Match, StoredLine
from podlight.stores.records import parse_records, to_datetime


def format_for_people(lines: Iterable[StoredLine], match: Match) -> Iterator[str]:
    """Each line after those of its ids that *match* leaves open."""
    source, label = None, ""
    for line, record in parse_records(lines):
        if line.source != source:
            source, label = line.source, _label(line.source, match)
        text = line.text
        if text.startswith("{") and record["event"] != text:
            text = b"\n".join(format_text(record)).decode()
        yield make_printable(label + text.replace("\n", f"\n{label}"))


def _label(source: LineSource, match: Match) -> str:
    parts = {
        "run_id": source.run_id,
        "task_id": source.task_id,
        "pod": "" if source.dag_id else source.pod,
        "map_index": f"[{source.map_index}]" if source.map_index not in ("", "-1") else "",
        "loop": f"pass {source.loop}" if source.loop else "",
        "try_number": f"try {source.try_number}" if source.try_number not in ("", "1") else "",
    }
    label = " ".join(part for name, part in parts.items() if part and name not in match)
    return f"{label.replace(' [', '[')} | " if label else ""


def format_json(line: StoredLine) -> str:
    """The line exactly as stored, with its time and its indexed values."""
    fields: dict[str, str | int] = {
        name: int(value) if name in ("map_index", "try_number") else value
        for name, value in line.source._asdict().items()
        if value
    }
    stamp = f"{to_datetime(line.time):%Y-%m-%dT%H:%M:%S}.{line.time % SECOND:09}Z"
    return msgspec.json.encode({"time": stamp, **fields, "line": line.text}).decode()
