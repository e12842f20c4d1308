"""Decides what a log page shows. It knows nothing of Airflow's types."""

import heapq
import itertools
import math
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from operator import attrgetter
from typing import NamedTuple

from podlight.config.settings import Settings
from podlight.explain.closing import read_log_state
from podlight.explain.executions import TAG_KEY
from podlight.model.units import format_time
from podlight.stores.readers import list_links, list_readable
from podlight.stores.reading import SECOND, StoredLine, StoreLink, StoreReader, join_parts
from podlight.stores.records import Record, parse_records
from podlight.stores.registry import open_reader
from podlight_airflow.logview.cache import LineFile, LogCache
from podlight_airflow.logview.exporter import ask_for_install, open_exporter_reader
from podlight_airflow.logview.target import EXECUTOR_CONTAINER, LogTarget, find_own_lines

CLOSING_WAIT = 15 * SECOND
"""Airflow's page makes its last request as a task ends, so that one waits for the closing lines."""
POLL_SECONDS = 0.5
_SHIPPING_DELAY = 5 * SECOND
"""An agent that is keeping up has stored a line within this time."""
_BY_TIME = attrgetter("time")

LogCursor = Mapping[str, int]
"""For the task's lines and for the exporter's, the time of the last one that a client has."""
ReadTimes = Callable[[], Iterable[int]]
"""Reads the log from Airflow's own sources, and gives the time of each line."""


class LogPage(NamedTuple):
    """What to show for one request."""

    has_log: bool
    """If not, Airflow's own sources supply the task's lines, and `records` follow those."""
    sources: list[str]
    warnings: list[str]
    records: Iterable[Record] = ()
    cursor: LogCursor = {}
    after: int = 0
    """Lines up to this time belong to a deleted run, in Airflow's own sources too."""


class _Fetched(NamedTuple):
    """An attempt's lines in one store, as they were when the request fetched them."""

    store: str
    problems: list[str]
    closing: list[StoredLine]
    read: Callable[[int], Iterator[StoredLine]]
    """Gives the task's lines that are newer than a time."""
    after: int
    newest: int
    has_log: bool


class LogView:
    """Serves all requests of one process, from one cache."""

    def __init__(self, settings: Settings, install: str) -> None:
        self._settings = settings
        self._stores = settings.resolve_install(install)
        self._readers: dict[str, dict[str, StoreReader]] = {}
        self._cache = LogCache()
        self._asked_install = ""
        self.link_names = [link.name for link in list_links(self._stores, {}, 0, None)]

    def find_install(self) -> str:
        """The install that the exporter gives this Airflow, or "" if there is no exporter."""
        if not self._asked_install and self._settings.exporter.url:
            self._asked_install = ask_for_install(self._settings)
        return self._asked_install

    def list_links(self, target: LogTarget) -> list[StoreLink]:
        """The pages on which the stores themselves show the attempt's lines."""
        end = target.find_end("task", time.time_ns()) if target.ended else None
        match = {**target.match(), "install": target.pod_install or target.install}
        return list_links(self._stores, match, target.start, end)

    def read(
        self, target: LogTarget, cursor: LogCursor, read_times: ReadTimes | None = tuple
    ) -> LogPage:
        """The lines after *cursor*, from the first store that has the task's.

        Without *read_times*, the client already follows Airflow's own log: it gets closing lines.
        """
        fetched: list[_Fetched] = []
        deadline = min(target.finished_at or 0, time.time_ns()) + CLOSING_WAIT
        for kind in self._open_readers(target.install):
            fetched.append(self._fetch(kind, target, deadline))
            if fetched[-1].has_log:
                break
        place = f"install {target.install}"
        place += f" of cluster {target.cluster}" if self._settings.has_store() else ""
        verbs = {True: "read this log from", False: "got no lines of this attempt from"}
        sources = [f"Podlight {verbs[one.has_log]} {one.store} ({place})" for one in fetched]
        sources += [f"Open in {link.name}: {link.url}" for link in self.list_links(target)]
        warnings = [problem for one in fetched for problem in one.problems]
        if not fetched:
            return LogPage(False, sources, warnings)

        best = max(fetched, key=lambda one: (one.has_log, bool(one.closing or one.newest)))
        seen, seen_closing = cursor.get("task", 0), cursor.get("exporter", 0)
        has_log, lines = best.has_log and read_times is not None, best.read(seen)
        if has_log and read_times:
            is_shorter, warning = _compare(target, best, read_times)
            has_log = not is_shorter or bool(seen)
            warnings += [warning] if warning and has_log else []
            if not has_log:
                sources.append("That log is incomplete, so this is Airflow's own")
        if best.has_log and not has_log:
            lines = iter(())
        else:
            seen = max(seen, best.newest)
        closing = [line for line in best.closing if line.time > seen_closing]
        reached = {"task": seen, "exporter": closing[-1].time if closing else seen_closing}
        records = _to_records(join_parts(_insert_closing(lines, closing)))
        return LogPage(has_log, sources, warnings, records, reached, best.after)

    def _open_readers(self, install: str) -> dict[str, StoreReader]:
        if install not in self._readers:
            stores = list_readable(self._settings.resolve_install(install))
            readers = {kind: open_reader(store) for kind, store in stores.items()}
            if not readers and self._settings.exporter.url:
                readers = {"exporter": open_exporter_reader(self._settings)}
            self._readers[install] = readers
        return self._readers[install]

    def _fetch(self, kind: str, target: LogTarget, deadline: int) -> _Fetched:
        """One search at a time, as Splunk allows a user only three, and none after a failure."""
        problems: list[str] = []

        def search(install: str, component: str) -> LineFile:
            match = {**target.match(), "install": install, "component": component}
            log = self._cache.get(self._open_readers(install)[kind], match, target.start)
            if not problems and (
                problem := log.refresh(target.find_end(component, time.time_ns()))
            ):
                problems.append(problem)
            return log.lines

        # These come first: once they call the log complete, the store has all the task's lines.
        while True:
            file = search(target.install, "exporter")
            closing = list(file.read(0, file.newest))
            state = read_log_state(one.text for one in find_own_lines(target, closing, ()).closing)
            if problems or state not in ("", "shipping") or time.time_ns() >= deadline:
                break
            time.sleep(POLL_SECONDS)
        files = [search(target.install, "task")]
        if target.pod_install and kind in self._open_readers(target.pod_install):
            files.append(search(target.pod_install, "task"))
        ends = [file.newest for file in files]
        pods = _find_own_pods(target, files[1].read(0, ends[1])) if files[1:] else set()

        def read_all(after: int) -> Iterator[StoredLine]:
            own, *others = (file.read(after, end) for file, end in zip(files, ends, strict=True))
            confirmed = (line for some in others for line in some if line.source.pod in pods)
            return heapq.merge(own, confirmed, key=_BY_TIME) if others else own

        own = find_own_lines(target, closing, read_all(0))

        def read(after: int) -> Iterator[StoredLine]:
            lines = read_all(max(after, own.after))
            if not own.other_ti_ids:
                return lines
            return (one for one in lines if not any(id_ in one.text for id_ in own.other_ti_ids))

        name, has_log = self._open_readers(target.install)[kind].name, _has_task_lines(read(0))
        return _Fetched(name, problems, own.closing, read, own.after, max(ends), has_log)


