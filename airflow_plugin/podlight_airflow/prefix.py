"""Renders Airflow's `task_log_prefix_template`.

An attempt's first lines come before its DAG is parsed, so the template gets what is known of the
task instance and its run, not the task's whole context. Any other name renders as nothing.
"""

from datetime import datetime
from types import SimpleNamespace
from typing import Any


def render_prefix(template: str, ti: Any, dag_run: Any, logical_date: datetime | None) -> str:
    """The text that stands before each of an attempt's lines."""
    from jinja2 import ChainableUndefined
    from jinja2.sandbox import SandboxedEnvironment

    context = {
        "ti": ti,
        "task_instance": ti,
        "dag": SimpleNamespace(dag_id=ti.dag_id),
        "task": SimpleNamespace(dag_id=ti.dag_id, task_id=ti.task_id),
        "run_id": ti.run_id,
        "try_number": ti.try_number,
    }
    if dag_run:
        context["dag_run"] = dag_run
        context["data_interval_start"] = dag_run.data_interval_start
        context["data_interval_end"] = dag_run.data_interval_end
    # A run that was started by hand may have no logical date.
    if date := logical_date or getattr(dag_run, "run_after", None):
        context["logical_date"] = context["execution_date"] = date
        context["ts"] = date.isoformat()
        context["ts_nodash"] = f"{date:%Y%m%dT%H%M%S}"
        context["ds"] = f"{date:%Y-%m-%d}"
        context["ds_nodash"] = f"{date:%Y%m%d}"
    environment = SandboxedEnvironment(undefined=ChainableUndefined)
    return " ".join(environment.from_string(template).render(context).splitlines())
