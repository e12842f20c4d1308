from collections import Counter
from pathlib import Path

import msgspec
import pytest
import sqlalchemy as sa

from podlight.config.load import load_settings
from podlight.config.tracker import Prices
from podlight.model.errors import PodlightError
from podlight.model.facts.pod import NodeLabels
from podlight.tracker.cost.charges import Charge, CostDimensions, Totals, name_capacity
from podlight.tracker.cost.pricing import find_rates, price_attempt
from podlight.tracker.cost.store import CostStore, count_difference
from podlight.tracker.schema import charges, costs
from tests.support.exporter import InProcessExporter
from tests.support.facts import NOON, PodFacts, make_attempt, summarize_pods
from tests.tracker.helpers import ask_report, run_jobs
from tests.tracker.seeding import DAY, GIB, HOUR, SPOT, charge, make_summary

MINUTE = 60


def sized(pod, cpu="2", memory="8Gi"):
    pod.pod["spec"]["containers"][0]["resources"] = {"requests": {"cpu": cpu, "memory": memory}}
    return pod


def test_the_worked_example_in_the_docs(tmp_path):
    first = sized(PodFacts(make_attempt(try_number=1))).created(0).placed(5 * MINUTE)
    first.running(6 * MINUTE).started(6 * MINUTE, 7 * MINUTE)
    first.ended(35 * MINUTE, "up_for_retry", peak_rss_bytes=10 * GIB).exited(35 * MINUTE)
    first.used(35 * MINUTE, cpu_seconds=1800.0).shipped(35 * MINUTE)
    second = sized(PodFacts(make_attempt(try_number=2), start=NOON + HOUR)).created(0).placed(0)
    second.say(0, NodeLabels(SPOT)).running(14 * MINUTE).started(14 * MINUTE, 15 * MINUTE)
    second.ended(HOUR, peak_rss_bytes=4 * GIB).exited(HOUR)
    second.used(HOUR, cpu_seconds=3600.0).shipped(HOUR)
    prices = {"nodes": [{"labels": SPOT, "factor": 0.5}]}

    with InProcessExporter(tmp_path, tracker={"prices": prices}) as in_process:
        in_process.now = NOON + 2 * HOUR + 5
        in_process.merge(first, second)
        run_jobs(in_process, 200)
        totals = ask_report(in_process).period.totals
        lines = in_process.closing_lines(costs=True)
        in_process.wait(100)
        assert in_process.metric("task_cost_total", task_id="load") == pytest.approx(0.125)
        assert in_process.metric("cost_total", part="startup") == pytest.approx(0.015)

    parts = (totals.failed, totals.startup, totals.used, totals.idle, totals.cost)
    assert parts == pytest.approx((0.065, 0.015, 0.0225, 0.0225, 0.125))
    assert (totals.attempts, totals.retries, totals.failures) == (2, 1, 1)
    line = "Estimated cost: 0.06 USD; used 38%, idle 38%, start-up 25%."
    assert {"Estimated cost: 0.07 USD.", line} <= set(lines)
    page = (Path(__file__).parents[2] / "docs" / "cost.md").read_text()
    assert all(text in page for text in (line, *(f"{part:.4f}" for part in parts)))


def test_a_pod_that_never_had_a_node_costs_nothing():
    assert sum(price_attempt(summarize_pods(PodFacts().created().deleted(600)), Prices())) == 0


def test_a_launcher_and_its_child_are_both_charged():
    summary = make_summary(NOON, child=True, startup=0, seconds=HOUR, cores=2, gib=4)
    assert sum(price_attempt(summary, Prices())) == pytest.approx(0.045 + 0.1)


def test_a_gpu_is_charged_as_requested():
    pod = sized(PodFacts(), "1", "1Gi")
    pod.pod["spec"]["containers"][0]["resources"]["requests"]["nvidia.com/gpu"] = "2"
    pod.created().placed(0).running(0).started(0, 0).ended(HOUR).exited(HOUR).used(HOUR)
    assert sum(price_attempt(summarize_pods(pod), Prices())) == pytest.approx(2.045)


