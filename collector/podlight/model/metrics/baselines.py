"""Defines the metrics of slow attempts and of deadlines."""

from podlight.model.metrics import Metric

TASK_SLOW_ATTEMPTS = Metric(
    "podlight_task_slow_attempts_total",
    "counter",
    "Successes that took at least twice and 10 s more than usual, outside the usual spread.",
    ("install", "dag_id", "task_id"),
)
DEADLINES = Metric(
    "podlight_deadlines_total",
    "counter",
    "Deadlines of a DAG and its tasks, by outcome: met or missed.",
    ("install", "dag_id", "outcome"),
)
DEADLINES_AT_RISK = Metric(
    "podlight_deadlines_at_risk",
    "gauge",
    "Deadlines that are likely to be missed, for up to 500 DAGs, those with the most first.",
    ("install", "dag_id"),
)
