"""Stands before the handler that Airflow reads logs with, and falls back to it."""

import itertools
import re
import time
from collections.abc import Iterable, Iterator
from contextlib import suppress
from datetime import UTC, datetime
from types import ModuleType
from typing import Any

import msgspec
from airflow.utils.log import file_task_handler
from airflow.utils.log.logging_mixin import ExternalLoggingMixin

from podlight.model.errors import PodlightError
from podlight.model.log_format import format_text
from podlight.stores.readers import name_own_install
from podlight.stores.records import Record
from podlight_airflow import versions
from podlight_airflow.guard import suppress_errors, warn_of
from podlight_airflow.logview.target import LIVE_STATES, find_target, reload_row, to_nanoseconds
from podlight_airflow.logview.view import CLOSING_WAIT, POLL_SECONDS, LogPage, LogView
from podlight_airflow.settings import get_settings

_Metadata = dict[str, Any]

_CURSOR = "podlight_"
_STREAMING = "is_podlight_stream"
_RETURNED = {"::group::Pre Execute": False, "::group::Post Execute": True}
"""What Airflow 3 logs before and after a task's own code."""
_TEXT_TIME = re.compile(r"\[(\d{4}-\d\d-\d\d[T ][\d:.,+Z-]{8,25})\]")


_RECORDS_AT_ONCE = 32
_encode_lines = msgspec.json.Encoder().encode_lines


class _JsonLines(str):
    """Records as NDJSON. `read_log_stream` asks nothing of a message but its JSON.

    A pydantic model for each record would double the time that a view takes.
    """

    __slots__ = ()

    def model_dump_json(self) -> str:
        return self


def attach(log_reader: ModuleType) -> None:
    """With a store or an exporter, put our handler in `TaskLogReader`. Writing stays as it is."""
    settings = get_settings()
    has_source = settings.has_store() or settings.exporter.url
    if not (settings.enabled and has_source and versions.list_hooks()):
        return
    reader = log_reader.TaskLogReader
    install = name_own_install(settings) if settings.has_store() else settings.install
    find_stock, read_stream = reader.log_handler.func, reader.read_log_stream
    view = LogView(settings, install)

    def read_log_stream(self: Any, ti: Any, try_number: Any, metadata: _Metadata) -> Any:
        return read_stream(self, ti, try_number, {**metadata, _STREAMING: True})

    reader.log_handler = property(lambda self: LogViewHandler(find_stock(self), view, install))
    reader.read_log_stream = read_log_stream


