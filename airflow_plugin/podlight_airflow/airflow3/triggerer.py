"""The triggerer keeps a logger for each deferred attempt, which we copy to its console."""

from typing import Any

import wrapt

from podlight_airflow import versions
from podlight_airflow.attempt_log import open_trigger_log
from podlight_airflow.guard import suppress_errors
from podlight_airflow.masking import require_masker


def attach(module: Any) -> None:
    versions.require(module.TriggerLoggingFactory, "log_path", "ti")
    versions.require(module.TriggerLoggingFactory.__call__, "processors")
    versions.require_attributes(module.TriggerLoggingFactory, "bound_logger")
    require_masker()
    wrapt.wrap_function_wrapper(module, "TriggerLoggingFactory.__call__", _get_logger)


def _get_logger(wrapped: Any, factory: Any, args: Any, kwargs: Any) -> Any:
    is_new = not hasattr(factory, "bound_logger")
    logger = wrapped(*args, **kwargs)
    if is_new and factory.ti:
        with suppress_errors("copy a trigger's lines"):
            open_trigger_log(factory.ti, factory.log_path).add_to(logger)
    return logger
