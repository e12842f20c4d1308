"""Finds, follows and formats the lines that `podlight logs` prints."""

import itertools
import re
import sys
import time
from collections.abc import Iterable, Iterator

import msgspec

from podlight.cli.text import make_printable, print_note
from podlight.config.settings import Settings
from podlight.explain.executions import TAG_KEY, RunLog
from podlight.model.errors import PodlightError
from podlight.model.log_format import format_text
from podlight.stores.readers import choose_store, list_readable, open_reader
from podlight.stores.reading import CLOCK_SKEW, SECOND, LineSource, Match, StoredLine, StoreReader
from podlight.stores.records import parse_records, to_datetime
from podlight.stores.searching import InstallsReader
from podlight.stores.tail import Tail
from podlight.tracker.log_requests import MAX_TEXT, choose_installs

_LIKELY_TYPOS = (
    ("cluster", "install"),
    ("try_number", "map_index", "loop"),
    ("try_number", "map_index", "loop", "run_id"),
    ("try_number", "map_index", "loop", "run_id", "task_id"),
)


def choose_reader(
    settings: Settings, install: str, team: str | None, kind: str | None
) -> StoreReader:
    """Read the stores themselves if these settings can, and otherwise through the exporter."""
    places = (settings, *settings.installs.values())
    if settings.exporter.url and not any(map(list_readable, places)):
        from podlight.tracker.client import ApiClient
        from podlight.tracker.log_reader import ExporterReader

        return ExporterReader(ApiClient(settings.exporter), team, kind)
    if team:
        return InstallsReader(settings, choose_installs(settings, install, team), kind)
    if (settings.installs and not install) or (install and not settings.collects_install(install)):
        names = settings.only_installs or settings.installs
        raise PodlightError(f"choose an --install: {', '.join(names)}")
    return open_reader(choose_store(settings.resolve_install(install), kind))


def check_search_text(text: str) -> None:
    if not 0 < len(text) <= MAX_TEXT:
        raise PodlightError(f"--grep takes a text of 1 to {MAX_TEXT:,} characters")
    if re.search(r"[\n\ud800-\udfff]", text):
        raise PodlightError("--grep takes one line of UTF-8 text")


def require_some(
    lines: Iterator[StoredLine], reader: StoreReader, match: Match, text: str, start: int
) -> Iterator[StoredLine]:
    """Return a search's *lines*. Like `grep`, the command fails if there are none."""
    if first := next(lines, None):
        return itertools.chain([first], lines)
    if not _narrow(reader, match, start):
        raise PodlightError(_explain_nothing(reader, match, start))
    raise PodlightError(f"no line since {to_datetime(start):%Y-%m-%d %H:%M} UTC holds {text!r}")


def read_latest(
    reader: StoreReader, match: Match, start: int, execution: int | None
) -> tuple[Match, Iterator[StoredLine]]:
    """The matching lines, and *match* narrowed to the latest run if it names none."""
    if not (narrowed := _narrow(reader, match, start)):
        raise PodlightError(_explain_nothing(reader, match, start))
    return narrowed, _read_execution(reader, narrowed, start, execution)


def _read_execution(
    reader: StoreReader, match: Match, start: int, execution: int | None
) -> Iterator[StoredLine]:
    """The lines of one execution of a run, by default the last."""
    end = time.time_ns() + CLOCK_SKEW
    if not match.get("dag_id"):
        return reader.read(match, start, end)
    newest = reader.find_newest({**match, "component": "task"}, start, end)
    run = RunLog(reader.read({**match, "component": "exporter"}, start, end), newest)
    last = len(run) - 1
    if execution is not None and execution > last:
        raise PodlightError(f"the last --execution of this run in {reader.name} is {last}")
    if last and execution is None:
        print_note(f"this run was deleted and created again: showing --execution {last}, the last")
    lines = reader.read(match, start, end)
    return run.select(lines, last if execution is None else execution) if last else lines


def follow(reader: StoreReader, match: Match, start: int) -> Iterator[StoredLine]:
    """The matching lines from the start of the latest run on, later runs included, for ever."""
    if not (narrowed := _narrow(reader, match, start)):
        print_note(f"{_explain_nothing(reader, match, start)}; waiting")
    while not narrowed:
        time.sleep(2)
        narrowed = _narrow(reader, match, start)
    first = next(_read_execution(reader, narrowed, start, None), None)
    match = {**match, "install": narrowed["install"]}
    tail = Tail(reader, match, first.time if first else start, overlap_lines=2000)
    problem = ""
    while True:
        try:
            yield from tail.poll(time.time_ns() + CLOCK_SKEW)
            problem = ""
        except PodlightError as error:
            if problem != (problem := str(error)):
                print_note(f"{problem}; trying again")
        sys.stdout.flush()
        time.sleep(1)


def _narrow(reader: StoreReader, match: Match, start: int) -> Match | None:
    """*match* with the install and the run of its newest line. None if it has no line."""
    newest = reader.find_newest(match, start, time.time_ns() + CLOCK_SKEW)
    if not newest:
        return None
    return {"install": newest.source.install, "run_id": newest.source.run_id, **match}


def _explain_nothing(reader: StoreReader, match: Match, start: int) -> str:
    """Say what there is instead: the usual mistake is one wrong id, or the wrong cluster."""
    since = f"{to_datetime(start):%Y-%m-%d %H:%M} UTC"
    text = f"{reader.name} has no lines since {since} for {_list_values(match)}"
    tried = [match]
    for names in _LIKELY_TYPOS:
        wider = {name: value for name, value in match.items() if name not in names or not value}
        if wider in tried:
            continue
        tried.append(wider)
        try:
            near = reader.find_newest(wider, start, time.time_ns())
        except PodlightError:
            continue  # The exporter may refuse a request that names no install.
        if near:
            values = {name: getattr(near.source, name) for name in names if match.get(name)}
            other = {name: one or "(none)" for name, one in values.items() if one != match[name]}
            return f"{text}; it has some with {_list_values(other)}"
    return text


def _list_values(match: Match) -> str:
    return " ".join(f"{name}={value}" for name, value in match.items() if value)


def format_for_people(
    lines: Iterable[StoredLine], match: Match, with_places: bool = False
) -> Iterator[str]:
    """Each line after the ids that *match* leaves open: *with_places*, its install and DAG too."""
    source, label = None, ""
    for line, record in parse_records(lines):
        if line.source != source:
            source, label = line.source, _label(line.source, match, with_places)
        text = line.text
        if line.source.component == "exporter":
            record.pop(TAG_KEY, None)
        if text.startswith("{") and record["event"] != text:
            text = b"\n".join(format_text(record)).decode()
        yield make_printable(label + text.replace("\n", f"\n{label}"))


def _label(source: LineSource, match: Match, with_places: bool) -> str:
    parts = {
        **({"install": source.install, "dag_id": source.dag_id} if with_places else {}),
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
