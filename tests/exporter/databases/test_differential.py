"""Seeded random DAGs run on a real Airflow, and the ledger must agree with Airflow's own tables.

A real agent's facts and the scheduler's view are recorded, with when each arrived. They are then
replayed under a clock that is set by hand, so each mix of sources is checked from the one run.
Set `SEED` for other DAGs.
"""

import json
import os
import random
import re
import sys
import time
from collections import Counter, defaultdict
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import ANY

import pytest
import urllib3

from podlight.config.databases import Login
from podlight.exporter.sources.databases.scheduler.view import SchedulerView
from podlight.exporter.sources.databases.session import Session
from podlight.model.facts.reading import read_facts
from podlight.model.facts.scheduler import Scheduled
from podlight.model.facts.task import Ended, Started
from tests.exporter.databases.recorder import Recorder
from tests.support.airflow import ROOT, run_airflow
from tests.support.exporter import InProcessExporter
from tests.support.loopback import LoopbackServer
from tests.support.waiting import free_port

pytestmark = [pytest.mark.airflows, pytest.mark.timeout(600)]
SEED = os.environ.get("SEED", "1")
STOPS = {
    "cleared": "cleared",
    "failed": "marked_failed",
    "success": "marked_success",
    "deleted": "deleted",
}


class FactReceiver(LoopbackServer):
    """Stands where the exporter does, and adds what an agent sends to *facts*."""

    def __init__(self, facts):
        super().__init__()
        self.facts, self.skipped = facts, Counter()

    def handle(self, request):
        facts, skipped = read_facts(request.body, time.time())
        self.facts += facts
        self.skipped += skipped
        request.reply(204)


class Scenario:
    """Uses Airflow's REST API as a user would, while the scheduler's view polls its database."""

    def __init__(self, airflow, query, poll):
        self.airflow, self.query, self.poll = airflow, query, poll
        self.api = f"{airflow.url}/api/{'v1' if airflow.is_2 else 'v2'}"

    def wait_for(self, probe, what):
        return self.airflow.processes.wait_for(lambda: (self.poll(), probe())[1], what)

    def call(self, method, path, body=None):
        reply = urllib3.request(method, f"{self.api}/dags/{path}", json=body, timeout=120)
        assert reply.status < 300, reply.data

    def is_serving(self):
        try:
            return (
                urllib3.request("GET", f"{self.api}/version", retries=False, timeout=60).status
                == 200
            )
        except urllib3.exceptions.HTTPError:
            return False

    def trigger(self, dag_id, **conf):
        date = {} if self.airflow.is_2 else {"logical_date": None}
        self.call("POST", f"{dag_id}/dagRuns", {"dag_run_id": "run", "conf": conf, **date})

    def stop(self, task_id):
        if self.airflow.is_2 and task_id == "running_cleared":
            # Through its REST API, the task's row stays `running` and the task runs on.
            self.airflow.run("tasks", "clear", "seeded", "--task-regex", task_id, "--yes")
        elif (action := task_id.partition("_")[2]) == "cleared":
            body = {"dry_run": False, "only_failed": False, "dag_run_id": "run"}
            self.call("POST", "seeded/clearTaskInstances", {**body, "task_ids": [task_id]})
        else:
            body = {"new_state": action, **({"dry_run": False} if self.airflow.is_2 else {})}
            self.call("PATCH", f"seeded/dagRuns/run/taskInstances/{task_id}", body)

    def list_tries(self, dag_id):
        """Airflow's own account: the state and the duration of each try that started."""
        tables = ["task_instance", "task_instance_history"][: 2 if self.airflow.is_2 else 1]
        index = "map_index" if self.airflow.is_2 else "region_index"
        return {
            (dag_id, task_id, map_index, number): (state, end and (end - start).total_seconds())
            for table in tables
            for task_id, map_index, number, state, start, end in self.query(
                f"SELECT task_id, {index}, try_number, state, start_date, end_date FROM {table} "
                f"WHERE dag_id = '{dag_id}' AND try_number > 0 AND start_date IS NOT NULL"
            )
        }

    def has_state(self, dag_id, task_id, state):
        return self.list_tries(dag_id).get((dag_id, task_id, -1, 1), [None])[0] == state