def _find_own_pods(target: LogTarget, lines: Iterable[StoredLine]) -> set[str]:
    """Any pod of another install can claim the attempt's ids, but not what only Airflow knows."""
    pods = {target.hostname.partition(".")[0]}
    for line in lines:
        if line.source.pod not in pods and any(id_ in line.text for id_ in target.ti_ids):
            pods.add(line.source.pod)
    return pods


def _has_task_lines(lines: Iterable[StoredLine]) -> bool:
    """Whether any is from the task itself, and not only from a sidecar or a trigger."""
    for line, record in parse_records(lines):
        container = line.source.container
        # On a shared worker, whose container has any name, each line is a record of the plugin's.
        is_record = "level" in record and (
            not line.text.startswith("{") or "try_number" in line.text
        )
        if container == EXECUTOR_CONTAINER or (is_record and container != "triggerer"):
            return True
    return False


def _compare(target: LogTarget, stored: _Fetched, read_times: ReadTimes) -> tuple[bool, str]:
    """Whether Airflow's own log is the fuller one, and a warning if the store's is cut off."""
    state = read_log_state(line.text for line in stored.closing)
    due = time.time_ns() - _SHIPPING_DELAY
    is_current = stored.newest >= (target.ended or due)
    if state == "complete" or (is_current and not state):
        return False, ""
    count = first = missing = 0
    for at in read_times():
        if at > stored.after:
            count, first = count + 1, first or at
            missing += at > stored.newest and (bool(target.ended) or at < due)
    # Of a running pod, Airflow reads only the last hundred lines.
    is_whole = first <= (target.started or 0) + _SHIPPING_DELAY
    is_fuller = bool(missing and is_whole) or (
        bool(missing or state) and count > sum(1 for _ in stored.read(0))
    )
    is_unconfirmed = not (state or count) and stored.newest < (target.ended or 0) - _SHIPPING_DELAY
    if not (missing or is_unconfirmed):
        return is_fuller, ""
    last = f"the store has this log only up to {format_time(stored.newest / SECOND)} UTC"
    return (
        is_fuller,
        f"{last}; later lines {'are still' if missing else 'may still be'} on their way",
    )


def _insert_closing(lines: Iterator[StoredLine], closing: list[StoredLine]) -> Iterator[StoredLine]:
    """Merge by time. Nearly every line precedes the closing ones, and so can bypass the heap."""
    first = closing[0].time if closing else math.inf
    for line in lines:
        if line.time > first:
            lines = itertools.chain([line], lines)
            break
        yield line
    yield from heapq.merge(lines, closing, key=_BY_TIME)


def _to_records(lines: Iterable[StoredLine]) -> Iterator[Record]:
    """A killed task leaves its group open, which would fold the cause of death out of sight."""
    depth = 0
    for line, record in parse_records(lines):
        event = record["event"]
        if line.source.component == "exporter":
            for _ in range(depth):
                yield {"timestamp": record["timestamp"], "level": "info", "event": "::endgroup::"}
            depth = 0
            record.setdefault("level", "info")
            record.pop(TAG_KEY, None)
        elif event.startswith("::group::"):
            depth += 1
        elif event.startswith("::endgroup::"):
            depth = max(0, depth - 1)
        yield record