def test_every_price_rule_that_matches_applies():
    rules = [
        {"labels": {"type": "g5.*"}, "gpu_hour": 3, "core_hour": 0.1},
        {"labels": {"type": "m5.*"}, "core_hour": 9},
        {"labels": SPOT, "factor": 0.5},
    ]
    prices = msgspec.convert({"nodes": rules}, Prices)
    assert find_rates(prices, {"type": "g5.xlarge", **SPOT}) == pytest.approx((0.05, 0.0025, 1.5))
    assert find_rates(prices, {}) == (0.04, 0.005, 1)


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("prices: {nodes: [{labels: {pool: big}}]}", "add pool to exporter.node_labels"),
        ("prices: {core_hour: -1}", "tracker.prices.core_hour"),
        ("timezone: Mars/Olympus", "there is no 'Mars/Olympus'"),
        ("routes: {ops: {report: true}}", "needs url or url_file"),
        ("routes: {ops: {url: x, report: true, tags: a}}", "not by tags"),
    ],
)
def test_a_wrong_setting_is_named(tmp_path, text, complaint):
    (file := tmp_path / "podlight.yaml").write_text(f"tracker:\n  {text}")
    with pytest.raises(PodlightError, match=complaint):
        load_settings(file, {})


@pytest.mark.parametrize(
    ("labels", "name"),
    [
        ({"eks.amazonaws.com/capacityType": "ON_DEMAND"}, "on-demand"),
        ({"eks.amazonaws.com/capacityType": "SPOT"}, "spot"),
        ({"cloud.google.com/gke-spot": "true"}, "spot"),
        ({"node.kubernetes.io/instance-type": "e2-medium"}, "on-demand"),
        ({}, "unknown"),
    ],
)
def test_capacity_types_have_one_name_in_every_cloud(labels, name):
    assert name_capacity(labels) == name


def test_facts_that_come_twice_are_charged_once(sqlite_exporter):
    pod = PodFacts().whole()
    pod.facts = sqlite_exporter.merge(pod)
    sqlite_exporter.wait(200)
    before = ask_report(sqlite_exporter).period.totals
    sqlite_exporter.merge(pod)
    sqlite_exporter.wait(200)
    assert before.attempts == 1
    assert ask_report(sqlite_exporter).period.totals == before


def test_a_late_fact_amends_the_daily_total(in_process):
    pod = PodFacts().whole()
    in_process.merge(pod)
    in_process.wait(2 * DAY)
    in_process.merge(pod.say(1, NodeLabels(SPOT)))
    assert [(one.name, one.attempts) for one in ask_report(in_process).capacity_types] == [
        ("spot", 1)
    ]


def test_a_change_of_prices_leaves_the_past_as_it_was(sqlite_exporter):
    pod = PodFacts().whole()
    sqlite_exporter.merge(pod)
    sqlite_exporter.wait(2 * DAY)
    before = ask_report(sqlite_exporter).period.totals.cost
    sqlite_exporter.config["tracker"] = {"prices": {"core_hour": 5}}
    sqlite_exporter.restart()
    sqlite_exporter.merge(pod.say(1, NodeLabels(SPOT)))
    assert ask_report(sqlite_exporter).period.totals.cost == before > 0


def test_daily_totals_outlive_their_attempts_by_thirteen_months(in_process):
    charge(in_process, [make_summary(NOON, startup=0, seconds=HOUR)])
    run_jobs(in_process, 396 * DAY)
    assert ask_report(in_process, month="2027-01").period.totals.cost == pytest.approx(0.1)
    assert ask_report(in_process, since="2027-01-02T15:00").period.totals.attempts == 1
    run_jobs(in_process, 4 * DAY)
    gone = ask_report(in_process, month="2027-01").period
    assert (gone.totals.cost, gone.why_partial) == (0, "Totals are kept for 13 months.")


def start_component(name):
    pod = sized(PodFacts(role="worker"), "4", "16Gi")
    pod.pod["metadata"]["labels"]["component"] = name
    return pod.created(0).placed(0).running(0)


