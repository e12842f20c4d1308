"""The demo's DAG: one task for each thing that tends to go missing from a task's log."""

# mypy: allow-untyped-decorators

import logging
import os
import signal
import subprocess
import time
from datetime import timedelta
from typing import Any

from airflow.sdk import DAG, Variable, task

log = logging.getLogger(__name__)


@task
def chatty() -> None:
    """Prints for a few seconds, so that there is something to follow."""
    for number in range(1, 2001):
        print(f"row {number} of 2000")
        if number % 500 == 0:
            time.sleep(1)
    log.warning("3 rows had no customer")
    subprocess.run(["echo", "a child process says hello"], check=True)


@task
def mapped(region: str) -> None:
    log.info("summed %s: %d", region, sum(range(5_000_000)))


@task(retries=1, retry_delay=timedelta(seconds=1))
def flaky(ti: Any = None) -> None:
    if ti.try_number == 1:
        raise ConnectionError(f"the warehouse hung up on session {os.getpid()}")
    print("the warehouse answered this time")


@task
def secret() -> None:
    password = Variable.get("warehouse_password")
    print(f"printed {password}")
    log.info("logged %s", password)
    subprocess.run(["echo", f"a child process printed {password}"], check=True)


@task
def killed() -> None:
    """Ends as the kernel ends a task that runs out of memory."""
    held = []
    for step in range(1, 5):
        held.append(b"x" * (50 << 20))
        print(f"holding {step * 50} MiB")
    print("the last line before SIGKILL")
    os.kill(os.getpid(), signal.SIGKILL)


with DAG("demo", schedule=None, tags=["example"], default_args={"owner": "podlight"}):
    chatty()
    flaky()
    mapped.expand(region=["east", "west"])
    secret()
    killed()
