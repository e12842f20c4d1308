from datetime import UTC, datetime

import pytest

from podlight.exporter.sources.databases.scheduler.gauges import DagHistory, measure_dags
from podlight.exporter.sources.databases.scheduler.tables import DagRun
from podlight.model.metrics.scheduler import DAG_BACKLOG, DAG_OVERDUE
from tests.exporter.databases.recorder import pick

NOW = 10_000


def make_run(state, due, cleared=False):
    return DagRun(1, "etl", "run", state, "scheduled", due, None, due, due, None, None, "", cleared)


def measure(next_due, runs=(), dues=(1000, 2000), **columns):
    time = next_due and datetime.fromtimestamp(next_due, UTC)
    dag = {"dag_id": "etl", "paused": False, "waits_for_assets": False, "max_active_runs": 1}
    dag |= {"next_dagrun": "any", "next_dagrun_create_after": time, **columns}
    samples = list(measure_dags([dag], {"etl": DagHistory(dues=dues)}, runs, NOW))
    return pick(samples, DAG_OVERDUE).get(()), pick(samples, DAG_BACKLOG).get(("catchup",))


def test_a_dag_that_is_on_time_is_not_overdue():
    assert measure(NOW + 60) == (0, None)


def test_missed_runs_are_estimated_from_the_schedules_last_step():
    assert measure(3000) == (7000, 8)


@pytest.mark.parametrize("erased", [None, 2000])
def test_a_hung_run_that_holds_up_the_next_makes_it_overdue(erased):
    assert measure(erased, [make_run("running", 2000)]) == (7000, 8)


def test_a_created_run_that_has_not_started_is_overdue_unless_it_was_cleared():
    assert measure(NOW + 60, [make_run("queued", 9000)]) == (1000, 1)
    assert measure(NOW + 60, [make_run("queued", 9000, cleared=True)]) == (0, None)


@pytest.mark.parametrize("columns", [{"paused": True}, {"waits_for_assets": True}])
def test_a_dag_that_is_not_meant_to_run_is_not_overdue(columns):
    assert measure(3000, **columns) == (None, None)


def test_a_dag_whose_schedule_has_ended_is_not_overdue():
    assert measure(None, [make_run("running", 2000)], next_dagrun=None) == (None, None)