def host(pod, task, since, until):
    """An attempt that uses one core and 2 GiB, at 0.05 an hour. The pod costs 0.24 an hour."""
    pod.attempt = make_attempt(task)
    pod.started(since, since, owner="ann")
    return pod.ended(until, cpu_seconds=float(until - since), peak_rss_bytes=2 * GIB)


def list_costs(in_process):
    report = ask_report(in_process)
    costs = {row.task_id: row.cost for row in report.tasks}
    costs |= {row.component: row.cost for row in report.components}
    assert sum(costs.values()) == pytest.approx(report.period.totals.cost)
    return costs


def test_a_workers_hour_is_divided_among_its_tasks_and_an_empty_hour_is_its_own(in_process):
    worker = start_component("worker")
    host(host(worker, "long", 0, 45 * MINUTE), "short", 0, 15 * MINUTE).exited(2 * HOUR)
    in_process.now = NOON + 2 * HOUR + 10
    in_process.merge(worker)
    for _ in range(3):
        run_jobs(in_process, 400)
    assert list_costs(in_process) == pytest.approx({"long": 0.18, "short": 0.06, "worker": 0.24})
    assert in_process.metric("cost_total") == pytest.approx(0.48)
    assert in_process.metric("task_cost_total", task_id="long") == pytest.approx(0.18)
    assert in_process.metric("component_cost_total", component="worker") == pytest.approx(0.24)


def test_a_scheduler_that_runs_tasks_keeps_what_they_did_not_use(sqlite_exporter):
    sqlite_exporter.now = NOON + HOUR - 200
    sqlite_exporter.merge(host(start_component("scheduler"), "load", 0, 30 * MINUTE))
    run_jobs(sqlite_exporter, 200)
    assert list_costs(sqlite_exporter) == pytest.approx({"load": 0.025, "scheduler": 0.215})


def test_a_long_task_takes_its_hours_over_from_the_worker_when_it_ends(sqlite_exporter):
    worker = start_component("worker")
    worker.attempt = make_attempt("long")
    sqlite_exporter.merge(worker.started(0, 0))
    sqlite_exporter.now = NOON + 2 * HOUR
    run_jobs(sqlite_exporter)
    assert list_costs(sqlite_exporter) == pytest.approx({"worker": 0.48})
    sqlite_exporter.now = NOON + 3 * HOUR
    sqlite_exporter.merge(worker.ended(3 * HOUR, cpu_seconds=3600.0).exited(3 * HOUR))
    for _ in range(2):
        run_jobs(sqlite_exporter, 400)
    assert list_costs(sqlite_exporter) == pytest.approx({"long": 0.72})
    assert sqlite_exporter.metric("cost_total") == pytest.approx(0.72)


def test_a_task_heard_of_after_its_worker_was_charged_is_not_charged_on_top(in_process):
    worker = start_component("worker")
    in_process.merge(worker.exited(HOUR))
    run_jobs(in_process, 2 * HOUR)
    in_process.merge(host(worker, "late", 0, 600))
    run_jobs(in_process, 200)
    assert list_costs(in_process) == pytest.approx({"late": 0.24})


def read_both(in_process):
    """The cost as the counters have it, and as the report does."""
    run_jobs(in_process, 400)
    run_jobs(in_process, 400)
    totals = ask_report(in_process).period.totals
    parts = ("used", "idle", "startup", "failed", "components")
    counted = [in_process.metric("cost_total", part=part) or 0 for part in parts]
    return counted, pytest.approx([getattr(totals, part) for part in parts], rel=1e-9)


def test_the_counters_follow_a_late_fact_that_raises_the_cost(in_process):
    pod = PodFacts().whole()
    in_process.merge(pod)
    before, _ = read_both(in_process)
    in_process.merge(pod.used(30, cpu_seconds=90.0))
    counted, reported = read_both(in_process)
    assert counted[0] == pytest.approx(reported.expected[0])
    assert counted[0] > 5 * before[0]


