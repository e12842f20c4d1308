"""What differs between Airflow's versions. No other module asks which one is running."""

import inspect
import re
from datetime import datetime
from functools import cache
from importlib import import_module
from typing import Any
from urllib.parse import urlsplit

from podlight.model.attempt import AttemptId
from podlight.model.facts.task import Intervention

_COMMON_HOOKS = {
    "airflow.providers.amazon.aws.links.glue": "glue:attach",
    "airflow.cli.commands.scheduler_command": "hooks:attach_command",
    "airflow.cli.commands.triggerer_command": "hooks:attach_command",
    "airflow.providers.celery.cli.celery_command": "hooks:attach_command",
    "airflow.providers.edge3.cli.edge_command": "hooks:attach_command",
    "airflow.providers.cncf.kubernetes.operators.pod": "operators:attach_pod_operator",
    "airflow.providers.cncf.kubernetes.operators.job": "operators:attach_job_operator",
    "airflow.providers.apache.spark.hooks.spark_submit": "workloads:attach_spark_submit",
    "kubernetes.client.api.custom_objects_api": "workloads:attach_custom_objects",
}

# For each major version: the Airflow modules that we wrap, and the function of ours that does it.
# The first of each runs the tasks. Nothing is announced unless that one was recognised.
_HOOKS = {
    2: {
        "airflow.cli.commands.task_command": "airflow2.job:attach",
        "airflow.utils.log.trigger_handler": "airflow2.triggerer:attach",
        **_COMMON_HOOKS,
    },
    3: {
        "airflow.sdk.execution_time.supervisor": "airflow3.supervisor:attach",
        "airflow.sdk.execution_time.task_runner": "airflow3.runner:attach",
        "airflow.executors.workloads": "hooks:hide_workload_token",
        "airflow.jobs.triggerer_job_runner": "airflow3.triggerer:attach",
        **_COMMON_HOOKS,
    },
}

_INTERVENTIONS: dict[str, Intervention] = {
    "restarting": "cleared",
    "failed": "marked_failed",
    "success": "marked_success",
    "skipped": "marked_skipped",
}


def version_text() -> str:
    """The running Airflow's version, such as `3.4.1`."""
    import airflow

    return str(airflow.__version__)


@cache
def version() -> tuple[int, ...]:
    """The running Airflow's major and minor numbers."""
    return tuple(int(number) for number in re.findall(r"\d+", version_text())[:2])


def list_hooks() -> dict[str, str]:
    """What to wrap in the running Airflow. Empty if we do not know its version."""
    return _HOOKS.get(version()[0], {}) if version() >= (2, 11) else {}


def require(function: Any, *parameters: str) -> None:
    """Raise unless an internal of Airflow's still has the parameters that a wrapper relies on."""
    if missing := set(parameters) - inspect.signature(function).parameters.keys():
        raise AttributeError(*missing)


def require_attributes(owner: Any, *names: str) -> None:
    """Raise unless an object has these attributes, or a class declares them as fields."""
    fields = getattr(owner, "model_fields", ())
    if missing := [name for name in names if name not in fields and not hasattr(owner, name)]:
        raise AttributeError(*missing)


def get_option(section: str, key: str) -> str:
    """A value of Airflow's own configuration."""
    from airflow.configuration import conf

    return str(conf.get(section, key, fallback="") or "")


@cache
def read_path_prefix() -> str:
    """The path below which Airflow's UI is served, such as `/airflow`. Empty at the root."""
    url = get_option("api" if version() >= (3,) else "webserver", "base_url")
    return urlsplit(url).path.rstrip("/")


def import_resource_details() -> Any:
    """The module with the types in which an auth manager is asked about a DAG."""
    package = "airflow.api_fastapi" if version() >= (3,) else "airflow"
    return import_module(f"{package}.auth.managers.models.resource_details")


def list_readable_dags(auth_manager: Any, user: Any) -> set[str]:
    """The DAGs that *user* may read."""
    if version() >= (3,):
        return set(auth_manager.get_authorized_dag_ids(user=user, method="GET"))
    return set(auth_manager.get_permitted_dag_ids(user=user, methods=["GET"]))


def find_dag_team(dag_id: str) -> dict[str, Any]:
    """The field of `DagDetails` that names a DAG's team, in the versions that have teams."""
    from airflow.models.dag import DagModel

    return {"team_name": DagModel.get_team_name(dag_id)} if version() >= (3, 1) else {}


def has_api_server() -> bool:
    """Whether the UI is served by FastAPI, and not by Flask."""
    return version() >= (3,)


def import_masker() -> Any:
    """The module with the secrets masker that a task's log passes through."""
    if version() >= (3, 1):
        from airflow.sdk._shared import secrets_masker
    elif version() >= (3,):
        from airflow.sdk.execution_time import secrets_masker
    else:
        from airflow.utils.log import secrets_masker
    return secrets_masker


# Task instances and runs


def identify(ti: Any, log_position: str = "") -> AttemptId:
    """The attempt that a task instance stands for. Only its log's path tells a loop's pass."""
    return AttemptId(
        ti.dag_id,
        ti.task_id,
        ti.run_id,
        -1 if ti.map_index is None else ti.map_index,
        ti.try_number,
        _name_loop(log_position) if getattr(ti, "region_id", None) else "",
    )


