import pytest

from podlight_dashboards.rules import AlertValues, list_rules
from tests.dashboards.alerts.cases import (
    EXPORTER,
    PAY,
    TASK,
    check,
    each,
    fires,
    quiet,
    run_promtool,
    series,
)

pytestmark = pytest.mark.servers
OTHER = {**PAY, "dag_id": "__other__", "task_id": "__other__"}
SEARCH = {**TASK, "install": "search"}
OOM = "etl.load in pay ran out of memory in the last 30 minutes."


def memory(peak, ended=2300, task=TASK):
    return (
        series("task_peak_memory_bytes", peak, task)
        | series("task_memory_limit_bytes", 100, task)
        | series("task_last_ended_timestamp_seconds", ended, task)
    )


def throttled(ratio, seconds):
    return (
        series("task_throttled_ratio", ratio, TASK)
        | series("task_running", 1, TASK)
        | series("task_running_seconds", seconds, TASK)
    )


def running(seconds, successes, total):
    return (
        series("task_running_seconds", seconds, TASK)
        | series("task_attempts_total", successes, TASK, state="success")
        | series("task_attempts_total", 500, TASK, state="skipped")
        | series("task_duration_seconds_total", total, TASK)
    )


def ended(failed, succeeded):
    return series("attempts_total", f"0x30 {failed}x9", PAY, state="failed") | series(
        "attempts_total", f"0x30 {succeeded}x9", PAY, state="success"
    )


CASES = [
    fires(
        "TaskOOMKilled",
        "its first run",
        series("task_oom_kills_total", "_x37 0 0 1", TASK),
        OOM,
        TASK,
    ),
    fires(
        "TaskOOMKilled",
        "while its team is renamed",
        series("task_oom_kills_total", "0x38 1 1", TASK)
        | series("install_info", "1x20 stale", PAY, team="old"),
        OOM,
        TASK,
    ),
    fires(
        "TaskOOMKilled",
        "as its install moves to another replica",
        series("task_oom_kills_total", "3x30 stale", TASK, instance="a")
        | series("task_oom_kills_total", "_x31 4x9", TASK, instance="b"),
        OOM,
        TASK,
    ),
    quiet("TaskOOMKilled", "long ago", series("task_oom_kills_total", "0 1x39", TASK)),
    quiet(
        "TaskOOMKilled",
        "across a restart",
        series("task_oom_kills_total", "3x30 stale _ 3x7", TASK),
    ),
    fires(
        "TaskMemoryNearLimit",
        "just now",
        memory(95),
        "etl.load in pay reached 95% of its memory limit.",
        TASK,
    ),
    quiet("TaskMemoryNearLimit", "with room", memory(89)),
    quiet("TaskMemoryNearLimit", "in a run long ago", memory(95, ended=60)),
    quiet("TaskMemoryNearLimit", "among the tasks beyond the cap", memory(95, task=OTHER)),
    quiet(
        "TaskMemoryNearLimit",
        "under a raised threshold",
        memory(95),
        thresholds={"memory_ratio": 0.96},
    ),
    fires(
        "TaskMemoryNearLimit",
        "only in the install with a lower threshold",
        memory(85) | memory(85, task=SEARCH),
        "etl.load in pay reached 85% of its memory limit.",
        TASK,
        installs={"pay": {"memory_ratio": 0.8}},
    ),
    fires(
        "TaskMemoryNearLimit",
        "not in the install with a higher threshold",
        memory(95) | memory(95, task=SEARCH) | series("install_info", 1, install="search"),
        "etl.load in search reached 95% of its memory limit.",
        SEARCH,
        installs={"pay": {"memory_ratio": 0.99}},
    ),
    fires(
        "TaskThrottled",
        "for long",
        throttled(0.8, 900),
        "etl.load in pay was throttled by its CPU limit 80% of the time.",
        TASK,
    ),
    quiet("TaskThrottled", "a little", throttled(0.2, 900)),
    quiet("TaskThrottled", "as Python starts", throttled(0.9, 20)),
    fires(
        "TaskSlow",
        "four times its mean",
        running(2400, 10, 6000),
        "etl.load in pay has run for 40m 0s, far longer than usual.",
        TASK,
    ),
    quiet("TaskSlow", "twice its mean, though mostly skipped", running(1200, 10, 6000)),
    quiet("TaskSlow", "with little history", running(2400, 2, 100)),
    quiet("TaskSlow", "a brief task", running(60, 10, 20)),
    fires(
        "FailuresSpiking",
        "half fail",
        ended(10, 10),
        "50% of the attempts in pay failed in the last 15 minutes.",
        PAY,
    ),
    quiet("FailuresSpiking", "many among far more", ended(10, 200)),
    quiet("FailuresSpiking", "a lone failure", ended(1, 0)),
    fires(
        "PodsPending",
        "ten minutes",
        series("oldest_pending_pod_seconds", 600, PAY),
        "A task pod of pay has been pending for 10m 0s.",
        PAY,
    ),
    quiet(
        "PodsPending",
        "while a node boots",
        series("oldest_pending_pod_seconds", "0x36 60+60x3", PAY),
    ),
]


@each(CASES)
def test_alert(case, tmp_path):
    check(case, tmp_path)


def test_a_task_is_compared_with_its_last_week_alone(tmp_path):
    """It took 1,000 s for a week, and then 100 s for a week. Its mean over both is 550 s."""
    (rule,) = [one for one in list_rules(AlertValues()) if one["alert"] == "PodlightTaskSlow"]
    inputs = (
        EXPORTER
        | series("task_running_seconds", 700, TASK)
        | series("task_attempts_total", "0+1x14", TASK, state="success")
        | series("task_duration_seconds_total", "0+1000x7 7100+100x6", TASK)
    )
    test = {"expr": f"sum({rule['expr']})", "eval_time": "14d", "exp_samples": [{"value": 700}]}

    run_promtool(tmp_path, inputs, [rule], "1d", promql_expr_test=[test])
