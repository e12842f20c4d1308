import pytest

from tests.dashboards.alerts.cases import DAG, PAY, check, each, fires, quiet, series

pytestmark = pytest.mark.servers
POOL = {**PAY, "pool": "api"}
LATE = series("dag_schedule_delay_seconds", "2x30 600x9", DAG)


def pool(used, waiting):
    return (
        series("pool_slots", 8, POOL)
        | series("pool_used_slots", used, POOL)
        | series("pool_waiting_slots", waiting, POOL)
    )


def waiting(seconds, state):
    return series("scheduler_oldest_waiting_seconds", seconds, PAY, state=state)


CASES = [
    fires(
        "SchedulerSilent",
        "ten minutes",
        series("scheduler_heartbeat_age_seconds", "5x30 60+60x9", PAY),
        "No scheduler of pay has sent a heartbeat for 10m 0s.",
        PAY,
    ),
    quiet(
        "SchedulerSilent",
        "as it restarts",
        series("scheduler_heartbeat_age_seconds", "5x37 60+60x2", PAY),
    ),
    fires(
        "TasksStuckInQueued",
        "before Airflow gives up",
        waiting("0x31 60+60x8", "queued"),
        "A task of pay has been queued for 9m 0s.",
        PAY,
    ),
    quiet(
        "TasksStuckInQueued", "a deferred task", waiting(30, "queued") | waiting(9000, "deferred")
    ),
    fires(
        "DagStartedLate", "just now", LATE, "The latest run of etl in pay started 10m 0s late.", DAG
    ),
    quiet("DagStartedLate", "this morning", series("dag_schedule_delay_seconds", 600, DAG)),
    quiet(
        "DagStartedLate",
        "as it catches up",
        LATE | series("dag_backlog_runs", 9, DAG, kind="catchup"),
    ),
    fires(
        "DagOverdue",
        "forty minutes",
        series("dag_overdue_seconds", "0+60x40", DAG),
        "A run of etl in pay was due 40m 0s ago and has not started.",
        DAG,
    ),
    quiet("DagOverdue", "a minute", series("dag_overdue_seconds", 60, DAG)),
    fires(
        "DagImportErrors",
        "for long",
        series("scheduler_import_errors", 2, PAY),
        "DAG files of pay fail to import: 2.",
        PAY,
    ),
    quiet(
        "DagImportErrors", "during a deployment", series("scheduler_import_errors", "0x37 2x2", PAY)
    ),
    fires(
        "PoolStarved",
        "though a slot is free at times",
        pool("8 8 7 " * 14, 30),
        "The pool api of pay has been full for 30 minutes. Slots wanted: 30.",
        POOL,
    ),
    quiet("PoolStarved", "full with nothing waiting", pool(8, 0)),
    quiet("PoolStarved", "tasks wait for another limit", pool(2, 30)),
]


@each(CASES)
def test_alert(case, tmp_path):
    check(case, tmp_path)