def test_what_a_late_fact_takes_off_the_cost_is_taken_off_the_counters_next_step(in_process):
    in_process.config["tracker"] = {"prices": {"nodes": [{"labels": SPOT, "factor": 0.5}]}}
    in_process.restart()
    pod = PodFacts().whole()
    in_process.merge(pod)
    before, _ = read_both(in_process)
    in_process.merge(pod.say(1, NodeLabels(SPOT)))
    in_process.restart()
    assert read_both(in_process)[0] == before
    in_process.merge(PodFacts(make_attempt(run="r2")).whole())
    counted, reported = read_both(in_process)
    assert counted == reported
    assert sum(counted) == pytest.approx(1.5 * sum(before))


def test_the_counters_follow_an_hour_that_is_divided_again(in_process):
    worker = start_component("worker")
    in_process.merge(worker)
    run_jobs(in_process, HOUR + 600)
    in_process.merge(host(worker, "late", 0, 600))
    run_jobs(in_process, 200)
    in_process.now = NOON + 3 * HOUR
    in_process.merge(worker.exited(3 * HOUR))
    counted, reported = read_both(in_process)
    assert counted == reported
    assert in_process.metric("task_cost_total", task_id="late") == pytest.approx(0.24)


def test_a_charge_of_a_new_kind_needs_no_column_and_may_come_late(in_process):
    in_process.merge(PodFacts().whole())
    in_process.wait(3 * DAY)
    pods = ask_report(in_process).period.totals.cost
    late = Charge(NOON, CostDimensions("airflow", "etl", "load"), Totals(amounts={"glue": 2.0}))
    with in_process.ledger.write() as transaction:
        CostStore(in_process.settings.tracker).replace(transaction.connection, {}, {b"job": late})
        in_process.ingest.count(transaction, count_difference([], [late]))
    in_process.wait(100)
    for since in ("7d", "2027-01-02T11:00"):
        (row,) = ask_report(in_process, since=since).tasks
        assert (row.attempts, row.cost) == (1, pytest.approx(pods + 2))
    assert in_process.metric("task_cost_total") == pytest.approx(pods + 2)
    assert in_process.metric("cost_total", part="glue") == 2


def test_only_a_task_that_seldom_runs_keeps_its_old_samples(in_process):
    times = [NOON + day * DAY for day in range(80)]
    charge(in_process, [make_summary(at, "daily") for at in times])
    charge(in_process, [make_summary(at, "monthly") for at in times[::30]])
    run_jobs(in_process, 80 * DAY)
    with in_process.ledger.read() as connection:
        kept = Counter(connection.scalars(sa.select(charges.c.task_id)))
        assert set(connection.scalars(sa.select(costs.c.key))) == set(
            connection.scalars(sa.select(charges.c.key))
        )
    assert kept == {"daily": 35, "monthly": 3}


def test_an_id_that_comes_again_after_retention_leaves_the_earlier_charge_as_it_was(in_process):
    in_process.merge(PodFacts().whole())
    in_process.wait(60 * DAY)
    in_process.run_jobs("retention")
    in_process.merge(PodFacts(start=NOON + 60 * DAY, name="again").whole())
    in_process.wait(200)
    totals = ask_report(in_process, since="70d").period.totals
    assert (totals.attempts, totals.cost) == (2, pytest.approx(in_process.metric("cost_total")))


def test_a_sensor_is_charged_for_every_pod_however_many_it_had(in_process):
    def poke(number, state):
        pod = sized(PodFacts(start=NOON + 60 * number)).created(0).placed(0).running(3)
        return pod.started(4, 6).ended(30, state).exited(30).used(30, cpu_seconds=3.0).shipped(30)

    pokes = [*(poke(n, "up_for_reschedule") for n in range(249)), poke(249, "success")]
    in_process.now = NOON + 250 * 60
    for start in range(0, 250, 50):
        in_process.merge(*pokes[start : start + 50])
    counted, reported = read_both(in_process)
    totals = ask_report(in_process).period.totals
    assert counted == reported
    assert totals.cost == pytest.approx(250 * 30 / HOUR * (2 * 0.04 + 8 * 0.005))
    assert (totals.startup / totals.cost, totals.mean_cores) == pytest.approx((6 / 30, 2))
