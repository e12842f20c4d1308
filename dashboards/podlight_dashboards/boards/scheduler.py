"""Does work start on time?"""

from podlight.model.metrics import attempts
from podlight.model.metrics import scheduler as metrics
from podlight_dashboards.boards.board import WHOLE, Board
from podlight_dashboards.boards.panels import Column, chart, dots, figure, link_row, ranking
from podlight_dashboards.boards.queries import add, highest, peak, quantile, select, top

_DAG, _POOL = "install, dag_id", "install, pool"
_LINKS = {"This DAG's tasks": link_row("podlight-overview", _DAG)}
_BEFORE_A_POD = 'state=~"scheduled|queued"'
_RUN_DELAY = 'phase="run_delay"'
_SLOTS = highest(metrics.POOL_SLOTS, by=_POOL)
_USED = highest(metrics.POOL_USED, by=_POOL)
_WAITING = highest(metrics.POOL_WAITING, by=_POOL)
_NO_BACKLOG = f"0 * count({select(metrics.DAGS)})"

BOARD = Board(
    "Scheduler",
    "Does work start on time? It needs the install's metadata database.",
    [
        [
            figure(
                "Last heartbeat",
                "The time since any scheduler's heartbeat, in the install where it is longest.",
                "s",
                highest(metrics.HEARTBEAT_AGE),
                bad=120,
            ),
            figure(
                "Schedule delay",
                "From due to started, for the DAG whose latest scheduled run was most late.",
                "s",
                highest(metrics.DAG_SCHEDULE_DELAY),
                bad=300,
            ),
            figure(
                "Most overdue",
                "How long ago the oldest run that has not started fell due.",
                "s",
                highest(metrics.DAG_OVERDUE),
                bad=900,
            ),
            figure(
                "Longest queued",
                "How long the oldest queued task has been queued." + WHOLE,
                "s",
                highest(metrics.OLDEST_WAITING, 'state="queued"'),
                bad=300,
            ),
            figure(
                "Backlog",
                "Catch-up and backfill runs that are due and have not started.",
                "short",
                f"{add(metrics.DAG_BACKLOG)} or {_NO_BACKLOG}",
            ),
            figure(
                "Import errors",
                "DAG files that fail to import." + WHOLE,
                "short",
                add(metrics.IMPORT_ERRORS),
                bad=1,
            ),
        ],
        [
            dots(
                "Schedule delay over time",
                "From when a run was due until it started, over the attempts that ended." + WHOLE,
                "s",
                {
                    "median": quantile(0.5, attempts.PHASE, _RUN_DELAY),
                    "95th percentile": quantile(0.95, attempts.PHASE, _RUN_DELAY),
                },
            ),
            dots(
                "Time scheduled and queued",
                "The 95th percentile over the attempts that ended." + WHOLE,
                "s",
                {
                    "{{phase}}": quantile(
                        0.95, attempts.PHASE, 'phase=~"scheduled|queued"', by="phase"
                    )
                },
            ),
        ],
        [
            chart(
                "Waiting tasks",
                "Task instances of active DAGs, by state." + WHOLE,
                "short",
                {"{{state}}": add(metrics.WAITING_TASKS, by="state")},
                stacked=True,
            ),
            chart(
                "Longest wait",
                "How long the oldest task instance has been in each state." + WHOLE,
                "s",
                {"{{state}}": peak(metrics.OLDEST_WAITING, _BEFORE_A_POD, by="state")},
            ),
            chart(
                "Catch-up and backfill",
                "Runs that are due and have not started. "
                "Catch-up runs that Airflow has yet to create are estimated.",
                "short",
                {"{{kind}}": add(metrics.DAG_BACKLOG, by="kind")},
                stacked=True,
            ),
        ],
        "DAGs",
        [
            ranking(
                "Latest to start",
                "From due to started, for each DAG's latest scheduled run.",
                _DAG,
                Column("Delay", "s", top(highest(metrics.DAG_SCHEDULE_DELAY, by=_DAG))),
                links=_LINKS,
            ),
            ranking(
                "Overdue",
                "DAGs with a run that is due and has not started.",
                _DAG,
                Column("Overdue by", "s", top(highest(metrics.DAG_OVERDUE, by=_DAG) + " > 0")),
                Column("Backlog", "short", add(metrics.DAG_BACKLOG, by=_DAG)),
                Column(
                    "Last success",
                    "dateTimeFromNow",
                    highest(metrics.DAG_LAST_SUCCESS, by=_DAG) + " * 1000",
                ),
                links=_LINKS,
            ),
        ],
        "Pools",
        [
            chart(
                "Slots taken",
                "As a share of each pool's size. Unlimited pools are left out.",
                "percentunit",
                {"{{install}} {{pool}}": f"{_USED} / ({_SLOTS} > 0)"},
            ),
            chart(
                "Slots wanted",
                "The slots that scheduled tasks ask for.",
                "short",
                {"{{install}} {{pool}}": _WAITING},
            ),
            ranking(
                "Pools now",
                "The pools that are most asked for.",
                _POOL,
                Column("Wanted", "short", top(_WAITING)),
                Column("Taken", "short", _USED),
                Column("Size", "short", _SLOTS),
            ),
        ],
    ],
    unused=("task_id",),
)
