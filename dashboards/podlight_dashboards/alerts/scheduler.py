"""Alerts on the scheduler's view. They need the install's metadata database."""

from podlight.model.metrics import scheduler as metrics
from podlight_dashboards.alerts import DAG, INSTALL, Alert, by, label, scoped, show_value

_POOL = (*INSTALL, "pool")
_INSTALL = label("install")
_DURATION = show_value("humanizeDuration")
_DELAY = scoped(metrics.DAG_SCHEDULE_DELAY)
_CATCHING_UP = by("max", DAG, scoped(metrics.DAG_BACKLOG, 'kind="catchup"'))
_QUEUED_FOR = by("max", INSTALL, scoped(metrics.OLDEST_WAITING, 'state="queued"'))

ALERTS = (
    Alert(
        name="PodlightSchedulerSilent",
        topic="scheduler",
        audience="platform",
        severity="critical",
        subject=INSTALL,
        condition=f"{by('min', INSTALL, scoped(metrics.HEARTBEAT_AGE))} > $heartbeat_seconds",
        thresholds={"heartbeat_seconds": 120},
        lasts="3m",
        summary=f"No scheduler of {_INSTALL} has sent a heartbeat for {_DURATION}.",
        dashboard="podlight-scheduler",
    ),
    Alert(
        name="PodlightTasksStuckInQueued",
        topic="scheduler",
        audience="platform",
        subject=INSTALL,
        # At ten minutes Airflow requeues or fails the task, which would hide it from a later alert.
        condition=f"{_QUEUED_FOR} > $queued_seconds",
        thresholds={"queued_seconds": 300},
        lasts="3m",
        summary=f"A task of {_INSTALL} has been queued for {_DURATION}.",
        dashboard="podlight-scheduler",
    ),
    Alert(
        name="PodlightDagStartedLate",
        topic="scheduler",
        audience="team",
        severity="info",
        subject=DAG,
        # The delay stays until the DAG's next run: only a new value is news.
        condition=by("max", DAG, f"{_DELAY} unless {_DELAY} == {_DELAY} offset 30m")
        + f" > $schedule_delay_seconds unless {_CATCHING_UP}",
        thresholds={"schedule_delay_seconds": 300},
        lasts="2m",
        summary=f"The latest run of {label('dag_id')} in {_INSTALL} started {_DURATION} late.",
        dashboard="podlight-scheduler",
    ),
    Alert(
        name="PodlightDagOverdue",
        topic="scheduler",
        audience="team",
        subject=DAG,
        condition=f"{by('max', DAG, scoped(metrics.DAG_OVERDUE))} > $overdue_seconds",
        thresholds={"overdue_seconds": 900},
        lasts="5m",
        summary=f"A run of {label('dag_id')} in {_INSTALL} fell due {_DURATION} ago "
        "and has not started.",
        dashboard="podlight-scheduler",
    ),
    Alert(
        name="PodlightDagImportErrors",
        topic="scheduler",
        audience="team",
        subject=INSTALL,
        condition=f"{by('max', INSTALL, scoped(metrics.IMPORT_ERRORS))} > $import_errors",
        thresholds={"import_errors": 0},
        lasts="10m",
        summary=f"DAG files of {_INSTALL} fail to import: {show_value()}.",
        dashboard="podlight-scheduler",
    ),
    Alert(
        name="PodlightPoolStarved",
        topic="scheduler",
        audience="team",
        subject=_POOL,
        # A full pool has a free slot for a moment whenever a task ends.
        condition=f"{by('max', _POOL, scoped(metrics.POOL_WAITING))} > $pool_waiting_slots and "
        + by("max", _POOL, f"max_over_time({scoped(metrics.POOL_USED)}[5m])")
        + f" >= {by('max', _POOL, scoped(metrics.POOL_SLOTS))}",
        thresholds={"pool_waiting_slots": 0},
        lasts="30m",
        summary=f"The pool {label('pool')} of {_INSTALL} has been full for 30 minutes. "
        f"Slots wanted: {show_value()}.",
        dashboard="podlight-scheduler",
    ),
)
