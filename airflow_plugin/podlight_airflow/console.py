"""Writes records to the process's console."""

import itertools
import os
import select

import msgspec

from podlight.model.attempt import AttemptId
from podlight.model.console import MARKER, MAX_WRITE, format_head, split_record
from podlight.model.facts import ConsoleBody
from podlight.model.log_format import DUPLICATE_SUFFIX
from podlight_airflow.threads import create_reentrant_lock

STDOUT = 1
_long_records = itertools.count()


def is_executor_pod() -> bool:
    """Whether an executor started this container for one attempt."""
    names = ("AIRFLOW_IS_K8S_EXECUTOR_POD", "AIRFLOW_IS_EXECUTOR_CONTAINER")
    return any(os.environ.get(name, "").lower() == "true" for name in names)


def write_hello(component: str, attempt: AttemptId | None = None) -> None:
    """Announce the plugin. With an *attempt*, claim the whole console for it."""
    write_record(format_head("hello", attempt) + component.encode())


class AttemptConsole:
    """One attempt's part of the console. If it is *alone* there, its lines need no frame."""

    def __init__(self, attempt: AttemptId, alone: bool, fd: int = STDOUT) -> None:
        self._line = format_head("line", attempt)
        self._fact = format_head("fact", attempt)
        self._alone = alone
        self._fd = fd
        # A long line with no frame takes several writes, and another thread's must not divide it.
        self._lock = create_reentrant_lock()

    def write_line(self, line: bytes) -> None:
        """Write a line that holds no newline."""
        if self._alone and not (line.startswith(MARKER) or line.endswith(DUPLICATE_SUFFIX)):
            with self._lock:
                write_all(self._fd, line + b"\n")
        else:
            self._write_record(self._line + line)

    def write_fact(self, fact: ConsoleBody) -> None:
        self._write_record(self._fact + msgspec.json.encode(fact))

    def _write_record(self, record: bytes) -> None:
        with self._lock:
            write_record(record, self._fd)


def mark_duplicate(text: str) -> str:
    """Another tool's copy of a task's lines, marked so that the agent stores only ours."""
    return text.replace("\n", DUPLICATE_SUFFIX.decode() + "\n")


def write_record(record: bytes, fd: int = STDOUT) -> None:
    """Write a record so that no other process's writes can tear it."""
    if len(record) < MAX_WRITE:
        write_all(fd, record + b"\n")
    else:
        for piece in split_record(record, b"%d.%d" % (os.getpid(), next(_long_records))):
            write_all(fd, piece)


def write_all(fd: int, data: bytes) -> None:
    """Write *data*, or as much as the reader lives to take."""
    while data:
        try:
            data = data[os.write(fd, data) :]
        except BlockingIOError:
            # Any process that shares the pipe can make it non-blocking for all.
            select.select([], [fd], [])
        except OSError:
            return
