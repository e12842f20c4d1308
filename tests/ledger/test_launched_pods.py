"""A Spark job in the ledger: small, exact, and counted once, in its launcher's install."""

import random

import pytest
import sqlalchemy as sa

from podlight.ledger import schema
from podlight.model.archive import MAX_INTERVALS
from podlight.tracker.cost.pricing import price_attempt
from tests.support.exporter import InProcessExporter
from tests.support.facts import NOON, PodFacts, summarize_pods
from tests.support.spark import make_launched, run_spark
from tests.tracker.helpers import ask_report, run_jobs


@pytest.fixture
def exporter(tmp_path):
    with InProcessExporter(tmp_path) as exporter:
        exporter.now = NOON + 4000
        yield exporter


def test_500_executors_in_any_order_stay_small_and_exact(exporter):
    pods = run_spark(PodFacts(), 500, killed=3, install="jobs")
    facts = [fact for pod in pods for fact in pod.facts]
    random.Random(1).shuffle(facts)
    for start in range(0, len(facts), 1500):
        exporter.ingest.commit(facts[start : start + 1500])
    run_jobs(exporter, 200)
    exporter.wait(200)

    (summary,) = exporter.attempts()
    assert summary.install == "airflow"
    assert summary.cause.text == "3 of 500 executors ran out of memory (limit 8 GiB)"
    roles = [(one.role, one.pods, one.cpu_seconds, one.pod_seconds) for one in summary.roles]
    assert roles == [("driver", 1, 30, 688), ("executor", 500, 25_000, 50_000)]
    assert len(summary.intervals) <= MAX_INTERVALS + 2
    with exporter.ledger.read() as connection:
        assert len(connection.scalar(sa.select(schema.records.c.record))) < 12_000
    cost = sum(price_attempt(summarize_pods(*pods), exporter.settings.tracker.prices))
    assert ask_report(exporter).period.totals.cost == pytest.approx(cost)
    assert exporter.metric("task_cost_total", install="airflow") == pytest.approx(cost)


def test_a_pod_cannot_join_another_installs_attempt_by_its_own_claim(exporter):
    task = PodFacts().up().started().launches(9, "job-1", "jobs").ended().exited()
    exporter.merge(task, make_launched(task, "executor", "other").up(10))

    found = {one.install: one for one in exporter.attempts()}
    assert found["airflow"].roles == ()
    assert found["other"].unconfirmed


def test_a_pod_that_outlives_its_task_is_charged_to_it_when_it_ends(exporter):
    task = PodFacts().whole()
    driver = make_launched(task, "driver").up(10)
    exporter.merge(task, driver)
    run_jobs(exporter, 200)
    before = ask_report(exporter).period.totals.cost

    exporter.merge(driver.exited(3620).used(3621, cpu_seconds=60.0, peak_anon_bytes=1 << 20))
    run_jobs(exporter, 200)
    prices = exporter.settings.tracker.prices
    totals = ask_report(exporter).period.totals
    assert totals.cost - before == pytest.approx(prices.core_hour + 8 * prices.gib_hour)
    assert exporter.metric("task_cost_total") == pytest.approx(totals.cost)
    assert any("Its driver ended 1 h" in line for line in exporter.closing_lines())
