"""What a real Airflow's tasks report of their dependencies, through to the run's explanation."""

import time
from datetime import datetime

import pytest

from podlight.demo.pod_log import name_pod_log
from podlight.model.facts import Fact
from podlight.model.facts.pod import PodRef
from podlight.model.facts.reading import read_facts
from podlight.model.facts.run import GraphPart
from podlight.model.facts.task import Ended, Started
from tests.plugin.consoles import Printed
from tests.support.exporter import InProcessExporter
from tests.support.facts import encode_facts
from tests.support.runs import explain_run, list_runs


@pytest.fixture(scope="session")
def printed(airflow):
    log = name_pod_log(airflow.logs_dir, "airflow", "planted", "scheduler")
    airflow.start("scheduler", "--skip-serve-logs", pod_log=log)
    airflow.trigger("planted")

    def is_over():
        sql = "select 1 from dag_run where dag_id like 'planted%' and state in ('success','failed')"
        if len(airflow.query(sql)) < 3:
            return False
        # Read after that, or the last tasks may have run between the two.
        console = Printed.from_pod_log(log)
        starts, ends = ({one.started_at for one in console.select(k)} for k in (Started, Ended))
        return starts == ends and console.select(Ended, task_id="broken")

    airflow.processes.wait_for(is_over, "the planted runs", seconds=800)
    airflow.stop_component("scheduler")
    return Printed.from_pod_log(log)


@pytest.fixture(scope="session")
def exporter(printed, tmp_path_factory):
    """It has the console's facts alone, and so nothing from the metadata database."""
    pod, now = PodRef("airflow", "scheduler", "uid"), time.time()
    facts = [
        Fact(install="airflow", at=started_at, pod=pod, attempt=attempt, body=body)
        for attempt, items in printed.items.items()
        for started_at in [next(one.started_at for one in items if isinstance(one, Started))]
        for body in items
        if not isinstance(body, str)
    ]
    facts, skipped = read_facts(encode_facts(facts), now)
    assert not skipped
    with InProcessExporter(tmp_path_factory.mktemp("exporter")) as exporter:
        exporter.now = now
        exporter.ingest.commit(facts)
        exporter.wait(5)
        exporter.run_jobs("runs")
        yield exporter


def test_only_the_first_tasks_that_run_report_the_graph(printed):
    reporters = {
        one.task_id for one in printed.items if printed.select(GraphPart, task_id=one.task_id)
    }
    assert reporters == {"choose", "produce", "list_nothing", "broken"}


def test_the_runs_have_airflow_s_states_and_starts(airflow, exporter):
    rows = airflow.query(
        "select dag_id, state, start_date from dag_run where dag_id like 'planted%'"
    )
    assert {(run.dag_id, run.state, run.started_at) for run in list_runs(exporter)} == {
        (dag_id, state, datetime.fromisoformat(f"{start}Z").timestamp())
        for dag_id, state, start in rows
    }


def test_the_path_has_the_planted_tasks_and_phases(exporter):
    explanation = explain_run(exporter, "planted")
    steps = {(step.task_id, step.try_number): step for step in explanation.critical_path}
    ends = {one.attempt.map_index: one.ended_at for one in exporter.attempts(task_id="each.wait")}

    assert [task_id for task_id, _ in steps] == [
        *("choose", "retried", "retried", "each.wait", "trigger", "sense", "stop_here")
    ]
    assert steps["retried", 2].phases["retry_delay"] > 2.5
    assert steps["each.wait", 1].map_index == max(ends, key=ends.get)
    assert sum(explanation.phases.values()) == pytest.approx(explanation.run.duration_seconds)
    (produce,) = explain_run(exporter, "planted_triggered").critical_path
    assert produce.phases["execution"] >= 4


def test_the_ties_to_other_dags_are_followed(exporter):
    consumer = explain_run(exporter, "planted_consumer")
    producer = consumer.started_by
    (sense,) = (
        one for one in explain_run(exporter, "planted").critical_path if one.task_id == "sense"
    )

    assert consumer.answer.endswith("`broken` failed, and blocked `blocked`.")
    assert (producer.kind, producer.dag_id, producer.task_id) == (
        "asset",
        "planted_triggered",
        "produce",
    )
    assert (producer.started_by.dag_id, producer.started_by.task_id) == ("planted", "trigger")
    assert (sense.waited_for.run_id, sense.waited_for.task_id) == (producer.run_id, "produce")
