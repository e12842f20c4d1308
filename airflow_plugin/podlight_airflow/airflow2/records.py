"""Gives Airflow 2's log records the shape of Airflow 3's, so that a store holds one format."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from typing import Any

from podlight_airflow.airflow2.channel import Sender
from podlight_airflow.guard import warn_of

_format_message = logging.Formatter().format


def format_time(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, UTC).isoformat(timespec="microseconds")[:-6] + "Z"


def convert_record(record: logging.LogRecord) -> dict[str, Any]:
    """The traceback, if any, follows the message. The text is not yet fully masked."""
    return {
        "timestamp": format_time(record.created),
        "level": record.levelname.lower(),
        "event": _format_message(record),
        "logger": record.name,
        "filename": record.filename,
        "lineno": record.lineno,
    }


class _Handler(logging.Handler):
    def __init__(self, sender: Sender) -> None:
        super().__init__()
        self._sender = sender

    def emit(self, record: logging.LogRecord) -> None:
        try:
            self._sender.send("record", convert_record(record))
        except Exception as error:
            warn_of("write a line", error)


@contextmanager
def send_records(sender: Sender) -> Iterator[None]:
    """Send this process's log records down the channel, in place of Airflow's console copy."""
    root, task = logging.getLogger(), logging.getLogger("airflow.task")
    handler = _Handler(sender)
    # Airflow's masker also hides values by their keys, which only works before formatting.
    handler.filters = list(task.filters)
    loggers = [root] if task.propagate else [root, task]
    consoles = [(one, old) for one in loggers for old in one.handlers if old.name == "console"]
    for logger, console in consoles:
        logger.removeHandler(console)
    for logger in loggers:
        logger.addHandler(handler)
    try:
        yield
    finally:
        for logger in loggers:
            logger.removeHandler(handler)
        for logger, console in consoles:
            logger.addHandler(console)
