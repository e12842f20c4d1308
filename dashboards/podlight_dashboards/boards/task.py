"""One task over time. Bars mark its runs; lines hold its latest run's figures until the next."""

from podlight.model.metrics import attempts as metrics
from podlight_dashboards.boards.board import Board
from podlight_dashboards.boards.panels import bars, chart, figure
from podlight_dashboards.boards.queries import growth, highest, peak, total

_HELD = " A run's figure stays until the next run."

BOARD = Board(
    "Task",
    "How has this task been running?",
    [
        [
            figure(
                "Last ended",
                "When an attempt last ended.",
                "dateTimeFromNow",
                highest(metrics.TASK_LAST_ENDED) + " * 1000",
            ),
            figure(
                "Last duration",
                "The longest attempt of the latest run.",
                "s",
                highest(metrics.TASK_LAST_DURATION),
            ),
            figure(
                "Mean duration",
                "From start to end, over the attempts that ended in the range.",
                "s",
                f"{total(metrics.TASK_DURATION)} / ({total(metrics.TASK_ATTEMPTS)} > 0)",
            ),
            figure(
                "Attempts",
                "Attempts that ended in the range.",
                "short",
                total(metrics.TASK_ATTEMPTS),
            ),
            figure(
                "Failed",
                "Attempts that failed in the range, retried ones included.",
                "short",
                total(metrics.TASK_ATTEMPTS, 'state="failed"'),
                bad=1,
            ),
            figure(
                "Retries",
                "Attempts in the range that were not a first try.",
                "short",
                total(metrics.TASK_RETRIES),
            ),
            figure(
                "Out of memory",
                "Attempts in the range that were killed for lack of memory, or lost a "
                "child process to that.",
                "short",
                total(metrics.TASK_OOM_KILLS),
                bad=1,
            ),
            figure(
                "Memory of limit",
                "The latest run's peak, as a share of its limit.",
                "percentunit",
                f"{highest(metrics.TASK_PEAK_MEMORY)} / ({highest(metrics.TASK_MEMORY_LIMIT)} > 0)",
                bad=0.9,
            ),
        ],
        [
            bars(
                "Duration by phase",
                "The mean over the attempts that ended in each step. Waiting is "
                "scheduled, queued and unscheduled; overhead is pull and init, boot and teardown.",
                "s",
                {
                    "{{stage}}": f"{growth(metrics.TASK_STAGE, by='stage')} / on () group_left () "
                    f"({growth(metrics.TASK_ATTEMPTS)} > 0)"
                },
            ),
            bars(
                "Attempts by state",
                "Attempts that ended in each step.",
                "short",
                {"{{state}}": growth(metrics.TASK_ATTEMPTS, by="state") + " > 0"},
            ),
        ],
        [
            chart(
                "Memory",
                "The highest peak among a run's attempts." + _HELD,
                "bytes",
                {
                    "peak": peak(metrics.TASK_PEAK_MEMORY),
                    "request": peak(metrics.TASK_MEMORY_REQUEST),
                    "limit": peak(metrics.TASK_MEMORY_LIMIT),
                },
            ),
            chart(
                "CPU cores",
                "The most cores that one of a run's attempts used." + _HELD,
                "short",
                {
                    "peak": peak(metrics.TASK_PEAK_CORES),
                    "request": peak(metrics.TASK_CPU_REQUEST),
                    "limit": peak(metrics.TASK_CPU_LIMIT),
                },
            ),
        ],
        [
            chart(
                "Throttling",
                "The share of CPU periods in which the limit held an attempt back." + _HELD,
                "percentunit",
                {"peak": peak(metrics.TASK_THROTTLED)},
            ).max(1),
            chart(
                "Database connections",
                "The most that one of a run's attempts held." + _HELD,
                "short",
                {"peak": peak(metrics.TASK_PEAK_CONNECTIONS)},
            ),
            bars(
                "Retries over time",
                "Attempts that ended in each step and were not a first try.",
                "short",
                {"retries": growth(metrics.TASK_RETRIES)},
            ),
        ],
    ],
    since="7d",
    single=("install", "dag_id", "task_id"),
)
