"""What differs between Airflow's versions. No other module asks which one is running."""

import inspect
import re
from functools import cache
from typing import Any, TypeVar

from podlight.model.attempt import AttemptId

T = TypeVar("T")

_COMMANDS = {
    "airflow.cli.commands.scheduler_command": "components:attach_scheduler",
    "airflow.cli.commands.triggerer_command": "components:attach_triggerer",
    "airflow.providers.celery.cli.celery_command": "components:attach_worker",
}

# For each major version: the Airflow modules that we wrap, and the function of ours that does it.
# The first of each runs the tasks. Nothing is announced unless that one was recognised.
_HOOKS = {
    2: {
        "airflow.cli.commands.task_command": "airflow2.job:attach",
        "airflow.utils.log.trigger_handler": "airflow2.triggerer:attach",
        **_COMMANDS,
    },
    3: {
        "airflow.sdk.execution_time.supervisor": "airflow3.supervisor:attach",
        "airflow.sdk.execution_time.task_runner": "airflow3.runner:attach",
        "airflow.executors.workloads": "airflow3.workloads:attach",
        "airflow.jobs.triggerer_job_runner": "airflow3.triggerer:attach",
        **_COMMANDS,
    },
}


def version_text() -> str:
    """The running Airflow's version, such as `3.4.1`."""
    import airflow

    return str(airflow.__version__)


@cache
def version() -> tuple[int, ...]:
    """Its major and minor numbers."""
    return tuple(int(number) for number in re.findall(r"\d+", version_text())[:2])


def list_hooks() -> dict[str, str]:
    """What to wrap in the running Airflow. Empty if we do not know its version."""
    return _HOOKS.get(version()[0], {}) if version() >= (2, 11) else {}


def name_supervise() -> str:
    """The function of Airflow 3's supervisor that runs one attempt."""
    return "supervise_task" if version() >= (3, 3) else "supervise"


def require(function: Any, *parameters: str) -> None:
    """Raise unless an internal of Airflow's still has the parameters that a wrapper relies on."""
    if missing := set(parameters) - inspect.signature(function).parameters.keys():
        raise AttributeError(*missing)


def name_loop(log_position: str) -> str:
    """The passes in an Airflow 3.4 log path or position: `pass=2/map=1` gives `2`."""
    return "/".join(re.findall(r"pass=(\d+(?:\.\d+)?)", log_position))


def identify(ti: Any, log_position: str = "") -> AttemptId:
    """The attempt that a task instance stands for. Only its log's path tells a loop's pass."""
    return AttemptId(
        ti.dag_id,
        ti.task_id,
        ti.run_id,
        -1 if ti.map_index is None else ti.map_index,
        ti.try_number,
        name_loop(log_position) if getattr(ti, "region_id", None) else "",
    )


def locate_attempt(ti: Any) -> AttemptId:
    """The same for a row of the metadata database, where Airflow 3.4 keeps no map index."""
    if version() < (3, 4):
        return identify(ti)
    from airflow.utils.log.task_log_address import prepare_task_log_contexts

    place = prepare_task_log_contexts([ti])[ti.id]
    loop = name_loop(place.log_position)
    return AttemptId(ti.dag_id, ti.task_id, ti.run_id, place.map_index, ti.try_number, loop)


def read_word(value: Any) -> str:
    """The text of one of Airflow's states or run types, which may come as an enum."""
    return str(getattr(value, "value", value) or "").lower()


def get_option(section: str, key: str) -> str:
    """A value of Airflow's own configuration."""
    from airflow.configuration import conf

    return str(conf.get(section, key, fallback="") or "")


def is_airflow_tracing(sampled: bool = False) -> bool:
    """Whether `[traces] otel_on` is set: here, or in the scheduler that *sampled* a run."""
    if sampled and version() != (3, 2):  # 3.2 marks every run as sampled.
        return True
    return get_option("traces", "otel_on").strip().lower() in ("t", "true", "1")


def read_traceparent(ti: Any) -> str:
    """The context of Airflow's own span for a task instance, if it has one."""
    if version() >= (3,):
        return str((ti.context_carrier or {}).get("traceparent", ""))
    if not is_airflow_tracing():
        return ""
    from airflow.traces.utils import gen_span_id, gen_trace_id

    return f"00-{gen_trace_id(ti.dag_run)}-{gen_span_id(ti)}-01"


def read_logical_date(dag_run: Any) -> Any:
    """A run's logical date, which Airflow 3 may leave empty."""
    return dag_run.logical_date if version() >= (3,) else dag_run.execution_date


@cache
def _get_masker() -> Any:
    if version() >= (3, 1):
        from airflow.sdk._shared import secrets_masker
    elif version() >= (3,):
        from airflow.sdk.execution_time import secrets_masker
    else:
        from airflow.utils.log import secrets_masker
    return secrets_masker


def redact(value: T) -> T:
    """*value* with every secret that Airflow knows in this process masked."""
    masked: T = _get_masker().redact(value)
    return masked
