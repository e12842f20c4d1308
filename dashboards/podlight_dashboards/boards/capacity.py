"""What do the pods take, and is there room for more?"""

from podlight.model.metrics import Metric
from podlight.model.metrics import attempts as metrics
from podlight_dashboards.boards.board import Board
from podlight_dashboards.boards.panels import bars, chart, dots, figure
from podlight_dashboards.boards.queries import add, growth, highest, peak, quantile

_RUNNING, _TASKS = 'phase="Running"', 'component="task"'


def _per_pod(metric: Metric) -> dict[str, str]:
    pods = add(metrics.PODS, _RUNNING, by="component")
    return {"{{component}}": f"{add(metric, by='component')} / ({pods} > 0)"}


def _spread(metric: Metric) -> dict[str, str]:
    return {"median": quantile(0.5, metric), "95th percentile": quantile(0.95, metric)}


BOARD = Board(
    "Capacity",
    "What do the pods take, and do new ones find room?",
    [
        [
            figure(
                "Running pods", "Task pods and Airflow's own.", "short", add(metrics.PODS, _RUNNING)
            ),
            figure("CPU cores", "The cores that they use.", "short", add(metrics.PODS_CPU)),
            figure(
                "Memory",
                "The memory that they use, without page cache.",
                "bytes",
                add(metrics.PODS_MEMORY),
            ),
            figure(
                "Database connections",
                "The connections that they hold.",
                "short",
                add(metrics.PODS_CONNECTIONS),
            ),
            figure(
                "Pending pods",
                "Pods that wait for a node, an image or a volume.",
                "short",
                add(metrics.PODS, 'phase="Pending"'),
            ),
            figure(
                "Longest pending",
                "The age of the oldest pending task pod.",
                "s",
                highest(metrics.OLDEST_PENDING),
                bad=300,
            ),
        ],
        [
            chart(
                "Running pods over time",
                "Task pods and Airflow's own.",
                "short",
                {"{{component}}": add(metrics.PODS, _RUNNING, by="component")},
                stacked=True,
            ),
            chart(
                "Total CPU cores",
                "What the pods use, and what their requests hold on nodes.",
                "short",
                {"used": add(metrics.PODS_CPU), "request": add(metrics.PODS_CPU_REQUESTED)},
            ),
            chart(
                "Total memory",
                "What the pods use without page cache, and what their requests hold on nodes.",
                "bytes",
                {"used": add(metrics.PODS_MEMORY), "request": add(metrics.PODS_MEMORY_REQUESTED)},
            ),
            chart(
                "Total database connections",
                "The connections that the pods hold.",
                "short",
                {"{{component}}": add(metrics.PODS_CONNECTIONS, by="component")},
                stacked=True,
            ),
        ],
        "Each pod",
        [
            chart(
                "Memory per pod",
                "The mean over the running pods.",
                "bytes",
                _per_pod(metrics.PODS_MEMORY),
            ),
            chart(
                "Connections per pod",
                "The mean over the running pods.",
                "short",
                _per_pod(metrics.PODS_CONNECTIONS),
            ),
            dots(
                "Peak memory of attempts",
                "Over the attempts that ended, to the nearest power of two. "
                "It includes pods too brief for a scrape.",
                "bytes",
                _spread(metrics.PEAK_MEMORY),
            ),
        ],
        "Starting pods",
        [
            dots(
                "Pending to running",
                "From a task pod's creation until its main container ran, "
                "estimated from a histogram.",
                "s",
                {
                    **_spread(metrics.POD_START),
                    "oldest still pending": peak(metrics.OLDEST_PENDING),
                },
            ),
            bars(
                "Pods created a minute",
                "Task pods, however brief.",
                "short",
                {
                    "{{install}}": growth(metrics.PODS_CREATED, by="install")
                    + " * 60000 / $__interval_ms"
                },
            ),
            chart(
                "Task pods by phase",
                "Pending pods that pile up beside a level number of running ones "
                "mean a full cluster.",
                "short",
                {"{{phase}}": add(metrics.PODS, _TASKS, by="phase")},
                stacked=True,
            ),
        ],
    ],
    unused=("dag_id", "task_id"),
)
