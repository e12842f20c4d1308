"""The Overview dashboard shows whether anything is wrong now."""

from podlight.model.cause import OOM_KINDS
from podlight.model.metrics import attempts as metrics
from podlight.model.metrics import baselines, errors, runs
from podlight_dashboards.dashboards.layout import TASK_LINKS, WHOLE_INSTALLS, DashboardSpec
from podlight_dashboards.dashboards.panels import (
    TableColumn,
    bar_chart,
    label_table,
    line_chart,
    ranked_table,
    stat_panel,
)
from podlight_dashboards.dashboards.queries import (
    TASK,
    increase_between_ends,
    increase_in_range,
    increase_in_step,
    max_of,
    or_zero,
    sum_of,
    top,
)

_FAILED = 'state="failed"'
_ALERT = "alertname, severity, install, dag_id, task_id"
_FIRING = (
    'ALERTS{service="podlight", alertstate="firing", cluster="$cluster", install=~"$install|"}'
)
_DAG = "install, dag_id"
_RUNS = increase_in_range(runs.RUNS, by=_DAG)
_LIMIT = max_of(metrics.TASK_MEMORY_LIMIT, by=TASK)
_PEAK = max_of(metrics.TASK_PEAK_MEMORY, by=TASK)


def _count_deadlines(outcome: str) -> str:
    return increase_in_range(baselines.DEADLINES, f'outcome="{outcome}"', by=_DAG)


