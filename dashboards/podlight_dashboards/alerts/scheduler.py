"""Defines the alerts on scheduling, which need the install's metadata database."""

from podlight.model.metrics import scheduler as metrics
from podlight_dashboards.alerts import DAG, INSTALL, Alert, by, label, scoped, show_value

_POOL = (*INSTALL, "pool")
_INSTALL = label("install")
_DURATION = show_value("humanizeDuration")
_DELAY = scoped(metrics.DAG_SCHEDULE_DELAY)
_DELAY_NOW, _DELAY_BEFORE = (by("max", DAG, one) for one in (_DELAY, f"{_DELAY} offset 30m"))
_CATCHING_UP = by("max", DAG, scoped(metrics.DAG_BACKLOG, 'kind="catchup"'))
_QUEUED_FOR = by("max", INSTALL, scoped(metrics.OLDEST_WAITING, 'state="queued"'))

ALERTS = (
    Alert(
        name="PodlightSchedulerSilent",
        fires_when="The last heartbeat is older than $heartbeat_seconds",
        topic="scheduler",
        audience="platform",
        severity="critical",
        identity=INSTALL,
        condition=f"{by('min', INSTALL, scoped(metrics.HEARTBEAT_AGE))} > $heartbeat_seconds",
        thresholds={"heartbeat_seconds": 120},
        pending_period="3m",
        summary=f"No scheduler of {_INSTALL} has sent a heartbeat for {_DURATION}.",
        dashboard="podlight-scheduler",
    ),
    Alert(
        name="PodlightTasksStuckInQueued",
        fires_when="A task is queued for over $queued_seconds",
        topic="scheduler",
        audience="platform",
        identity=INSTALL,
        # At ten minutes Airflow requeues or fails the task, which would hide it from a later alert.
        condition=f"{_QUEUED_FOR} > $queued_seconds",
        thresholds={"queued_seconds": 300},
        pending_period="3m",
        summary=f"A task of {_INSTALL} has been queued for {_DURATION}.",
        dashboard="podlight-scheduler",
    ),
    Alert(
        name="PodlightDagStartedLate",
        fires_when="A scheduled run started over $schedule_delay_seconds late",
        topic="scheduler",
        audience="team",
        severity="info",
        identity=DAG,
        # The delay stays until the DAG's next run: only a new value is news.
        condition=f"({_DELAY_NOW} unless {_DELAY_NOW} == {_DELAY_BEFORE})"
        f" > $schedule_delay_seconds unless {_CATCHING_UP}",
        thresholds={"schedule_delay_seconds": 300},
        pending_period="2m",
        summary=f"The latest run of {label('dag_id')} in {_INSTALL} started {_DURATION} late.",
        dashboard="podlight-scheduler",
    ),
    Alert(
        name="PodlightDagOverdue",
        fires_when="A run is due for over $overdue_seconds and has not started",
        topic="scheduler",
        audience="team",
        identity=DAG,
        condition=f"{by('max', DAG, scoped(metrics.DAG_OVERDUE))} > $overdue_seconds",
        thresholds={"overdue_seconds": 900},
        pending_period="5m",
        summary=f"A run of {label('dag_id')} in {_INSTALL} was due {_DURATION} ago "
        "and has not started.",
        dashboard="podlight-scheduler",
    ),
    Alert(
        name="PodlightDagImportErrors",
        fires_when="Files that fail to import exceed $import_errors",
        topic="scheduler",
        audience="team",
        identity=INSTALL,
        condition=f"{by('max', INSTALL, scoped(metrics.IMPORT_ERRORS))} > $import_errors",
        thresholds={"import_errors": 0},
        pending_period="10m",
        summary=f"DAG files of {_INSTALL} fail to import: {show_value()}.",
        dashboard="podlight-scheduler",
    ),
    Alert(
        name="PodlightPoolStarved",
        fires_when="A pool is full, and the slots wanted exceed $pool_waiting_slots",
        topic="scheduler",
        audience="team",
        identity=_POOL,
        # A full pool has a free slot for a moment whenever a task ends.
        condition=f"{by('max', _POOL, scoped(metrics.POOL_WAITING))} > $pool_waiting_slots and "
        + by("max", _POOL, f"max_over_time({scoped(metrics.POOL_USED)}[5m])")
        + f" >= {by('max', _POOL, scoped(metrics.POOL_SLOTS))}",
        thresholds={"pool_waiting_slots": 0},
        pending_period="30m",
        summary=f"The pool {label('pool')} of {_INSTALL} has been full for 30 minutes. "
        f"Slots wanted: {show_value()}.",
        dashboard="podlight-scheduler",
    ),
)