def locate_attempt(ti: Any) -> AttemptId:
    """The attempt of a row of the metadata database, where Airflow 3.4 keeps no map index."""
    if version() < (3, 4):
        return identify(ti)
    from airflow.utils.log.task_log_address import prepare_task_log_contexts

    place = prepare_task_log_contexts([ti])[ti.id]
    loop = _name_loop(place.log_position)
    return AttemptId(ti.dag_id, ti.task_id, ti.run_id, place.map_index, ti.try_number, loop)


def _name_loop(log_position: str) -> str:
    """The passes in an Airflow 3.4 log path or position: `pass=2/map=1` gives `2`."""
    return "/".join(re.findall(r"pass=(\d+(?:\.\d+)?)", log_position))


def read_ti_id(ti: Any) -> str:
    """The UUID of a task instance or of its row in the history table. Airflow 2 has none."""
    return str(getattr(ti, "task_instance_id", None) or ti.id) if version() >= (3,) else ""


def read_enum(value: Any) -> str:
    """The text of one of Airflow's states or run types, which may come as an enum."""
    return str(getattr(value, "value", value) or "").lower()


def read_logical_date(dag_run: Any) -> Any:
    """A run's logical date, which Airflow 3 may leave empty."""
    return dag_run.logical_date if version() >= (3,) else dag_run.execution_date


def read_run_after(dag_run: Any) -> Any:
    """When a run was due. Airflow 2 does not record that."""
    return dag_run.run_after if version() >= (3,) else None


def read_due_date(dag_run: Any) -> Any:
    """When a run was due, or on Airflow 2 its logical date."""
    return read_run_after(dag_run) or read_logical_date(dag_run)


def read_run_creation(dag_run: Any) -> Any:
    """When a run's row was created, in the versions that record it."""
    return getattr(dag_run, "created_at", None)


def is_empty_task(task: Any) -> bool:
    """Whether the scheduler marks a task as a success without running it."""
    work: tuple[str, ...] = ("on_execute_callback", "on_success_callback", "outlets")
    work += ("inlets",) if version() >= (3, 2) else ()
    empty = getattr(task, "_is_empty", False) or getattr(
        task, "inherits_from_empty_operator", False
    )
    return bool(empty) and not any(getattr(task, name, None) for name in work)


def list_asset_events(ti: Any) -> list[Any]:
    """The events that started a task instance's run, less any that no task produced."""
    if version() >= (3,):
        events = ti._ti_context_from_server.dag_run.consumed_asset_events
    elif read_enum(ti.get_dagrun().run_type) == "dataset_triggered":
        from airflow.utils.session import create_session

        with create_session() as session:
            events = list(session.merge(ti.dag_run, load=False).consumed_dataset_events)
    else:
        events = []
    return [one for one in events if one.source_run_id and one.source_task_id]


def locate_result_handler() -> tuple[str, str, str]:
    """The module and function that are given a task's result, and that parameter's name."""
    if version() >= (3,):
        return "airflow.sdk.execution_time.task_runner", "_push_xcom_if_needed", "result"
    return "airflow.models.taskinstance", "_record_task_map_for_downstreams", "value"


def records_skips_by_task() -> bool:
    """Whether a short circuit notes the tasks that it skips through its own `xcom_push`."""
    return version() >= (3,)


def read_trigger_run(ti: Any) -> Any:
    """The run of a deferred task instance. Only Airflow 2 gives it to the triggerer."""
    return ti.dag_run if version() < (3,) else None


def find_try_rows(session: Any, ti: Any, try_number: int) -> list[Any]:
    """A try's rows in `task_instance_history`, which Airflow 3.4 no longer has."""
    if version() >= (3, 4):
        return []
    from airflow.models.taskinstancehistory import TaskInstanceHistory

    ids = {name: getattr(ti, name) for name in ("dag_id", "task_id", "run_id", "map_index")}
    return list(session.query(TaskInstanceHistory).filter_by(**ids, try_number=try_number))


def returns_log_records() -> bool:
    """Whether a log handler's `read` returns structured records, not text."""
    return version() >= (3,)


def name_intervention(state: str) -> Intervention:
    """What someone did to a running task instance that now has *state*, if that tells."""
    return _INTERVENTIONS.get(state, "")


# Tracing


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


# Airflow 3's supervisor


def name_supervise() -> str:
    """The function of the supervisor that runs one attempt."""
    return "supervise_task" if version() >= (3, 3) else "supervise"


def find_child(supervisor: Any) -> Any:
    """The task's process. From 3.3 a tracker holds it, and it need not be a `psutil.Process`."""
    return getattr(supervisor._process, "_impl", supervisor._process)


def read_start_date(run_context: Any, sent: datetime) -> datetime | None:
    """The row's `start_date`: the one *sent*, unless a deferred task resumes and keeps its own.

    Airflow 3.0 and 3.1 do not tell a resumed task which that is.
    """
    return getattr(run_context, "start_date", None) if run_context.next_kwargs else sent


def is_dated_by_supervisor(state: str) -> bool:
    """Whether the `end_date` of a task in *state* is when the supervisor notices its exit."""
    return version() < (3, 4) and state in ("failed", "skipped")


def name_missing_row(status_code: int) -> Intervention:
    """What someone did to a task instance whose heartbeat got the status 404 or 410.

    Before 3.4, clearing gives the row a new id. Before 3.2, that looks like a deletion.
    """
    if status_code == 410 and version() < (3, 4):
        return "cleared"
    return "deleted" if status_code == 404 and version() >= (3, 2) else ""
