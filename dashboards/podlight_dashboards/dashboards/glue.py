"""The Glue dashboard shows the runs of AWS Glue jobs, whether or not a task started them."""

from podlight.model.glue import FAILED_STATES
from podlight.model.metrics import glue as metrics
from podlight_dashboards.dashboards.layout import DashboardSpec
from podlight_dashboards.dashboards.panels import (
    TableColumn,
    bar_chart,
    line_chart,
    ranked_table,
    stat_panel,
)
from podlight_dashboards.dashboards.queries import (
    increase_in_range,
    increase_in_step,
    max_of,
    or_zero,
    rate,
    sum_of,
    top,
)

_JOB = "install, account, glue_job"
_FAILED = f'state=~"{"|".join(FAILED_STATES)}"'
_DPU_SECONDS = increase_in_step(metrics.DPU_SECONDS, by="worker_type")
_ESTIMATE = " An estimate, at the configured prices and in their currency."

DASHBOARD = DashboardSpec(
    "Glue",
    "Which AWS Glue jobs run, fail and cost the most?",
    [
        [
            stat_panel(
                "Open runs",
                "Runs that have not ended.",
                "short",
                or_zero(sum_of(metrics.OPEN_RUNS)),
            ),
            stat_panel(
                "Failed runs",
                "Runs that failed or timed out over the range.",
                "short",
                or_zero(increase_in_range(metrics.RUNS, _FAILED)),
                red_at=1,
            ),
            stat_panel(
                "Estimated cost",
                "Of the runs that ended over the range." + _ESTIMATE,
                "short",
                increase_in_range(metrics.COST),
            ).decimals(2),
            stat_panel(
                "Age of the data",
                "How long ago the job that has waited longest was read from AWS.",
                "s",
                max_of(metrics.POLL_AGE),
            ),
        ],
        [
            bar_chart(
                "Runs",
                "By the state in which they ended.",
                "short",
                {"{{state}}": increase_in_step(metrics.RUNS, by="state")},
            ),
            bar_chart(
                "Cost over time",
                "By whether a task started the run." + _ESTIMATE,
                "short",
                {"{{started_by}}": increase_in_step(metrics.COST, by="started_by")},
            ),
        ],
        [
            ranked_table(
                "Costliest jobs, last 24 hours",
                "`podlight report` has any period." + _ESTIMATE,
                _JOB,
                TableColumn("Cost", "short", top(sum_of(metrics.JOB_COST, by=_JOB))),
                TableColumn("Runs", "short", sum_of(metrics.JOB_RUNS, by=_JOB)),
            ),
            ranked_table(
                "Failing jobs, last 24 hours",
                "`podlight jobs JOB` lists their runs.",
                _JOB,
                TableColumn("Failed", "short", top(sum_of(metrics.JOB_RUNS, _FAILED, by=_JOB))),
            ),
        ],
        [
            bar_chart(
                "DPU-hours",
                "What runs were billed for, by worker type.",
                "short",
                {"{{worker_type}}": f"{_DPU_SECONDS} / 3600"},
            ),
            line_chart(
                "Requests to AWS",
                "Each second, for all installs. If many are throttled, lower the request rate.",
                "short",
                {"{{outcome}}": rate(metrics.REQUESTS, by="outcome")},
            ),
        ],
    ],
    since="24h",
    hidden=("dag_id", "task_id"),
)
