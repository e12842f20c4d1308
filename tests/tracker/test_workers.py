"""Shared workers in the report and the metrics, and sizing advice for each role of a Spark job."""

import pytest

from podlight.cli.report_views import format_report
from podlight.explain.advice import list_recommendations
from podlight.tracker.report.rendering import render_html
from tests.support.exporter import InProcessExporter
from tests.support.facts import NOON, PodFacts, make_attempt
from tests.support.spark import run_spark
from tests.tracker.helpers import ask_advice, ask_report, run_jobs

HOUR = 3600


@pytest.fixture
def exporter(tmp_path):
    with InProcessExporter(tmp_path, tracker={"min_samples": 10}) as exporter:
        yield exporter


def run_worker(start):
    """It starts in 5 s, is busy for 30 s and then 10 s, and is deleted under its third task."""
    worker = PodFacts(role="worker", start=start).up()
    for run, (since, until) in enumerate(((10, 30), (20, 40), (92, None))):
        worker.attempt = make_attempt(run=f"warm-{run}")
        worker.started(since, since, queue="short")
        if until:
            worker.ended(until).shipped(until)
    return worker.deleting(100).exited(102, 143).used(103).deleted(104)


def test_cold_starts_idle_time_and_scale_downs_agree_in_the_report_and_the_metrics(exporter):
    exporter.now = NOON + HOUR
    exporter.merge(run_worker(NOON))
    for _ in range(3):
        run_jobs(exporter, 400)

    report = ask_report(exporter)
    (workers,) = report.workers
    figures = (workers.starts, workers.start_seconds, workers.seconds, workers.idle_seconds)
    assert (*figures, workers.scale_down_kills, workers.moved_queues) == (1, 5, 100, 60, 1, [])
    names = ("starts", "start_seconds", "seconds", "idle_seconds", "scale_down_kills")
    assert [exporter.metric(f"worker_{name}_total") for name in names] == [1, 5, 100, 60, 1]
    assert exporter.metric("task_cost_total") == pytest.approx(report.period.totals.cost)
    assert ask_report(exporter, dag_ids=("etl",)).workers == []


def test_a_queue_that_has_moved_is_set_beside_its_advice(exporter):
    exporter.now = NOON + HOUR
    for run in range(10):
        pod = PodFacts(make_attempt(run=f"own-{run}"), start=NOON + 10 * run)
        exporter.merge(pod.up().started(queue="short").ended().exited().used().shipped())
    run_jobs(exporter, 200)
    (advice,) = ask_advice(exporter).warm_pools
    exporter.now += 2 * HOUR
    exporter.merge(run_worker(NOON + 2 * HOUR))
    for _ in range(2):
        run_jobs(exporter, 400)

    report = ask_report(exporter)
    (moved,) = report.workers[0].moved_queues
    assert (moved.queue, moved.advice, moved.attempts, moved.starts) == ("short", advice, 3, 1)
    assert moved.cost == pytest.approx(report.period.totals.cost - advice.recorded.cost)
    for text in (render_html(report), "\n".join(format_report(report))):
        assert "on warm workers. The advice predicted" in text


def test_each_role_is_sized_by_itself(exporter):
    exporter.now = NOON + 11 * HOUR
    for run in range(10):
        task = PodFacts(make_attempt(run=f"r{run}"), start=NOON + run * HOUR)
        exporter.merge(*run_spark(task, 4, killed=1, state="success"))
    run_jobs(exporter, 200)

    advice = ask_advice(exporter)
    sizing = {one.role: one for one in advice.sizing}
    assert (sizing["executor"].oom_kills, sizing["executor"].advised.limit_mib) == (10, 12 << 10)
    assert (sizing["driver"].oom_kills, sizing["driver"].advised.request_mib) == (0, 1248)
    assert list_recommendations(advice)[0].title.startswith("Resize the executors of etl.load")
    exporter.wait(100)
    assert exporter.metric("launched_pods_total", role="executor") == 40
    assert exporter.metric("launched_pod_failures_total", cause="oom_killed") == 10
