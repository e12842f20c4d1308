"""Is anything wrong now?"""

from podlight.model.cause import OOM_KINDS
from podlight.model.metrics import attempts as metrics
from podlight_dashboards.boards.board import TASK_LINKS, WHOLE, Board
from podlight_dashboards.boards.panels import Column, bars, chart, figure, listing, ranking
from podlight_dashboards.boards.queries import (
    TASK,
    add,
    gain,
    growth,
    highest,
    or_zero,
    top,
    total,
)

_FAILED = 'state="failed"'
_ALERT = "alertname, severity, install, dag_id, task_id"
_FIRING = (
    'ALERTS{service="podlight", alertstate="firing", cluster="$cluster", install=~"$install|"}'
)
_LIMIT = highest(metrics.TASK_MEMORY_LIMIT, by=TASK)
_PEAK = highest(metrics.TASK_PEAK_MEMORY, by=TASK)

BOARD = Board(
    "Overview",
    "Is anything wrong now?",
    [
        [
            figure(
                "Running",
                "Attempts that are running now.",
                "short",
                or_zero(add(metrics.TASK_RUNNING)),
            ),
            figure(
                "Waiting",
                "Attempts that are due and have not started." + WHOLE,
                "short",
                add(metrics.OPEN, 'state="waiting"'),
            ),
            figure(
                "Blocked",
                "Open attempts that something holds up, such as a missing image." + WHOLE,
                "short",
                or_zero(add(metrics.BLOCKED)),
                bad=1,
            ),
            figure(
                "Failed",
                "Attempts that failed in the range, retried ones included." + WHOLE,
                "short",
                total(metrics.ATTEMPTS, _FAILED),
                bad=1,
            ),
            figure(
                "Out of memory",
                "Failed attempts in the range that ran out of memory." + WHOLE,
                "short",
                total(metrics.FAILURES, f'cause=~"{"|".join(OOM_KINDS)}"'),
                bad=1,
            ),
            figure(
                "Success rate",
                "Successes among the range's successes and failures." + WHOLE,
                "percentunit",
                total(metrics.ATTEMPTS, 'state="success"')
                + " / ("
                + total(metrics.ATTEMPTS, 'state=~"success|failed"')
                + " > 0)",
            ),
        ],
        [
            listing(
                "Firing alerts",
                "Podlight's alerts that Prometheus evaluates. "
                "Those that Grafana manages are under Alerting.",
                _ALERT,
                _FIRING,
                {"Runbooks": "/d/podlight-runbooks"},
            ),
            bars(
                "Failures by cause",
                "Failed attempts in each step." + WHOLE,
                "short",
                {"{{cause}}": growth(metrics.FAILURES, by="cause") + " > 0"},
            ),
        ],
        [
            chart(
                "Open attempts",
                "Attempts that have not ended." + WHOLE,
                "short",
                {"{{state}}": add(metrics.OPEN, by="state")},
                stacked=True,
            ),
            bars(
                "Ended attempts",
                "Attempts that ended in each step." + WHOLE,
                "short",
                {"{{state}}": growth(metrics.ATTEMPTS, by="state") + " > 0"},
            ),
            chart(
                "Blocked, by cause",
                "Open attempts that something holds up." + WHOLE,
                "short",
                {"{{cause}}": add(metrics.BLOCKED, by="cause")},
                stacked=True,
            ),
        ],
        "Tasks",
        [
            ranking(
                "Failing",
                "The tasks with most failed attempts in the range.",
                f"{TASK}, counted",
                Column("Failures", "short", top(gain(metrics.TASK_ATTEMPTS, _FAILED, by=TASK))),
                links=TASK_LINKS,
            ),
            ranking(
                "Running longest",
                "Each running task's oldest attempt, beside the longest of its last run.",
                TASK,
                Column("Running for", "s", top(highest(metrics.TASK_RUNNING_FOR, by=TASK))),
                Column("Last run", "s", highest(metrics.TASK_LAST_DURATION, by=TASK)),
                links=TASK_LINKS,
            ),
        ],
        [
            ranking(
                "Slowest",
                "The longest attempt of each task's latest run.",
                TASK,
                Column("Duration", "s", top(highest(metrics.TASK_LAST_DURATION, by=TASK))),
                links=TASK_LINKS,
            ),
            ranking(
                "Most memory",
                "The highest peak of each task's latest run.",
                TASK,
                Column("Peak", "bytes", top(_PEAK)),
                Column("Limit", "bytes", _LIMIT),
                links=TASK_LINKS,
            ),
        ],
        [
            ranking(
                "Most CPU",
                "The most cores that one attempt of each task's latest run used.",
                TASK,
                Column("Cores", "short", top(highest(metrics.TASK_PEAK_CORES, by=TASK))),
                Column("Throttled", "percentunit", highest(metrics.TASK_THROTTLED, by=TASK)),
                links=TASK_LINKS,
            ),
            ranking(
                "Closest to the memory limit",
                "The peak of each task's latest run, as a share of its limit.",
                TASK,
                Column("Of the limit", "percentunit", top(f"{_PEAK} / ({_LIMIT} > 0)")),
                links=TASK_LINKS,
            ),
        ],
    ],
)
