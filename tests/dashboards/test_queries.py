"""The ways of counting, on series with a past that a live test has no time for."""

import pytest

from podlight.model.metrics import attempts, cost
from podlight_dashboards.dashboards import queries
from tests.dashboards.alerts.cases import DAG, EXPORTER, PAY, TASK, run_promtool, series
from tests.dashboards.shipped import fill

pytestmark = pytest.mark.servers


def expect(folder, inputs, query, samples, minutes=20):
    """At minute 40, for a range and a step of *minutes*."""
    period = dict.fromkeys(("__range", "__interval"), f"{minutes}m")
    test = {
        "expr": fill("overview", query, {"cluster": "prod", **period}),
        "eval_time": "40m",
        "exp_samples": [{"labels": labels, "value": value} for labels, value in samples.items()],
    }
    run_promtool(folder, EXPORTER | inputs, [], promql_expr_test=[test])


COSTS = (
    series("task_cost_total", "100+1x40", DAG, task_id="old")
    | series("task_cost_total", "_x30 0 7x9", DAG, task_id="new")
    | series("task_cost_total", "50x25 0 3x13", DAG, task_id="reset")
    | series("task_cost_total", 9, DAG, task_id="idle")
)


def test_a_ranking_counts_the_range_alone(tmp_path):
    gains = {"old": 20, "new": 7, "reset": 3}
    samples = {f'{{task_id="{task}", counted="in the range"}}': one for task, one in gains.items()}

    expect(tmp_path, COSTS, queries.increase_between_ends(cost.TASK_COST, by="task_id"), samples)


def test_a_ranking_says_when_prometheus_lacks_the_ranges_start(tmp_path):
    samples = {'{dag_id="etl", counted="since first seen"}': 140 + 7 + 3 + 9}

    expect(
        tmp_path,
        COSTS,
        queries.increase_between_ends(cost.TASK_COST, by="dag_id"),
        samples,
        minutes=60,
    )


@pytest.mark.parametrize(
    ("values", "count"),
    [("5x30 6x9", 1), ("_x30 0 1x9", 1), ("5x25 stale _x8 8x4", 3), ("5x30 6x4 stale", 1)],
    ids=["a daily run", "a first run", "across an outage", "before an outage"],
)
@pytest.mark.parametrize("way", [queries.increase_in_step, queries.increase_in_range])
def test_a_rare_attempt_counts_exactly_once(tmp_path, way, values, count):
    inputs = series("task_attempts_total", values, TASK, state="success")

    expect(tmp_path, inputs, way(attempts.TASK_ATTEMPTS), {"{}": count})


def test_a_total_outlasts_the_loss_of_the_ledger(tmp_path):
    inputs = series("attempts_total", "5x24 7x4 0 1x9", PAY, state="success")

    expect(tmp_path, inputs, f"round({queries.increase_in_range(attempts.ATTEMPTS)})", {"{}": 3})


@pytest.mark.parametrize(
    ("way", "labels"),
    [
        (queries.increase_in_step, '{install="pay"}'),
        (queries.increase_in_range, '{install="pay"}'),
        (queries.increase_between_ends, '{install="pay", counted="in the range"}'),
    ],
)
@pytest.mark.parametrize("back", ["a", "c"], ids=["and back", "and on"])
def test_a_counter_that_moves_between_replicas_counts_once(tmp_path, way, labels, back):
    on_a = "100+1x24 stale" + (" _x9 135+1x5" if back == "a" else "")
    inputs = series("task_cost_total", on_a, TASK, instance="a")
    inputs |= series("task_cost_total", "_x25 125+1x9 stale", TASK, instance="b")
    if back == "c":
        inputs |= series("task_cost_total", "_x35 135+1x5", TASK, instance="c")

    query = way(cost.TASK_COST, by="install")
    # Whether a range includes the sample at its start depends on Prometheus' version.
    expect(tmp_path, inputs, f"ceil(({query}) / 2) * 2", {labels: 20})
