"""Tells the executions of one run id apart: a run can be deleted, and created again with its id.

The stores index both executions' lines under the same ids. So each closing line says which one it
closes, and the task's own lines are told apart by their time.
"""

import math
from collections.abc import Callable, Hashable, Iterable, Iterator
from typing import NamedTuple, TypeVar

import msgspec

from podlight.stores.reading import SECOND, LineSource, StoredLine

T = TypeVar("T")

TAG_KEY = "attempt"
"""The field of a closing line that holds its `ExecutionTag`."""


class ExecutionTag(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    """What a closing line says of its attempt. Times are Unix seconds."""

    execution: int = 0
    began_at: float
    ended_at: float | None = None
    run_started_at: float | None = None
    ti_id: str = ""
    trace_id: str = ""


class _LineIds(msgspec.Struct):
    attempt: ExecutionTag | None = None
    ti_id: str = ""
    trace_id: str = ""


_decode = msgspec.json.Decoder(_LineIds).decode


def _read_ids(line: StoredLine) -> _LineIds:
    try:
        return _decode(line.text)
    except (msgspec.MsgspecError, RecursionError, UnicodeError):
        return _LineIds()


def read_tag(line: StoredLine) -> ExecutionTag | None:
    """The tag of a closing line. Those of an earlier release have none."""
    return _read_ids(line).attempt if line.source.component == "exporter" else None


def read_ti_id(line: StoredLine) -> str:
    """The task instance's UUID, which Airflow 3 puts in a JSON record. Otherwise empty."""
    return _read_ids(line).ti_id


def split_executions(
    attempts: Iterable[T], get_id: Callable[[T], Hashable], get_run_start: Callable[[T], object]
) -> list[list[T]]:
    """Divide one run id's *attempts*, which are oldest first, where an attempt's id repeats.

    A run's start alone does not divide them, since clearing a task resets it.
    """
    executions: list[list[T]] = [[]]
    seen: set[Hashable] = set()
    for attempt in attempts:
        if get_id(attempt) in seen:
            earlier, start, moved = executions[-1], get_run_start(attempt), list[T]()
            # A task that only the new run has may have begun before this one.
            while (
                start and start != get_run_start(earlier[0]) and start == get_run_start(earlier[-1])
            ):
                moved.insert(0, earlier.pop())
            executions.append(moved)
            seen = set(map(get_id, moved))
        executions[-1].append(attempt)
        seen.add(get_id(attempt))
    return executions


class _Closed(NamedTuple):
    """One execution of one attempt, as its closing lines describe it."""

    attempt: LineSource
    tag: ExecutionTag
    closed_at: float
    """When the exporter first wrote that it had ended. Infinite while it has not."""


def _identify(source: LineSource) -> LineSource:
    return source._replace(component="", pod="", container="")


class RunLog:
    """The executions whose lines a store has under one run id, as its closing lines show them."""

    def __init__(self, closing: Iterable[StoredLine], newest: StoredLine | None) -> None:
        """*newest* is the last line of any task. It shows an execution that has not closed yet."""
        closed: dict[tuple[LineSource, int], _Closed] = {}
        for line in closing:
            if tag := read_tag(line):
                key = _identify(line.source), tag.execution
                at = line.time / SECOND if tag.ended_at else math.inf
                closed[key] = _Closed(key[0], tag, min(at, closed.get(key, (0, 0, at))[2]))
        attempts = sorted(closed.values(), key=lambda one: one.tag.began_at)
        if newest and (started := _find_unclosed(attempts, newest)):
            attempts.append(started)
        self._executions = split_executions(
            attempts, lambda one: one.attempt, lambda one: one.tag.run_started_at
        )

    def __len__(self) -> int:
        return len(self._executions)

    def select(self, lines: Iterable[StoredLine], number: int) -> Iterator[StoredLine]:
        """Those of *lines* that belong to the execution of this *number*, from 0."""
        own = {one.attempt: one for one in self._executions[number]}
        before = {one.attempt: one for some in self._executions[:number] for one in some}
        after = {one.attempt: one for some in self._executions[:number:-1] for one in some}
        is_last = number == len(self) - 1
        bounds: dict[LineSource, tuple[float, float]] = {}
        for line in lines:
            if line.source not in bounds:
                key = _identify(line.source)
                since = _find_boundary(before[key], own.get(key)) if key in before else 0
                until = math.inf if is_last or key in own else 0
                if key in own and key in after:
                    until = _find_boundary(own[key], after[key])
                bounds[line.source] = since * SECOND, until * SECOND
            if tag := read_tag(line):
                attempt = own.get(_identify(line.source))
                if attempt and attempt.tag.execution == tag.execution:
                    yield line
            elif bounds[line.source][0] < line.time <= bounds[line.source][1]:
                yield line


def _find_boundary(earlier: _Closed, later: _Closed | None) -> float:
    """A time after all lines of the *earlier* attempt, and before those of the *later* one."""
    boundary = min(earlier.closed_at, later.tag.began_at if later else math.inf)
    return max(boundary, earlier.tag.ended_at or 0)


def _find_unclosed(attempts: list[_Closed], newest: StoredLine) -> _Closed | None:
    """The new execution, if *newest* has the ids of a closed attempt but is not its line."""
    key, at = _identify(newest.source), newest.time / SECOND
    last = next((one for one in reversed(attempts) if one.attempt == key), None)
    if not last or at <= last.closed_at:
        return None
    # Airflow 2 has no UUID, but a run's trace id comes from its start.
    line, old = _read_ids(newest), last.tag
    before, now = (old.ti_id, line.ti_id) if old.ti_id else (old.trace_id, line.trace_id)
    is_new = before and now and before != now
    tag = ExecutionTag(execution=last.tag.execution + 1, began_at=at)
    return _Closed(key, tag, math.inf) if is_new else None
