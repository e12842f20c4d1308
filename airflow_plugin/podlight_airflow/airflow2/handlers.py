"""Sends Airflow 2's log records to the channel, in Airflow 3's shape: a store holds one format."""

import logging
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from typing import Any

from podlight.model.log_format import DUPLICATE_SUFFIX
from podlight_airflow import versions
from podlight_airflow.airflow2.channel import ChannelWriter
from podlight_airflow.console import mark_duplicate, write_all
from podlight_airflow.guard import warn_of

_format_message = logging.Formatter().format
_DUPLICATE = DUPLICATE_SUFFIX.decode()


def format_time(seconds: float) -> str:
    """A record's timestamp as Airflow 3 writes it."""
    return datetime.fromtimestamp(seconds, UTC).isoformat(timespec="microseconds")[:-6] + "Z"


def convert_record(record: logging.LogRecord) -> dict[str, Any]:
    """The record as a dictionary. A traceback follows the message, and is not yet masked."""
    return {
        "timestamp": format_time(record.created),
        "level": record.levelname.lower(),
        "event": _format_message(record),
        "logger": record.name,
        "filename": record.filename,
        "lineno": record.lineno,
    }


class _ChannelHandler(logging.Handler):
    """Sends each record to the local task job."""

    def __init__(self, writer: ChannelWriter) -> None:
        super().__init__()
        self._writer = writer

    def emit(self, record: logging.LogRecord) -> None:
        try:
            converted = convert_record(record)
            # With `run_as_user`, the job logs all that the task's process prints a second time.
            if not converted["event"].endswith(_DUPLICATE):
                self._writer.send("record", converted)
        except Exception as error:
            warn_of("write a line", error)


@contextmanager
def send_records(writer: ChannelWriter) -> Iterator[None]:
    """Send this process's log records down the channel, in place of Airflow's console copy.

    A handler that the site has configured to print to the console carries on.
    """
    root, task = logging.getLogger(), logging.getLogger("airflow.task")
    handler = _ChannelHandler(writer)
    # Airflow's masker also hides values by their keys, which only works before formatting.
    handler.filters = list(task.filters)
    loggers = [root] if task.propagate else [root, task]
    is_stock = not versions.get_option("logging", "logging_config_class")
    replaced = []
    for logger in loggers:
        for old in list(logger.handlers):
            if is_stock and old.name == "console":
                logger.removeHandler(old)
                replaced.append((logger, old))
            else:
                _keep_on_console(old)
        logger.addHandler(handler)
    try:
        yield
    finally:
        for logger in loggers:
            logger.removeHandler(handler)
        for logger, old in replaced:
            logger.addHandler(old)


def _keep_on_console(outer: logging.Handler) -> None:
    """If a handler prints to the console, mark its lines and keep them out of the channel."""
    # Elasticsearch's handler, like every task handler, writes through another.
    handler: Any = getattr(outer, "handler", None) or outer
    with suppress(AttributeError, OSError, ValueError):
        if type(handler).emit is logging.StreamHandler.emit and handler.stream.fileno() in (1, 2):
            console = os.dup(handler.stream.fileno())

            def emit(record: logging.LogRecord) -> None:
                try:
                    text = mark_duplicate(handler.format(record) + handler.terminator)
                    write_all(console, text.encode(errors="backslashreplace"))
                except Exception:
                    handler.handleError(record)

            handler.emit = emit
