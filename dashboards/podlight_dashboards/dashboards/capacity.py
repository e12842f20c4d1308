"""The Capacity dashboard shows what the pods use, and whether new ones find room."""

from podlight.model.metrics import Metric, launched
from podlight.model.metrics import attempts as metrics
from podlight_dashboards.dashboards.layout import DashboardSpec
from podlight_dashboards.dashboards.panels import bar_chart, line_chart, point_chart, stat_panel
from podlight_dashboards.dashboards.queries import (
    increase_in_step,
    max_in_step,
    max_of,
    or_zero,
    quantile,
    sum_of,
)
from podlight_dashboards.rules import THRESHOLDS

_RUNNING, _TASKS = 'phase="Running"', 'component="task"'


def _per_pod(metric: Metric) -> dict[str, str]:
    pods = sum_of(metrics.PODS, _RUNNING, by="component")
    return {"{{component}}": f"{sum_of(metric, by='component')} / ({pods} > 0)"}


def _counts(**by_legend: Metric) -> dict[str, str]:
    return {legend: or_zero(increase_in_step(metric)) for legend, metric in by_legend.items()}


def _spread(metric: Metric) -> dict[str, str]:
    return {"median": quantile(0.5, metric), "95th percentile": quantile(0.95, metric)}


DASHBOARD = DashboardSpec(
    "Capacity",
    "What do the pods take, and do new ones find room?",
    [
        [
            stat_panel(
                "Running pods",
                "Task pods and Airflow's own.",
                "short",
                sum_of(metrics.PODS, _RUNNING),
            ),
            stat_panel("CPU cores", "The cores that they use.", "short", sum_of(metrics.PODS_CPU)),
            stat_panel(
                "Memory",
                "The memory that they use, without page cache.",
                "bytes",
                sum_of(metrics.PODS_MEMORY),
            ),
            stat_panel(
                "Database connections",
                "The connections that they hold.",
                "short",
                sum_of(metrics.PODS_CONNECTIONS),
            ),
            stat_panel(
                "Pending pods",
                "Pods that wait for a node, an image or a volume.",
                "short",
                sum_of(metrics.PODS, 'phase="Pending"'),
            ),
            stat_panel(
                "Longest pending",
                "The age of the oldest pending task pod.",
                "s",
                max_of(metrics.OLDEST_PENDING),
                red_at=THRESHOLDS["pending_seconds"],
            ),
        ],
        [
            line_chart(
                "Running pods over time",
                "Task pods and Airflow's own.",
                "short",
                {"{{component}}": sum_of(metrics.PODS, _RUNNING, by="component")},
                stacked=True,
            ),
            line_chart(
                "Total CPU cores",
                "What the pods use, and what their requests hold on nodes.",
                "short",
                {"used": sum_of(metrics.PODS_CPU), "request": sum_of(metrics.PODS_CPU_REQUESTED)},
            ),
            line_chart(
                "Total memory",
                "What the pods use without page cache, and what their requests hold on nodes.",
                "bytes",
                {
                    "used": sum_of(metrics.PODS_MEMORY),
                    "request": sum_of(metrics.PODS_MEMORY_REQUESTED),
                },
            ),
            line_chart(
                "Total database connections",
                "The connections that the pods hold.",
                "short",
                {"{{component}}": sum_of(metrics.PODS_CONNECTIONS, by="component")},
                stacked=True,
            ),
        ],
        "Each pod",
        [
            line_chart(
                "Memory per pod",
                "The mean over the running pods.",
                "bytes",
                _per_pod(metrics.PODS_MEMORY),
            ),
            line_chart(
                "Connections per pod",
                "The mean over the running pods.",
                "short",
                _per_pod(metrics.PODS_CONNECTIONS),
            ),
            point_chart(
                "Peak memory of attempts",
                "Over the attempts that ended, to the nearest power of two. "
                "It includes pods too brief for a scrape.",
                "bytes",
                _spread(metrics.PEAK_MEMORY),
            ),
        ],
        "Starting pods",
        [
            point_chart(
                "Pending to running",
                "From a task pod's creation until its main container ran, "
                "estimated from a histogram.",
                "s",
                {
                    **_spread(metrics.POD_START),
                    "oldest still pending": max_in_step(metrics.OLDEST_PENDING),
                },
            ),
            bar_chart(
                "Pods created a minute",
                "Task pods, however brief.",
                "short",
                {
                    "{{install}}": increase_in_step(metrics.PODS_CREATED, by="install")
                    + " * 60000 / $__interval_ms"
                },
            ),
            line_chart(
                "Task pods by phase",
                "Pending pods that pile up beside a level number of running ones "
                "mean a full cluster.",
                "short",
                {"{{phase}}": sum_of(metrics.PODS, _TASKS, by="phase")},
                stacked=True,
            ),
        ],
        "Launched pods and warm workers",
        [
            bar_chart(
                "Pods of Spark, Ray and Jobs",
                "Counted as their attempts settle.",
                "short",
                _counts(launched=launched.LAUNCHED_PODS, failed=launched.LAUNCHED_FAILURES),
            ),
            bar_chart(
                "Cold starts and scale-downs",
                "Shared workers that started, and attempts that died as theirs was deleted.",
                "short",
                _counts(started=launched.WORKER_STARTS, killed=launched.SCALE_DOWN_KILLS),
            ),
            point_chart(
                "Workers' time",
                "For how long shared workers held nodes, and ran no task. Counted once an hour.",
                "s",
                _counts(held=launched.WORKER_SECONDS, idle=launched.WORKER_IDLE_SECONDS),
            ),
        ],
    ],
    hidden=("dag_id", "task_id"),
)