def grant_as_documented(postgres, database):
    documented = re.search(r"DO \$\$.*?\$\$;", (ROOT / "docs/databases.md").read_text(), re.DOTALL)
    postgres.execute(documented[0].replace("podlight", "monitor"), database=database)


def start_agent(airflow, folder, exporter_url):
    airflow.logs_dir.mkdir(exist_ok=True)
    agent = {"logs_dir": str(airflow.logs_dir), "listen": f"127.0.0.1:{free_port()}"}
    config = {
        "state_dir": str(folder / "state"),
        "kubernetes": False,
        "local": {"path": str(folder / "logs")},
        "agent": {**agent, "exporter_url": exporter_url},
    }
    (file := folder / "podlight.yaml").write_text(json.dumps(config))
    command = [sys.executable, "-m", "podlight", "agent", "--config", str(file)]
    airflow.processes.start("agent", command, airflow.env, folder / "agent.log")


def play(scenario, facts):
    """Run the DAGs, and return Airflow's tries with those of the deleted run apart."""
    airflow = scenario.airflow

    def is_held(dag_id, task_id):
        executing = Path(airflow.env["MARKS"], task_id).exists()
        return executing and scenario.has_state(dag_id, task_id, task_id.partition("_")[0])

    def is_over():
        runs = scenario.query("SELECT 1 FROM dag_run WHERE state IN ('success', 'failed')")
        reports = [one.body for one in facts if isinstance(one.body, Started | Ended)]
        ended = {one.started_at for one in reports if isinstance(one, Ended)}
        return len(runs) == 2 and {one.started_at for one in reports} == ended

    scenario.wait_for(scenario.is_serving, "the REST API")
    scenario.trigger("remade")
    scenario.trigger("seeded")
    for task_id in ("running_deleted", "deferred_deleted"):
        scenario.wait_for(lambda one=task_id: is_held("remade", one), task_id)
    scenario.wait_for(lambda: scenario.has_state("remade", "work", "failed"), "the failure")
    scenario.poll()
    deleted = scenario.list_tries("remade")
    if airflow.is_2:
        scenario.call("DELETE", "remade/dagRuns/run")
    else:  # Its API refuses to delete a running run, except along with the whole DAG.
        scenario.query("DELETE FROM dag_run WHERE dag_id = 'remade' RETURNING id")
    # The executor takes the old process's exit for the new one's.
    scenario.wait_for(lambda: has_exited(airflow, "running_deleted"), "the deleted task's exit")
    scenario.trigger("remade", again=True)

    held = [f"{state}_{action}" for state in ("running", "deferred") for action in list(STOPS)[:3]]
    for task_id in random.Random(SEED).sample(held, len(held)):
        scenario.wait_for(lambda one=task_id: is_held("seeded", one), task_id)
        scenario.stop(task_id)
    # Airflow fails a task that is resumed before its executor has reported the pause.
    scenario.wait_for(lambda: has_exited(airflow, "resumed"), "the deferral")
    airflow.start_component("triggerer")
    scenario.wait_for(is_over, "the runs")
    scenario.poll()
    return deleted, scenario.list_tries("seeded") | scenario.list_tries("remade")


def has_exited(airflow, task_id):
    logs = "".join(log.read_text() for log in airflow.logs_dir.glob("*scheduler*/*/*.log"))
    return re.search(f"executor event with state (success|failed).*'{task_id}'", logs)


