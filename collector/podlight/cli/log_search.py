"""Finds and follows the lines that `podlight logs` prints."""

import sys
import time
from collections.abc import Iterator

from podlight.cli.text import say
from podlight.model.errors import PodlightError
from podlight.stores.reading import CLOCK_SKEW, Match, StoredLine, StoreReader
from podlight.stores.records import to_datetime
from podlight.stores.tail import Tail

_SUSPECTS = (
    ("cluster", "install"),
    ("try_number", "map_index", "loop"),
    ("try_number", "map_index", "loop", "run_id"),
    ("try_number", "map_index", "loop", "run_id", "task_id"),
)


def read_latest(
    reader: StoreReader, match: Match, start: int
) -> tuple[Match, Iterator[StoredLine]]:
    """The matching lines, and *match* narrowed to the latest run if it names none."""
    end = time.time_ns() + CLOCK_SKEW
    if not (narrowed := _narrow(reader, match, start)):
        raise PodlightError(_explain_nothing(reader, match, start))
    return narrowed, reader.read(narrowed, start, end)


def follow(reader: StoreReader, match: Match, start: int) -> Iterator[StoredLine]:
    """The matching lines from the start of the latest run on, later runs included, for ever."""
    if not (narrowed := _narrow(reader, match, start)):
        say(f"{_explain_nothing(reader, match, start)}; waiting")
    while not narrowed:
        time.sleep(2)
        narrowed = _narrow(reader, match, start)
    first = next(reader.read(narrowed, start, time.time_ns() + CLOCK_SKEW), None)
    match = {**match, "install": narrowed["install"]}
    tail = Tail(reader, match, first.time if first else start, overlap_lines=2000)
    problem = ""
    while True:
        try:
            yield from tail.poll(time.time_ns() + CLOCK_SKEW)
            problem = ""
        except PodlightError as error:
            if problem != (problem := str(error)):
                say(f"{problem}; trying again")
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
    for names in _SUSPECTS:
        wider = {name: value for name, value in match.items() if name not in names or not value}
        if wider in tried:
            continue
        tried.append(wider)
        if near := reader.find_newest(wider, start, time.time_ns()):
            values = {name: getattr(near.source, name) for name in names if match.get(name)}
            other = {name: one or "(none)" for name, one in values.items() if one != match[name]}
            return f"{text}; it has some with {_list_values(other)}"
    return text


def _list_values(match: Match) -> str:
    return " ".join(f"{name}={value}" for name, value in match.items() if value)
