"""Triggers the demo's runs in Airflow, and waits until Podlight has recorded them."""

import time
from collections.abc import Callable, Iterator
from datetime import UTC, datetime
from statistics import median
from typing import Any, TypeVar
from urllib.parse import quote

from msgspec.structs import replace

from podlight.config.settings import Settings
from podlight.demo.small_airflow import AirflowRefused, SmallAirflow
from podlight.explain.attempt import name_task
from podlight.explain.links import AirflowLinks
from podlight.explain.run import RunList
from podlight.explain.stack import describe_silence
from podlight.model.attempt import AttemptId
from podlight.model.errors import PodlightError
from podlight.model.query import MAX_LIMIT, AttemptList
from podlight.model.runs.record import RunSummary
from podlight.model.runs.summary import find_lateness
from podlight.stores.registry import open_reader
from podlight.tracker.client import ApiClient
from podlight.tracker.requests import ApiRequest, AttemptsRequest
from podlight.tracker.run_requests import RunsRequest

T = TypeVar("T")

LATE_DAG_ID = "nightly"
_USUAL_RUNS = 5
"""A task has a baseline from this many successes on."""
_PAGE = 100


class DagRunner:
    """Runs the example DAGs or a user's own. *print_step* gets each attempt's end, and any hang."""

    def __init__(
        self, airflow: SmallAirflow, settings: Settings, print_step: Callable[[str], None]
    ) -> None:
        self._airflow = airflow
        self._pages_url = AirflowLinks(airflow.url, "").link_tab("home")
        self._wait_for = airflow.processes.wait_for
        self._settings = settings
        self._exporter = ApiClient(replace(settings.exporter, url=settings.agent.exporter_url), 30)
        self._print_step = print_step
        self._ended: set[AttemptId] = set()
        self._silent: set[AttemptId] = set()

    def run_examples(self) -> None:
        self._print_step(f"Running `{LATE_DAG_ID}` {_USUAL_RUNS} times, to learn what is usual")
        for number in range(1, _USUAL_RUNS + 1):
            self._trigger(LATE_DAG_ID, f"usual_{number}")
            self._wait_for_runs(300)
        usual = [run["duration"] for run in self._list("dags/~/dagRuns", "dag_runs")]
        # A busy machine makes the usual runs longer and less alike, and this one must stand out.
        seconds = median(usual)
        while not find_lateness(seconds, usual):
            seconds += 1
        self._print_step(f"Running it late, and the other DAGs: watch them at {self._pages_url}")
        self._trigger(LATE_DAG_ID, "late", conf={"seconds": round(seconds + 2)})
        # It takes longest, so it must not wait for a slot behind the others.
        path = f"dags/{LATE_DAG_ID}/dagRuns/late/taskInstances/load"
        self._wait_for(lambda: self._airflow.call("GET", path)["start_date"], "the late run")
        for dag_id in ("demo", "orders", "invoices"):
            self._trigger(dag_id, "first")
        self._wait_for_runs(300)
        self._wait_until_recorded()

    def run_own(self, runs: int) -> list[str]:
        """Return the DAGs that ran. Each round's runs share a logical date, as sensors expect."""
        for error in self._list("importErrors", "import_errors"):
            reason = error["stack_trace"].strip().rpartition("\n")[2]
            self._print_step(f"Airflow cannot import {error['filename']}: {reason}")
        dag_ids = sorted(dag["dag_id"] for dag in self._list("dags", "dags"))
        for dag_id in dag_ids:
            self._airflow.call("PATCH", f"dags/{quote(dag_id)}", {"is_paused": False})
        for number in range(1, runs + 1) if dag_ids else ():
            self._print_step(f"Run {number} of {runs}: watch it at {self._pages_url}")
            date = datetime.now(UTC).isoformat()
            for dag_id in list(dag_ids):
                try:
                    self._trigger(dag_id, f"demo_{number}", logical_date=date)
                except AirflowRefused as error:
                    self._print_step(f"Airflow does not run `{dag_id}`: {error.detail}")
                    dag_ids.remove(dag_id)
            self._wait_for_runs(float("inf"))
        if not dag_ids:
            raise PodlightError("--dags has no DAG that Airflow can run")
        self._wait_until_recorded()
        return dag_ids

    def list_troubled_runs(self) -> list[RunSummary]:
        """Return the latest run that failed or was late, of each DAG that has one."""
        found = self._ask(RunsRequest(limit=MAX_LIMIT), RunList) or RunList([])
        troubled = (one for one in found.runs if one.state == "failed" or one.late_seconds)
        return list({one.dag_id: one for one in reversed(list(troubled))}.values())

    def _trigger(self, dag_id: str, run_id: str, **body: object) -> None:
        body = {"dag_run_id": run_id, "logical_date": None, **body}
        self._airflow.call("POST", f"dags/{quote(dag_id)}/dagRuns", body)

    def _wait_for_runs(self, seconds: float) -> None:
        """Wait for every run, also those that a task has triggered."""

        def is_over() -> bool:
            active = self._airflow.call("GET", "dags/~/dagRuns?state=queued&state=running&limit=1")
            self._print_ended(_PAGE)
            return not active["dag_runs"]

        self._wait_for(is_over, "the tasks", seconds)

    def _print_ended(self, limit: int) -> None:
        found = self._ask(AttemptsRequest(limit=limit), AttemptList)
        for summary in reversed(found.attempts if found else ()):
            attempt = summary.attempt
            name = f"  {attempt.dag_id}.{name_task(attempt)}, try {attempt.try_number}"
            if summary.ended_at and attempt not in self._ended:
                self._ended.add(attempt)
                self._print_step(f"{name}: {summary.state}")
            elif summary.location and not summary.ended_at and attempt not in self._silent:
                self._silent.add(attempt)
                self._print_step(f"{name}: {describe_silence(summary.location)}")

    def _wait_until_recorded(self) -> None:
        # A task that the scheduler itself ended, such as an EmptyOperator, has no host and no log.
        instances = self._list("dags/~/dagRuns/~/taskInstances", "task_instances")
        tries = min(sum(one["try_number"] for one in instances if one["hostname"]), MAX_LIMIT)

        def has_all_attempts() -> bool:
            self._print_ended(MAX_LIMIT)
            return len(self._ended) >= tries

        def has_all_runs() -> bool:
            found = self._ask(RunsRequest(limit=MAX_LIMIT), RunList)
            states = {(one.dag_id, one.run_id): one.state for one in found.runs} if found else {}
            ran = {(one.dag_id, one.run_id) for one in self._ended}
            return all(states.get(name, "running") != "running" for name in ran)

        self._wait_at_most(has_all_attempts, "the last attempts", 60)
        self._print_step("Waiting for the exporter to close each log")
        self._wait_at_most(lambda: self._count_closed() >= len(self._ended), "closing lines", 150)
        self._wait_at_most(has_all_runs, "the end of every run", 20)

    def _wait_at_most(self, probe: Callable[[], bool], what: str, seconds: float) -> None:
        """What is recorded by then is still worth showing."""
        deadline = time.monotonic() + seconds
        self._wait_for(lambda: probe() or time.monotonic() > deadline, what)
        if time.monotonic() > deadline:
            self._print_step(f"Going on without {what}, after {seconds:.0f} s")

    def _count_closed(self) -> int:
        assert self._settings.local
        reader = open_reader(self._settings.local)
        return len({line.source for line in reader.read({"component": "exporter"}, 0, 2**62)})

    def _ask(self, request: ApiRequest, kind: type[T]) -> T | None:
        try:
            return self._exporter.fetch(request, kind)
        except PodlightError:
            return None

    def _list(self, path: str, name: str) -> Iterator[Any]:
        offset = 0
        while page := self._airflow.call("GET", f"{path}?limit={_PAGE}&offset={offset}")[name]:
            yield from page
            offset += len(page)
