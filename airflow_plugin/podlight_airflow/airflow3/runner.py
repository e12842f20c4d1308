"""The task runner knows the parsed task and its exception, and sends notes as log records."""

from typing import Any

import msgspec
import wrapt

from podlight_airflow import versions
from podlight_airflow.airflow3.processors import BRIEF_KEY, NOTE_KEY
from podlight_airflow.execution import Execution
from podlight_airflow.guard import suppress_errors
from podlight_airflow.notes import Brief, Note


def attach(module: Any) -> None:
    versions.require(module.run, "ti", "context", "log")
    versions.require(module.finalize)
    wrapt.wrap_function_wrapper(module, "run", _run)
    wrapt.wrap_function_wrapper(module, "finalize", _finalize)


def _run(wrapped: Any, _: Any, args: Any, kwargs: Any) -> Any:
    execution = None
    with suppress_errors("describe the task"):
        execution = _begin(*args, **kwargs)
    result = wrapped(*args, **kwargs)
    if execution:
        with suppress_errors("note the task's outcome"):
            execution.conclude(versions.read_word(result[0]), result[2])
    return result


def _begin(ti: Any, context: Any, log: Any) -> Execution | None:
    def tell(note: Note) -> None:
        # No logging level filters this one out.
        log.critical("", **{NOTE_KEY: msgspec.json.encode(note).decode()})

    # There is no brief when no supervisor of ours listens, as under `airflow dags test`.
    brief = (ti.context_carrier or {}).pop(BRIEF_KEY, None)
    return Execution(msgspec.json.decode(brief, type=Brief), ti.task, tell) if brief else None


def _finalize(wrapped: Any, _: Any, args: Any, kwargs: Any) -> Any:
    try:
        return wrapped(*args, **kwargs)
    finally:
        if Execution.current:
            with suppress_errors("send the task's spans"):
                Execution.current.close()