@pytest.fixture(
    scope="module",
    params=[
        pytest.param(one, id=one or "newest", marks=pytest.mark.xdist_group(f"databases{one}"))
        for one in ("2.11", None)
    ],
)
def recording(request, postgres, tmp_path_factory):
    folder, version = tmp_path_factory.mktemp("differential"), request.param
    database, ledger = postgres.create_database(), Recorder()
    driver = "psycopg2" if version else "psycopg"
    env = {
        "AIRFLOW__DATABASE__SQL_ALCHEMY_CONN": postgres.url(database).replace(
            ":", f"+{driver}:", 1
        ),
        "AIRFLOW__CORE__PARALLELISM": "7",
        "AIRFLOW__CORE__KILLED_TASK_CLEANUP_TIME": "2",
        "AIRFLOW__API__AUTH_BACKENDS": "airflow.api.auth.backend.default",
        "AIRFLOW__FAB__AUTH_ROLE_PUBLIC": "Admin",
        "AIRFLOW__SCHEDULER__JOB_HEARTBEAT_SEC": "2",
        "AIRFLOW__WORKERS__MIN_HEARTBEAT_INTERVAL": "2",
        "SEED": SEED,
        "MARKS": str(tmp_path_factory.mktemp("marks")),
    }
    dags = Path(__file__).with_name("random_dags")
    with run_airflow(folder, dags, version, env) as airflow, FactReceiver(ledger.facts) as receiver:
        if airflow.is_2:
            (airflow.home / "webserver_config.py").write_text("AUTH_ROLE_PUBLIC = 'Admin'\n")
            port = airflow.url.rpartition(":")[2]
            airflow.start("webserver", "--hostname", "127.0.0.1", "--port", port, "--workers", "1")
        airflow.start_component("scheduler")
        start_agent(airflow, folder, receiver.url)
        grant_as_documented(postgres, database)
        session = Session(Login(url=postgres.url(database, "monitor")), 60)
        view = SchedulerView("airflow", ledger, lambda *_: None)
        scenario = Scenario(
            airflow,
            lambda sql: postgres.execute(sql, database=database),
            lambda: view.poll(session),
        )
        deleted, kept = play(scenario, ledger.facts)
        session.close()
    assert not receiver.skipped
    return SimpleNamespace(facts=ledger.facts, deleted=deleted, kept=kept)


def replay(exporter, facts, shuffled):
    exporter.now = facts[0].at
    if shuffled:
        facts = random.Random(SEED).sample(facts * 2, len(facts) * 2)
    for start in range(0, len(facts), 5):
        batch = facts[start : start + 5]
        exporter.ingest.commit(batch)
        exporter.wait(0 if shuffled else max(max(one.at for one in batch) - exporter.now, 0))
    for _ in range(2):
        exporter.wait(200)
    return exporter.attempts(limit=1000)


def expect(key, state, duration, sources):
    """Podlight's state, cause if it was stopped, and duration for one of Airflow's tries."""
    _, task_id, _, try_number = key
    held, _, action = task_id.partition("_")
    if not action or try_number > 1 or (action == "deleted" and state == "success"):
        return state, None, pytest.approx(duration, abs=0.001)
    assert state == {"cleared": "failed", "deleted": held}.get(action, action)
    if sources == "plugin" and held == "deferred" and action != "deleted":
        return "deferred", None, None  # No process sees this happen.
    # Only Airflow's database has the moment of a stop, and none is left of a deleted run.
    timed = sources != "plugin" and action != "deleted"
    return "stopped", STOPS[action], pytest.approx(duration, abs=0.001) if timed else ANY


@pytest.mark.parametrize("sources", ["both", "both, shuffled", "plugin", "database"])
def test_the_attempts_are_airflows_own_and_the_counters_are_the_ledgers(
    recording, sources, tmp_path
):
    left_out = {"plugin": True, "database": False}.get(sources)
    facts = [one for one in recording.facts if isinstance(one.body, Scheduled) != left_out]
    with InProcessExporter(tmp_path) as exporter:
        attempts = sorted(
            replay(exporter, facts, "shuffled" in sources), key=lambda one: one.began_at
        )
        counted = {
            state: exporter.metric("attempts_total", state=state)
            for state in ("success", "failed", "stopped", "unknown")
        }
        counted_seconds = exporter.metric("attempt_duration_seconds_sum")

    found, expected = defaultdict(list), defaultdict(list)
    for one in attempts:
        key = one.attempt.dag_id, one.attempt.task_id, one.attempt.map_index, one.attempt.try_number
        found[key].append(
            (one.state, one.cause.kind if one.state == "stopped" else None, one.duration)
        )
    for key, (state, duration) in (*recording.deleted.items(), *recording.kept.items()):
        expected[key].append(expect(key, state, duration, sources))
    assert found == expected
    assert len(expected) == 17
    assert Counter(counted) == Counter(one.state for one in attempts if one.ended_at)
    # With both sources, a row may correct the time of a stop after it was counted.
    if not sources.startswith("both"):
        assert counted_seconds == pytest.approx(sum(one.duration or 0 for one in attempts))
