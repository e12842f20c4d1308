"""Defines the metrics of error groups. No label holds a group or a message."""

from podlight.model.metrics import Metric

ERROR_GROUPS = Metric(
    "podlight_error_groups",
    "gauge",
    "Error groups with a failure in the last 24 hours, by status: new, returned or ongoing.",
    ("install", "status"),
)
ERROR_TASKS = Metric(
    "podlight_error_group_max_tasks",
    "gauge",
    "The most tasks that one error hit in the last hour.",
    ("install",),
)
