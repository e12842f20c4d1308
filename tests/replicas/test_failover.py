"""Real replicas on a real PostgreSQL lose no fact and count nothing twice, whatever fails.

`make bench-replicas` times the same faults.
"""

import json
from collections import Counter
from contextlib import ExitStack

import pytest

from tests.exporter.databases.airflow_tables import Metadata, ago
from tests.replicas.processes import INSTALLS, Agents, ReplicaSet
from tests.servers.databases import run_postgres
from tests.servers.kube_api import KubeApi, make_task_pod
from tests.servers.loki import Loki
from tests.support.exporter import pick_series
from tests.support.facts import make_attempt
from tests.support.waiting import wait_for

pytestmark = pytest.mark.servers
POLLED = INSTALLS[:2] + INSTALLS[-1:]


def add_and_delete_unscheduled_pods(api):
    """No agent hears of these, so only the replicas' own watches can report them."""
    for install in INSTALLS:
        pod = make_task_pod("stuck", make_attempt("unscheduled"), install, node="")
        pod["status"]["phase"] = "Pending"
        api.put(pod)
        api.delete(pod)


def upgrade(replicas, agents):
    """Replace each replica as a Deployment does. No request may fail meanwhile."""
    agents.send_more()
    failures = len(agents.failures)
    for old in replicas.ready:
        replicas.add()
        replicas.withdraw(old)
        agents.send_more()
        old.stop()
        assert all(one.attempts(limit=1) for one in replicas.ready)
        replicas.wait_until_served()
    assert agents.failures[failures:] == []


def test_replicas_survive_a_kill_a_freeze_a_restart_of_postgresql_and_an_upgrade(tmp_path):
    def add_up(name, **labels):
        return sum(sum(pick_series(one.metrics(), name, **labels)) for one in replicas.ready)

    def finish_a_run():
        runs.append(f"run-{len(runs)}")
        airflow.add_run(runs[-1], "success", end_date=ago(0))
        airflow.engine.dispose()

    with (
        run_postgres() as postgres,
        Loki() as loki,
        KubeApi() as api,
        ExitStack() as stack,
    ):
        postgres.execute("CREATE ROLE monitor LOGIN IN ROLE pg_read_all_stats")
        airflow, runs = Metadata(postgres, "3.4"), []
        airflow.add_dag()
        polled = {"metadata_database": {"url": airflow.url, "interval_seconds": 1}}
        settings = {"loki": {"url": loki.url}, "kubernetes": {"url": api.url}}
        settings["installs"] = dict.fromkeys(POLLED, polled)
        replicas = stack.enter_context(ReplicaSet(tmp_path, postgres, **settings))

        # The first replica comes while a lone exporter still runs, as when replicas are raised.
        lone = replicas.add(shared=False)
        with Agents(replicas) as agents:
            wait_for(lambda: add_up("database_up", view="scheduler") == len(POLLED), "the polls")
            finish_a_run()
            replicas.add()
            replicas.withdraw(lone)
            lone.stop()
            replicas.add()
            replicas.wait_until_served(evenly=True)

            replicas.kill(replicas.find(leader=True))
            add_and_delete_unscheduled_pods(api)
            finish_a_run()
            replicas.wait_until_served()
            replicas.add()
            replicas.wait_until_served(evenly=True)

            replicas.freeze(frozen := replicas.find(leader=False))
            finish_a_run()
            replicas.wait_until_served()
            replicas.thaw(frozen)
            replicas.wait_until_served(evenly=True)

            replicas.restart_postgres()
            replicas.wait_until_served(evenly=True)
            finish_a_run()
            upgrade(replicas, agents)

        def list_outcomes():
            """A line may be delivered twice, but then has the same time, which Loki merges."""
            events = (json.loads(line)["event"] for line in loki.lines(task_id="load"))
            return Counter(one for one in events if one.startswith(("Succeeded", "Log complete")))

        total = len(agents.sent)
        wait_for(lambda: add_up("exporter_inbox_facts") == 0, "the inbox")
        wait_for(lambda: add_up("attempts_total", state="success") >= total, "the counts")
        wait_for(lambda: list_outcomes().total() >= 2 * total, "the closing lines")
        wait_for(lambda: add_up("dag_runs_total") >= len(POLLED) * len(runs), "the runs")
        wait_for(lambda: add_up("database_up", view="scheduler") == len(POLLED), "the polls")
        wait_for(lambda: add_up("exporter_events") == 0, "the consumers")
        replicas.wait_until_served(evenly=True)

        assert sorted(list_outcomes().values()) == [total, total]
        assert {add_up("dag_runs_total", install=install) for install in POLLED} == {len(runs)}
        for install, sent in Counter(install for install, _ in agents.sent).items():
            assert add_up("attempts_total", install=install, state="success") == sent
            assert add_up("pods_created_total", install=install) == sent + 1
        for replica in replicas.ready:
            found = replica.attempts(task_id="load", limit=10_000)
            assert Counter((one.install, one.attempt.map_index) for one in found) == agents.sent
            assert {(one.state, one.used.cpu_seconds) for one in found} == {("success", 5)}
            assert len(replica.attempts(task_id="unscheduled")) == len(INSTALLS)
        with postgres.connect(replicas.url.rpartition("/")[2]) as connection:
            (charged,) = connection.execute("SELECT sum(amount) FROM costs").fetchone()
        assert add_up("task_cost_total") == pytest.approx(charged)
    for replica in replicas.started:
        assert "Traceback" not in replica.output(), replica.output()
