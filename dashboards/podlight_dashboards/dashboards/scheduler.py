"""The Scheduler dashboard shows whether work starts on time."""

from podlight.model.metrics import attempts
from podlight.model.metrics import scheduler as metrics
from podlight_dashboards.dashboards.layout import WHOLE_INSTALLS, DashboardSpec
from podlight_dashboards.dashboards.panels import (
    TableColumn,
    line_chart,
    link_row,
    point_chart,
    ranked_table,
    stat_panel,
)
from podlight_dashboards.dashboards.queries import (
    max_in_step,
    max_of,
    quantile,
    select,
    sum_of,
    top,
)
from podlight_dashboards.rules import THRESHOLDS

_DAG, _POOL = "install, dag_id", "install, pool"
_LINKS = {"This DAG's tasks": link_row("podlight-overview", _DAG)}
_BEFORE_A_POD = 'state=~"scheduled|queued"'
_RUN_DELAY = 'phase="run_delay"'
_SLOTS = max_of(metrics.POOL_SLOTS, by=_POOL)
_USED = max_of(metrics.POOL_USED, by=_POOL)
_WAITING = max_of(metrics.POOL_WAITING, by=_POOL)
_NO_BACKLOG = f"0 * count({select(metrics.DAGS)})"

DASHBOARD = DashboardSpec(
    "Scheduler",
    "Does work start on time? It needs the install's metadata database.",
    [
        [
            stat_panel(
                "Last heartbeat",
                "The time since any scheduler's heartbeat, in the install where it is longest.",
                "s",
                max_of(metrics.HEARTBEAT_AGE),
                red_at=THRESHOLDS["heartbeat_seconds"],
            ),
            stat_panel(
                "Schedule delay",
                "From due to started, for the DAG whose latest scheduled run was most late.",
                "s",
                max_of(metrics.DAG_SCHEDULE_DELAY),
                red_at=THRESHOLDS["schedule_delay_seconds"],
            ),
            stat_panel(
                "Most overdue",
                "How long ago the oldest run that has not started fell due.",
                "s",
                max_of(metrics.DAG_OVERDUE),
                red_at=THRESHOLDS["overdue_seconds"],
            ),
            stat_panel(
                "Longest queued",
                "How long the oldest queued task has been queued." + WHOLE_INSTALLS,
                "s",
                max_of(metrics.OLDEST_WAITING, 'state="queued"'),
                red_at=THRESHOLDS["queued_seconds"],
            ),
            stat_panel(
                "Backlog",
                "Catch-up and backfill runs that are due and have not started.",
                "short",
                f"{sum_of(metrics.DAG_BACKLOG)} or {_NO_BACKLOG}",
            ),
            stat_panel(
                "Import errors",
                "DAG files that fail to import." + WHOLE_INSTALLS,
                "short",
                sum_of(metrics.IMPORT_ERRORS),
                red_at=1,
            ),
        ],
        [
            point_chart(
                "Schedule delay over time",
                "From when a run was due until it started, over the attempts that ended."
                + WHOLE_INSTALLS,
                "s",
                {
                    "median": quantile(0.5, attempts.PHASE, _RUN_DELAY),
                    "95th percentile": quantile(0.95, attempts.PHASE, _RUN_DELAY),
                },
            ),
            point_chart(
                "Time scheduled and queued",
                "The 95th percentile over the attempts that ended." + WHOLE_INSTALLS,
                "s",
                {
                    "{{phase}}": quantile(
                        0.95, attempts.PHASE, 'phase=~"scheduled|queued"', by="phase"
                    )
                },
            ),
        ],
        [
            line_chart(
                "Waiting tasks",
                "Task instances of active DAGs, by state." + WHOLE_INSTALLS,
                "short",
                {"{{state}}": sum_of(metrics.WAITING_TASKS, by="state")},
                stacked=True,
            ),
            line_chart(
                "Longest wait",
                "How long the oldest task instance has been in each state." + WHOLE_INSTALLS,
                "s",
                {"{{state}}": max_in_step(metrics.OLDEST_WAITING, _BEFORE_A_POD, by="state")},
            ),
            line_chart(
                "Catch-up and backfill",
                "Runs that are due and have not started. "
                "Catch-up runs that Airflow has yet to create are estimated.",
                "short",
                {"{{kind}}": sum_of(metrics.DAG_BACKLOG, by="kind")},
                stacked=True,
            ),
        ],
        "DAGs",
        [
            ranked_table(
                "Latest to start",
                "From due to started, for each DAG's latest scheduled run.",
                _DAG,
                TableColumn("Delay", "s", top(max_of(metrics.DAG_SCHEDULE_DELAY, by=_DAG))),
                links=_LINKS,
            ),
            ranked_table(
                "Overdue",
                "DAGs with a run that is due and has not started.",
                _DAG,
                TableColumn("Overdue by", "s", top(max_of(metrics.DAG_OVERDUE, by=_DAG) + " > 0")),
                TableColumn("Backlog", "short", sum_of(metrics.DAG_BACKLOG, by=_DAG)),
                TableColumn(
                    "Last success",
                    "dateTimeFromNow",
                    max_of(metrics.DAG_LAST_SUCCESS, by=_DAG) + " * 1000",
                ),
                links=_LINKS,
            ),
        ],
        "Pools",
        [
            line_chart(
                "Slots taken",
                "As a share of each pool's size. Unlimited pools are left out.",
                "percentunit",
                {"{{install}} {{pool}}": f"{_USED} / ({_SLOTS} > 0)"},
            ),
            line_chart(
                "Slots wanted",
                "The slots that scheduled tasks ask for.",
                "short",
                {"{{install}} {{pool}}": _WAITING},
            ),
            ranked_table(
                "Pools now",
                "The pools that are most asked for.",
                _POOL,
                TableColumn("Wanted", "short", top(_WAITING)),
                TableColumn("Taken", "short", _USED),
                TableColumn("Size", "short", _SLOTS),
            ),
        ],
    ],
    hidden=("task_id",),
)
