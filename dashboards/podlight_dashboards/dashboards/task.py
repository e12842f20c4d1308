"""The Task dashboard shows one task over time, with a bar for each run."""

from podlight.model.metrics import attempts as metrics
from podlight_dashboards.dashboards.layout import DashboardSpec
from podlight_dashboards.dashboards.panels import bar_chart, line_chart, stat_panel
from podlight_dashboards.dashboards.queries import (
    increase_in_range,
    increase_in_step,
    max_in_step,
    max_of,
)
from podlight_dashboards.rules import THRESHOLDS

_HELD = " A run's figure stays until the next run."

DASHBOARD = DashboardSpec(
    "Task",
    "How has this task been running?",
    [
        [
            stat_panel(
                "Last ended",
                "When an attempt last ended.",
                "dateTimeFromNow",
                max_of(metrics.TASK_LAST_ENDED) + " * 1000",
            ),
            stat_panel(
                "Last duration",
                "The longest attempt of the latest run.",
                "s",
                max_of(metrics.TASK_LAST_DURATION),
            ),
            stat_panel(
                "Mean duration",
                "From start to end, over the attempts that ended in the range.",
                "s",
                f"{increase_in_range(metrics.TASK_DURATION)} / "
                f"({increase_in_range(metrics.TASK_ATTEMPTS)} > 0)",
            ),
            stat_panel(
                "Attempts",
                "Attempts that ended in the range.",
                "short",
                increase_in_range(metrics.TASK_ATTEMPTS),
            ),
            stat_panel(
                "Failed",
                "Attempts that failed in the range, retried ones included.",
                "short",
                increase_in_range(metrics.TASK_ATTEMPTS, 'state="failed"'),
                red_at=1,
            ),
            stat_panel(
                "Retries",
                "Attempts in the range that were not a first try.",
                "short",
                increase_in_range(metrics.TASK_RETRIES),
            ),
            stat_panel(
                "Out of memory",
                "Attempts in the range that were killed for lack of memory, or lost a "
                "child process to that.",
                "short",
                increase_in_range(metrics.TASK_OOM_KILLS),
                red_at=1,
            ),
            stat_panel(
                "Memory of limit",
                "The latest run's peak, as a share of its limit.",
                "percentunit",
                f"{max_of(metrics.TASK_PEAK_MEMORY)} / ({max_of(metrics.TASK_MEMORY_LIMIT)} > 0)",
                red_at=THRESHOLDS["memory_ratio"],
            ),
        ],
        [
            bar_chart(
                "Duration by phase",
                "The mean over the attempts that ended in each step. Waiting is "
                "scheduled, queued and unscheduled; overhead is pull and init, boot and teardown.",
                "s",
                {
                    "{{stage}}": f"{increase_in_step(metrics.TASK_STAGE, by='stage')} "
                    "/ on () group_left () "
                    f"({increase_in_step(metrics.TASK_ATTEMPTS)} > 0)"
                },
            ),
            bar_chart(
                "Attempts by state",
                "Attempts that ended in each step.",
                "short",
                {"{{state}}": increase_in_step(metrics.TASK_ATTEMPTS, by="state") + " > 0"},
            ),
        ],
        [
            line_chart(
                "Memory",
                "The highest peak among a run's attempts." + _HELD,
                "bytes",
                {
                    "peak": max_in_step(metrics.TASK_PEAK_MEMORY),
                    "request": max_in_step(metrics.TASK_MEMORY_REQUEST),
                    "limit": max_in_step(metrics.TASK_MEMORY_LIMIT),
                },
            ),
            line_chart(
                "CPU cores",
                "The most cores that one of a run's attempts used." + _HELD,
                "short",
                {
                    "peak": max_in_step(metrics.TASK_PEAK_CORES),
                    "request": max_in_step(metrics.TASK_CPU_REQUEST),
                    "limit": max_in_step(metrics.TASK_CPU_LIMIT),
                },
            ),
        ],
        [
            line_chart(
                "Throttling",
                "The share of CPU periods in which the limit held an attempt back." + _HELD,
                "percentunit",
                {"peak": max_in_step(metrics.TASK_THROTTLED)},
            ).max(1),
            line_chart(
                "Database connections",
                "The most that one of a run's attempts held." + _HELD,
                "short",
                {"peak": max_in_step(metrics.TASK_PEAK_CONNECTIONS)},
            ),
            bar_chart(
                "Retries over time",
                "Attempts that ended in each step and were not a first try.",
                "short",
                {"retries": increase_in_step(metrics.TASK_RETRIES)},
            ),
        ],
    ],
    since="7d",
    single_valued=("install", "dag_id", "task_id"),
)
