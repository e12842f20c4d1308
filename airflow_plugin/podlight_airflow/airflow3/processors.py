"""Joins structlog's chain of processors, which ends in Airflow's masker and a renderer."""

from collections.abc import Iterable
from typing import Any

from podlight_airflow.attempt_log import AttemptLog

BRIEF_KEY = "podlight"
"""Where in a task instance's `context_carrier` the supervisor puts the runner's brief."""
NOTE_KEY = "podlight_note"
"""The field of a log record in which the runner sends a note back."""


def add_copier(processors: Iterable[Any], log: AttemptLog) -> list[Any]:
    """The same chain, with each record also written to *log* once it is masked."""

    def copy(logger: Any, method: str, record: dict[str, Any]) -> dict[str, Any]:
        log.write(record)
        return record

    *before, renderer = processors
    return [*before, copy, renderer]
