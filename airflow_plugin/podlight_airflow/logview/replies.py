"""Puts a page into the form that Airflow's `read` returns."""

import itertools
from collections.abc import Iterable
from typing import Any, NamedTuple

from airflow.utils.log import file_task_handler

from podlight.model.log_format import format_text
from podlight.stores.records import Record


class Reply(NamedTuple):
    opening: list[Record]
    stock: Any
    """What Airflow's own handler returned, if it was asked. It stands between the other two."""
    records: Iterable[Record]
    end_of_log: bool
    cursor: dict[str, str]


def format_reply(reply: Reply, host: str) -> Any:
    ours = {"end_of_log": reply.end_of_log}
    if message := getattr(file_task_handler, "StructuredLogMessage", None):
        # Airflow 3 takes a stream of records.
        log, metadata = reply.stock or ((), ours)
        opening, records = (
            map(message.model_validate, one) for one in (reply.opening, reply.records)
        )
        return itertools.chain(opening, log or (), records), {**metadata, **reply.cursor}
    # Airflow 2 takes, for each try, a list of hosts and their texts.
    (parts,), (metadata,) = reply.stock or ([[]], [ours])
    texts = [*map(_to_text, reply.opening), *(text for _, text in parts)]
    texts += map(_to_text, reply.records)
    return [[(host, "\n".join(texts))]], [{**metadata, **reply.cursor}]


def _to_text(record: Record) -> str:
    if "level" not in record:
        event = str(record["event"])
        return f" INFO - {event}" if event.startswith(("::group::", "::endgroup::")) else event
    if "filename" in record and "lineno" in record:
        record = {**record, "logger": f"{record['filename']}:{record['lineno']}"}
    return b"\n".join(format_text(record)).decode()
