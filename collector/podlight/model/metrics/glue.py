"""Defines the metrics of AWS Glue. `account` is a name under `glue` in the settings."""

from podlight.model.metrics import Metric

_ACCOUNT = ("install", "account")
_JOB = (*_ACCOUNT, "glue_job")

RUNS = Metric(
    "podlight_glue_runs_total", "counter", "Glue runs that ended, by state.", (*_ACCOUNT, "state")
)
DPU_SECONDS = Metric(
    "podlight_glue_dpu_seconds_total",
    "counter",
    "What those runs were billed for.",
    (*_ACCOUNT, "worker_type", "execution_class"),
)
COST = Metric(
    "podlight_glue_cost_total",
    "counter",
    "Their estimated cost. `started_by` is `task`, whose own cost includes it, or `other`.",
    (*_ACCOUNT, "started_by"),
)
OPEN_RUNS = Metric(
    "podlight_glue_open_runs", "gauge", "Glue runs that have not ended.", (*_JOB, "state")
)
JOB_RUNS = Metric(
    "podlight_glue_job_recent_runs",
    "gauge",
    "A job's runs that ended in the last 24 hours, by state.",
    (*_JOB, "state"),
)
JOB_COST = Metric("podlight_glue_job_recent_cost", "gauge", "Those runs' estimated cost.", _JOB)
REQUESTS = Metric(
    "podlight_glue_requests_total",
    "counter",
    "Requests to AWS, by outcome: ok, throttled or failed.",
    ("account", "outcome"),
)
POLL_AGE = Metric(
    "podlight_glue_poll_age_seconds",
    "gauge",
    "How long ago the job that has waited longest was read.",
    ("account",),
)