DASHBOARD = DashboardSpec(
    "Overview",
    "Is anything wrong now?",
    [
        [
            stat_panel(
                "Running",
                "Attempts that are running now.",
                "short",
                or_zero(sum_of(metrics.TASK_RUNNING)),
            ),
            stat_panel(
                "Waiting",
                "Attempts that are due and have not started." + WHOLE_INSTALLS,
                "short",
                sum_of(metrics.OPEN, 'state="waiting"'),
            ),
            stat_panel(
                "Blocked",
                "Open attempts that something holds up, such as a missing image." + WHOLE_INSTALLS,
                "short",
                or_zero(sum_of(metrics.BLOCKED)),
                red_at=1,
            ),
            stat_panel(
                "Failed",
                "Attempts that failed in the range, retried ones included." + WHOLE_INSTALLS,
                "short",
                increase_in_range(metrics.ATTEMPTS, _FAILED),
                red_at=1,
            ),
            stat_panel(
                "Out of memory",
                "Failed attempts in the range that ran out of memory." + WHOLE_INSTALLS,
                "short",
                increase_in_range(metrics.FAILURES, f'cause=~"{"|".join(OOM_KINDS)}"'),
                red_at=1,
            ),
            stat_panel(
                "Success rate",
                "Successes among the range's successes and failures." + WHOLE_INSTALLS,
                "percentunit",
                increase_in_range(metrics.ATTEMPTS, 'state="success"')
                + " / ("
                + increase_in_range(metrics.ATTEMPTS, 'state=~"success|failed"')
                + " > 0)",
            ),
        ],
        [
            label_table(
                "Firing alerts",
                "Podlight's alerts that Prometheus evaluates. "
                "Those that Grafana manages are under Alerting.",
                _ALERT,
                _FIRING,
                {"Runbooks": "/d/podlight-runbooks"},
            ),
            bar_chart(
                "Failures by cause",
                "Failed attempts in each step." + WHOLE_INSTALLS,
                "short",
                {"{{cause}}": increase_in_step(metrics.FAILURES, by="cause") + " > 0"},
            ),
        ],
        [
            line_chart(
                "Open attempts",
                "Attempts that have not ended." + WHOLE_INSTALLS,
                "short",
                {"{{state}}": sum_of(metrics.OPEN, by="state")},
                stacked=True,
            ),
            bar_chart(
                "Ended attempts",
                "Attempts that ended in each step." + WHOLE_INSTALLS,
                "short",
                {"{{state}}": increase_in_step(metrics.ATTEMPTS, by="state") + " > 0"},
            ),
            line_chart(
                "Blocked, by cause",
                "Open attempts that something holds up." + WHOLE_INSTALLS,
                "short",
                {"{{cause}}": sum_of(metrics.BLOCKED, by="cause")},
                stacked=True,
            ),
        ],
        "Tasks",
        [
            ranked_table(
                "Failing",
                "The tasks with most failed attempts in the range.",
                f"{TASK}, counted",
                TableColumn(
                    "Failures",
                    "short",
                    top(increase_between_ends(metrics.TASK_ATTEMPTS, _FAILED, by=TASK)),
                ),
                links=TASK_LINKS,
            ),
            ranked_table(
                "Running longest",
                "Each running task's oldest attempt, beside the longest of its last run.",
                TASK,
                TableColumn("Running for", "s", top(max_of(metrics.TASK_RUNNING_FOR, by=TASK))),
                TableColumn("Last run", "s", max_of(metrics.TASK_LAST_DURATION, by=TASK)),
                links=TASK_LINKS,
            ),
        ],
        [
            bar_chart(
                "Ended runs",
                "DAG runs that ended in each step.",
                "short",
                {"{{state}}": increase_in_step(runs.RUNS, by="state") + " > 0"},
            ),
            ranked_table(
                "Late runs",
                "The DAGs whose runs in the range took longer than usual by the most time. "
                "`podlight explain DAG` says why.",
                _DAG,
                TableColumn("Time lost", "s", top(increase_in_range(runs.LATE_SECONDS, by=_DAG))),
                TableColumn("Late", "short", increase_in_range(runs.LATE_RUNS, by=_DAG)),
                TableColumn("Runs", "short", _RUNS),
                TableColumn(
                    "Mean duration",
                    "s",
                    f"{increase_in_range(runs.RUN_SECONDS, by=_DAG)} / ({_RUNS} > 0)",
                ),
            ),
        ],
        [
            line_chart(
                "Errors",
                "Error groups with a failure in the last 24 hours. `podlight errors` lists them."
                + WHOLE_INSTALLS,
                "short",
                {"{{status}}": sum_of(errors.ERROR_GROUPS, by="status")},
                stacked=True,
            ),
            line_chart(
                "Tasks that share one error",
                "The most tasks that one error hit in the last hour." + WHOLE_INSTALLS,
                "short",
                {"{{install}}": max_of(errors.ERROR_TASKS, by="install")},
            ),
        ],
        [
            ranked_table(
                "Slower than usual",
                "The tasks with the most successes in the range that took at least twice as long "
                "as usual. `podlight explain DAG TASK` says what changed.",
                TASK,
                TableColumn(
                    "Slow attempts",
                    "short",
                    top(increase_in_range(baselines.TASK_SLOW_ATTEMPTS, by=TASK) + " > 0"),
                ),
                links=TASK_LINKS,
            ),
            ranked_table(
                "Deadlines",
                "The DAGs that have deadlines: those at risk now, and the outcomes in the range.",
                _DAG,
                TableColumn("At risk", "short", sum_of(baselines.DEADLINES_AT_RISK, by=_DAG)),
                TableColumn("Missed", "short", _count_deadlines("missed")),
                TableColumn("Met", "short", _count_deadlines("met")),
            ),
        ],
        [
            ranked_table(
                "Slowest",
                "The longest attempt of each task's latest run.",
                TASK,
                TableColumn("Duration", "s", top(max_of(metrics.TASK_LAST_DURATION, by=TASK))),
                links=TASK_LINKS,
            ),
            ranked_table(
                "Most memory",
                "The highest peak of each task's latest run.",
                TASK,
                TableColumn("Peak", "bytes", top(_PEAK)),
                TableColumn("Limit", "bytes", _LIMIT),
                links=TASK_LINKS,
            ),
        ],
        [
            ranked_table(
                "Most CPU",
                "The most cores that one attempt of each task's latest run used.",
                TASK,
                TableColumn("Cores", "short", top(max_of(metrics.TASK_PEAK_CORES, by=TASK))),
                TableColumn("Throttled", "percentunit", max_of(metrics.TASK_THROTTLED, by=TASK)),
                links=TASK_LINKS,
            ),
            ranked_table(
                "Closest to the memory limit",
                "The peak of each task's latest run, as a share of its limit.",
                TASK,
                TableColumn("Of the limit", "percentunit", top(f"{_PEAK} / ({_LIMIT} > 0)")),
                links=TASK_LINKS,
            ),
        ],
    ],
)
