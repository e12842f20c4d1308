"""Airflow 3.0 and 3.1 log a whole workload, and with it the task's token for their API."""

from typing import Any


def attach(module: Any) -> None:
    module.ExecuteTask.model_fields["token"].repr = False
