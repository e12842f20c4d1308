"""The triggerer hands each trigger's records to one handler, which we copy to its console."""

from typing import Any
from weakref import WeakKeyDictionary

import wrapt

from podlight_airflow import versions
from podlight_airflow.airflow2.handlers import convert_record
from podlight_airflow.attempt_log import AttemptLog, open_trigger_log
from podlight_airflow.guard import suppress_errors
from podlight_airflow.masking import mask, require_masker


def attach(module: Any) -> None:
    logs: WeakKeyDictionary[Any, AttemptLog] = WeakKeyDictionary()

    def emit(wrapped: Any, _: Any, args: Any, kwargs: Any) -> Any:
        with suppress_errors("copy a trigger's lines"):
            ti = args[0].task_instance
            if ti not in logs:
                logs[ti] = open_trigger_log(ti)
            logs[ti].write(mask(convert_record(args[0])))
        return wrapped(*args, **kwargs)

    require_masker()
    versions.require(module.TriggererHandlerWrapper.emit, "record")
    wrapt.wrap_function_wrapper(module, "TriggererHandlerWrapper.emit", emit)
