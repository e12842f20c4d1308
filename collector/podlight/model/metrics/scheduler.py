"""Defines the scheduler's metrics, for an install whose metadata database is given."""

from podlight.model.metrics import Metric

_INSTALL = ("install",)
_DAG = ("install", "dag_id")
_POOL = ("install", "pool")

WAITING_TASKS = Metric(
    "podlight_scheduler_waiting_tasks",
    "gauge",
    "Task instances by state: "
    "`scheduled`, `queued`, `deferred`, `up_for_retry` or `up_for_reschedule`.",
    (*_INSTALL, "state"),
)
OLDEST_WAITING = Metric(
    "podlight_scheduler_oldest_waiting_seconds",
    "gauge",
    "How long the oldest task instance has been in that state; 0 if there is none.",
    (*_INSTALL, "state"),
)
HEARTBEAT_AGE = Metric(
    "podlight_scheduler_heartbeat_age_seconds",
    "gauge",
    "The time since any scheduler's last heartbeat. Absent if none ever ran.",
    _INSTALL,
)
IMPORT_ERRORS = Metric(
    "podlight_scheduler_import_errors", "gauge", "DAG files that fail to import.", _INSTALL
)
DAGS = Metric(
    "podlight_scheduler_dags", "gauge", "DAGs by state: `active` or `paused`.", (*_INSTALL, "state")
)
DAGS_LEFT_OUT = Metric(
    "podlight_scheduler_dags_left_out",
    "gauge",
    "DAGs beyond an install's first 2,000, which have no series of their own.",
    _INSTALL,
)
DAG_PAUSED = Metric("podlight_dag_paused", "gauge", "1 for each paused DAG.", _DAG)
DAG_OVERDUE = Metric(
    "podlight_dag_overdue_seconds",
    "gauge",
    "How long ago an active DAG's next scheduled run fell due without starting; 0 if on time.",
    _DAG,
)
DAG_SCHEDULE_DELAY = Metric(
    "podlight_dag_schedule_delay_seconds",
    "gauge",
    "From due to started, for the DAG's latest scheduled run.",
    _DAG,
)
DAG_LAST_SUCCESS = Metric(
    "podlight_dag_last_success_timestamp_seconds",
    "gauge",
    "When the DAG's latest successful run ended.",
    _DAG,
)
DAG_BACKLOG = Metric(
    "podlight_dag_backlog_runs",
    "gauge",
    "Runs that are due and have not started, by kind: `catchup` or `backfill`. Absent at 0. "
    "Catch-up runs that Airflow has not yet created are estimated from the schedule's last step.",
    (*_DAG, "kind"),
)
OPEN_RUNS = Metric(
    "podlight_scheduler_runs",
    "gauge",
    "DAG runs by state: `queued` or `running`.",
    (*_INSTALL, "state"),
)
DAG_RUNS = Metric(
    "podlight_dag_runs_total",
    "counter",
    "Finished DAG runs, by state: `success` or `failed`.",
    (*_DAG, "state"),
)
DAG_RUN_SECONDS = Metric(
    "podlight_dag_run_seconds_total", "counter", "The durations of those runs, added up.", _DAG
)
POOL_SLOTS = Metric("podlight_pool_slots", "gauge", "A pool's size. Absent if unlimited.", _POOL)
POOL_USED = Metric("podlight_pool_used_slots", "gauge", "The slots that are taken.", _POOL)
POOL_WAITING = Metric(
    "podlight_pool_waiting_slots", "gauge", "The slots that scheduled tasks are asking for.", _POOL
)