class LogViewHandler(ExternalLoggingMixin):  # type: ignore[misc]
    """Reads a log from the stores. All else is left to Airflow's own handler, the stock one."""

    def __init__(self, stock: Any, view: LogView, install: str) -> None:
        self._stock = stock
        self._view = view
        self._install = install
        self._link_names = view.link_names if install else []

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stock, name)

    @property
    def supports_external_link(self) -> bool:
        return bool(self._link_names or getattr(self._stock, "supports_external_link", False))

    @property
    def log_name(self) -> Any:
        return self._link_names[0] if self._link_names else getattr(self._stock, "log_name", None)

    def get_external_log_url(self, task_instance: Any, try_number: Any) -> Any:
        if not self._link_names:
            return self._stock.get_external_log_url(task_instance, try_number)
        target = find_target(get_settings(), self._install, task_instance, int(try_number))
        return self._view.list_links(target)[0].url

    def read(self, task_instance: Any, try_number: Any = None, metadata: Any = None) -> Any:
        ti = task_instance
        if not try_number or try_number < 0:
            return self._stock.read(ti, try_number, metadata=metadata)
        metadata = dict(metadata or {})
        is_streaming = metadata.pop(_STREAMING, False)
        page = self._read_page(ti, try_number, metadata)
        is_first = not any(key.startswith(_CURSOR) or key == "log_pos" for key in metadata)
        opening = [*(_list_sources(page) if is_first else ()), *map(_to_warning, page.warnings)]
        is_live = ti.try_number == try_number and ti.state in LIVE_STATES
        stock: Iterable[Any] = ()
        position = {"end_of_log": not is_live}
        if not page.has_log:
            stock, position = self._read_stock(ti, try_number, metadata)
            stock = _drop_earlier(stock, page.after)
        # Strings, as a browser would round the numbers.
        position |= {f"{_CURSOR}{name}": str(at) for name, at in page.cursor.items()}  # type: ignore[misc]

        if not versions.returns_log_records():
            texts = [*map(_to_text, opening), *stock, *map(_to_text, page.records)]
            return [[(ti.hostname, "\n".join(texts))]], [position]
        convert = file_task_handler.StructuredLogMessage.model_validate
        if not is_streaming:
            return itertools.chain(
                map(convert, opening), stock, map(convert, page.records)
            ), position
        log = itertools.chain(map(convert, opening), stock, _to_json_lines(page.records))
        if is_live:
            return self._stream_to_end(log, ti, try_number, dict(position)), position
        return log, position

    def _stream_to_end(
        self, log: Iterable[Any], ti: Any, try_number: int, position: _Metadata
    ) -> Iterator[Any]:
        """Yield *log* and, if the task has ended meanwhile, the rest of it.

        Airflow 3's page makes no further request once a response is newer than the task's
        `end_date`. That is set as its code returns, which can be seconds before its row changes.
        """
        has_returned = False
        for message in log:
            for event in _list_group_starts(message):
                has_returned = _RETURNED.get(event, has_returned)
            yield message
        deadline = time.time_ns() + (CLOSING_WAIT if has_returned else 0)
        with suppress_errors("read the end of the log"):
            while (row := reload_row(ti)) and row.state == "running" and time.time_ns() < deadline:
                time.sleep(POLL_SECONDS)
            if row and row.state not in LIVE_STATES:
                yield from self.read(row, try_number, position)[0]

    def _read_page(self, ti: Any, try_number: int, metadata: _Metadata) -> LogPage:
        try:
            install = self._install or self._view.find_install()
        except PodlightError as error:
            return LogPage(False, [], [str(error)])
        if not install:
            return LogPage(False, [], ["set PODLIGHT_INSTALL to show logs from the store"])

        def read_times() -> Iterator[int]:
            with suppress_errors("read Airflow's own log"):
                yield from filter(None, map(_read_time, self._read_stock(ti, try_number, {})[0]))

        try:
            target = find_target(get_settings(), install, ti, try_number)
            if not get_settings().has_store():
                # The namespaces of an install are in the exporter's settings, not in these.
                target = target._replace(pod_install="")
            cursor = {
                key.removeprefix(_CURSOR): int(value)
                for key, value in metadata.items()
                if key.startswith(_CURSOR)
            }
            # A client that has begun to follow Airflow's own sources must not get the lines twice.
            return self._view.read(target, cursor, None if metadata.get("log_pos") else read_times)
        except Exception as error:
            warn_of("serve the log view", error)
            return LogPage(False, [], [f"could not read the store ({type(error).__name__})"])

    def _read_stock(
        self, ti: Any, try_number: int, metadata: _Metadata
    ) -> tuple[Iterable[Any], _Metadata]:
        """Airflow's own log, as records or as lines of text, and its position after them."""
        log, position = self._stock.read(ti, try_number, metadata=metadata)
        if versions.returns_log_records():
            return log or (), dict(position)
        # Airflow 2 gives, for each try, a list of hosts and their texts.
        return [line for _, text in log[0] for line in text.split("\n")], dict(position[0])


def _to_json_lines(records: Iterable[Record]) -> Iterator[_JsonLines]:
    """Long records go one by one, since Airflow holds 500 messages in memory at a time."""
    rest = iter(records)
    while some := list(itertools.islice(rest, _RECORDS_AT_ONCE)):
        text = _encode_lines(some).decode()[:-1]
        yield from map(_JsonLines, text.split("\n") if len(text) > 16_384 else [text])


def _list_group_starts(message: Any) -> list[str]:
    """The events of a message that may open a group."""
    if isinstance(message, _JsonLines):
        return re.findall(r'"event":"(::group::[^"]*)"', message)
    return [message.event]


def _read_time(entry: Any) -> int | None:
    """The time of a record or a line of Airflow's own log, if it has one."""
    stamp = getattr(entry, "timestamp", None)
    if isinstance(entry, str) and (found := _TEXT_TIME.match(entry)):
        with suppress(ValueError):
            stamp = datetime.fromisoformat(found[1])
    return to_nanoseconds(stamp) if stamp and stamp.tzinfo else None


def _drop_earlier(log: Iterable[Any], after: int) -> Iterator[Any]:
    """Airflow appends a re-created run's lines to the file of the deleted run."""
    entries, is_earlier = iter(log), False
    for entry in entries:
        if (at := _read_time(entry)) and at > after:
            yield entry
            break
        is_earlier = is_earlier or bool(at)
        if not is_earlier:
            yield entry
    yield from entries


def _list_sources(page: LogPage) -> list[Record]:
    events = ("::group::Podlight source details", *page.sources, "::endgroup::")
    return [{"event": event} for event in events] if page.sources else []


def _to_warning(text: str) -> Record:
    event, now = f"Podlight: {text}", datetime.now(UTC)
    return {"timestamp": now, "level": "warning", "event": event, "logger": "podlight"}


def _to_text(record: Record) -> str:
    if "level" not in record:
        event = str(record["event"])
        return f" INFO - {event}" if event.startswith(("::group::", "::endgroup::")) else event
    if "filename" in record and "lineno" in record:
        record = {**record, "logger": f"{record['filename']}:{record['lineno']}"}
    return b"\n".join(format_text(record)).decode()
