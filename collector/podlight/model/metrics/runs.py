"""Defines the metrics of runs, which need no metadata database."""

from podlight.model.metrics import Metric

_DAG = ("install", "dag_id")

RUNS = Metric(
    "podlight_runs_total",
    "counter",
    "Runs that ended, by state: `success`, `failed` or `unknown`. A cleared run counts once.",
    (*_DAG, "state"),
)
RUN_SECONDS = Metric("podlight_run_seconds_total", "counter", "The durations of those runs.", _DAG)
LATE_RUNS = Metric(
    "podlight_late_runs_total", "counter", "Runs that took clearly longer than usual.", _DAG
)
LATE_SECONDS = Metric(
    "podlight_late_run_seconds_total", "counter", "How much longer than usual they took.", _DAG
)
