"""Defines the metrics of cost and of notices. Amounts are estimates, in one currency."""

from podlight.model.metrics import Metric

TASK_COST = Metric(
    "podlight_task_cost_total",
    "counter",
    "The estimated cost of a task's attempts, with its share of shared workers and its Glue runs.",
    ("install", "dag_id", "task_id"),
)
COST = Metric(
    "podlight_cost_total",
    "counter",
    "The estimated cost of an install, by part: used, idle, startup and failed, which add up to "
    "its tasks' pods, components, and glue.",
    ("install", "part"),
)
COMPONENT_COST = Metric(
    "podlight_component_cost_total",
    "counter",
    "The estimated cost of Airflow's own pods that no task bears. It advances once an hour.",
    ("install", "component"),
)
COST_INFO = Metric("podlight_cost_info", "gauge", "Always 1. Names the currency.", ("currency",))
MESSAGES = Metric(
    "podlight_tracker_messages_total",
    "counter",
    "Notices and reports, by outcome: sent, or dropped because their route or recipient is gone.",
    ("outcome",),
)
