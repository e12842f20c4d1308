"""Defines the metrics of the pods that tasks launch, and of shared workers."""

from podlight.model.metrics import Metric

_INSTALL = ("install",)

LAUNCHED_PODS = Metric(
    "podlight_launched_pods_total",
    "counter",
    "The pods of Spark, Ray and Kubernetes Jobs that settled attempts launched, by role.",
    ("install", "role"),
)
LAUNCHED_FAILURES = Metric(
    "podlight_launched_pod_failures_total",
    "counter",
    "Those of them that had failed by then, by cause.",
    ("install", "role", "cause"),
)
WORKER_STARTS = Metric(
    "podlight_worker_starts_total",
    "counter",
    "Cold starts of shared workers. This and the next three advance once an hour.",
    _INSTALL,
)
WORKER_START_SECONDS = Metric(
    "podlight_worker_start_seconds_total",
    "counter",
    "From the creation of those pods until their main containers ran.",
    _INSTALL,
)
WORKER_SECONDS = Metric(
    "podlight_worker_seconds_total", "counter", "For how long shared workers held nodes.", _INSTALL
)
WORKER_IDLE_SECONDS = Metric(
    "podlight_worker_idle_seconds_total",
    "counter",
    "The part of that time in which a worker ran no task.",
    _INSTALL,
)
SCALE_DOWN_KILLS = Metric(
    "podlight_worker_scale_down_kills_total",
    "counter",
    "Attempts that died as their shared worker was deleted, in a scale-down or a rollout.",
    _INSTALL,
)
