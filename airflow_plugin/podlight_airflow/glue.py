"""Reports the AWS Glue run that a task starts or reattaches to. It makes no request to AWS."""

from typing import Any
from urllib.parse import unquote

import wrapt

from podlight.model.facts.glue import GlueRunFollowed
from podlight_airflow import versions
from podlight_airflow.execution import TaskExecution
from podlight_airflow.guard import suppress_errors


def attach(module: Any) -> None:
    """In each of its modes, GlueJobOperator saves its console link as soon as it has a run's id."""
    versions.require(module.GlueJobRunDetailsLink.persist)
    wrapt.wrap_function_wrapper(module.GlueJobRunDetailsLink, "persist", _report_run)


def _report_run(wrapped: Any, _: Any, args: Any, kwargs: Any) -> Any:
    if execution := TaskExecution.current:
        with suppress_errors("report a Glue run"):
            fact = GlueRunFollowed(job=unquote(kwargs["job_name"]), run_id=kwargs["job_run_id"])
            execution.send_fact(fact)
    return wrapped(*args, **kwargs)
