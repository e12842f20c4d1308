"""Defines the metrics of slow attempts and of deadlines."""

from podlight.model.metrics import Metric

TASK_SLOW_ATTEMPTS = Metric(
    "podlight_task_slow_attempts_total",
    "counter",
    "Successes that took at least twice and 10 s more than usual, outside the usual spread.",
    ("install", "dag_id", "task_id"),
)
