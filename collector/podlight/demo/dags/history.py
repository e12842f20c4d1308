"""The demo's other DAGs: one that is late once, and two that share an error with `demo.flaky`."""

# mypy: allow-untyped-decorators

import os
import time
from typing import Any

from airflow.sdk import DAG, task


def wait_for_warehouse(seconds: float) -> None:
    time.sleep(seconds)


@task
def load(dag_run: Any = None) -> None:
    """The demo makes its last run late through the run's conf."""
    wait_for_warehouse(dag_run.conf.get("seconds", 0))
    print("loaded 1,200 rows")


@task
def extract() -> None:
    raise ConnectionError(f"the warehouse hung up on session {os.getpid()}")


tags = ["example", "deadline=10s"]
with DAG("nightly", schedule=None, tags=tags, default_args={"owner": "podlight"}):
    load()

for name in ("orders", "invoices"):
    with DAG(name, schedule=None, tags=["example"], default_args={"owner": name}):
        extract()
