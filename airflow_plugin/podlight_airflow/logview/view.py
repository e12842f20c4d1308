"""Decides what a log page shows. It knows nothing of Airflow's types."""

import heapq
import time
from collections.abc import Iterable, Iterator, Mapping
from operator import attrgetter
from typing import NamedTuple

from podlight.config.stores import Stores
from podlight.stores.readers import list_readable, open_reader
from podlight.stores.reading import SECOND, StoredLine, StoreReader, join_parts
from podlight.stores.records import Record, parse_records
from podlight_airflow.logview.copies import Copies
from podlight_airflow.logview.links import list_links
from podlight_airflow.logview.target import Target

Cursor = Mapping[str, int]
"""For each component, the time of the last line that a client has."""

# Each has its own copy: the exporter's lines can be hours ahead of a backlog of the task's.
_COMPONENTS = ("task", "exporter")
_SHIPPING_TIME = 2 * SECOND


class Page(NamedTuple):
    has_log: bool
    """If not, Airflow's own sources must supply it. `records` then has closing lines at most."""
    sources: list[str]
    warnings: list[str]
    records: Iterable[Record] = ()
    cursor: Cursor = {}


class View:
    def __init__(self, stores: Stores) -> None:
        self._stores = stores
        self._readers = [open_reader(store) for store in list_readable(stores).values()]
        self._copies = Copies()

    def read(self, target: Target, cursor: Cursor) -> Page:
        """The lines after *cursor*, from the first store that has the task's."""
        if target.ended and self._readers:
            # The page stops asking once a task has ended, so let its last lines arrive first.
            wait = target.ended + _SHIPPING_TIME - time.time_ns()
            time.sleep(min(max(wait, 0), _SHIPPING_TIME) / SECOND)
        pages = []
        for reader in self._readers:
            pages.append(self._read_store(reader, target, cursor))
            if pages[-1].has_log:
                break
        nothing = Page(False, [], [])
        best = max(pages, key=lambda one: (one.has_log, any(one.cursor.values())), default=nothing)
        links = list_links(self._stores, target, time.time_ns())
        return best._replace(
            sources=[
                *(source for page in pages for source in page.sources),
                *(f"Open in {link.name}: {link.url}" for link in links),
            ],
            warnings=[warning for page in pages for warning in page.warnings],
        )

    def _read_store(self, reader: StoreReader, target: Target, cursor: Cursor) -> Page:
        copies = {
            name: self._copies.get(reader, {**target.match(), "component": name}, target.start)
            for name in _COMPONENTS
        }
        for name, copy in copies.items():
            copy.refresh(target.find_end(name, time.time_ns()))
        problems = list(dict.fromkeys(filter(None, [copy.wait() for copy in copies.values()])))

        streams, reached = [], {}
        for name, copy in copies.items():
            pages, after = copy.pages, cursor.get(name, 0)
            reached[name] = max(after, pages.newest)
            streams.append(pages.read(after, reached[name]))
        has_log = bool(reached["task"])
        place = f"install {target.install} of cluster {target.cluster}"
        verb = "read this log from" if has_log else "got no lines of this attempt from"
        lines = join_parts(heapq.merge(*streams, key=attrgetter("time")))
        sources = [f"Podlight {verb} {reader.name} ({place})"]
        return Page(has_log, sources, problems, _to_records(lines), reached)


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
        elif event.startswith("::group::"):
            depth += 1
        elif event.startswith("::endgroup::"):
            depth = max(0, depth - 1)
        yield record
