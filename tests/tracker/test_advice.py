import math
import random

import pytest
from kubernetes.client import models as k8s
from msgspec.structs import replace

from podlight.config.tracker import Prices, WarmWorkers
from podlight.explain.advice import describe_no_advice, list_recommendations
from podlight.explain.samples import split_by_task
from podlight.explain.sizing import size_task
from podlight.explain.warm_workers import replay
from podlight.tracker.advice import take_sample
from tests.support.exporter import InProcessExporter
from tests.support.facts import NOON, PodFacts, make_attempt
from tests.tracker.helpers import ask_advice
from tests.tracker.seeding import DAY, HOUR, charge, make_summary
from tests.tracker.workloads import SHAPES, try_advice


def run_hourly(count=24, end=NOON, **details):
    return [make_summary(end - (count + 1 - n) * HOUR, **details) for n in range(count)]


def size(summaries):
    (samples,) = split_by_task(b"".join(take_sample(one, Prices()) for one in summaries))
    return size_task(("airflow", "etl", "load"), samples, NOON, 20)


def paste(snippet):
    return eval(f"dict({snippet})", {"k8s": k8s})


def test_an_oversized_task_gets_a_snippet_its_sample_size_and_its_saving(sqlite_exporter):
    charge(sqlite_exporter, run_hourly(startup=0, seconds=HOUR / 2))
    (sizing,) = ask_advice(sqlite_exporter).sizing
    (container,) = paste(sizing.snippet)["executor_config"]["pod_override"].spec.containers
    assert container.name == "base"
    assert container.resources.requests == {"cpu": "600m", "memory": "1248Mi"}
    assert container.resources.limits == {"memory": "1536Mi"}
    assert sizing.samples == 24
    assert sizing.weekly_saving == pytest.approx(12 * (1.4 * 0.04 + (4 - 1248 / 1024) * 0.005))


def test_an_operators_pod_is_sized_through_the_operator():
    resources = paste(size(run_hourly(child=True)).snippet)["container_resources"]
    assert resources.requests["cpu"] == "600m"


def test_too_few_samples_are_counted():
    assert describe_no_advice(size(run_hourly(18))) == "18 of 20 samples"
    failures = run_hourly(19, NOON - DAY, cause="exception")
    assert describe_no_advice(size([*run_hourly(19), *failures])) == "19 of 20 samples"


def test_every_task_without_advice_has_its_reason(sqlite_exporter):
    shared = replace(make_summary(NOON - HOUR, "celery"), intervals=())
    fitted = run_hourly(task="fitted", cores=0.6, gib=1248 / 1024, limit=1.5)
    charge(
        sqlite_exporter,
        [shared, *fitted, *run_hourly(2), *run_hourly(24, NOON - 9 * DAY, task="old")],
    )
    assert {one.task_id: one.reason for one in ask_advice(sqlite_exporter).no_advice} == {
        "celery": "no_own_pod",
        "fitted": "well_sized",
        "load": "few_samples",
        "old": "inactive",
    }


@pytest.mark.parametrize("kills", [1, 40])
def test_one_oom_kill_is_enough_to_advise_a_higher_limit(kills):
    sizing = size(run_hourly(kills, cause="oom_killed", peak=0.2))
    assert (sizing.oom_kills, sizing.advised.limit_mib) == (kills, 6144)
    assert sizing.advised.request_mib >= 4096
    assert sizing.confidence == ("low" if kills == 1 else "high")


def test_an_oom_kill_that_no_agent_measured_is_enough_too():
    killed = make_summary(NOON - HOUR, cause="oom_killed", cores=0)
    unmeasured = replace(killed.intervals[0], cpu_seconds=None, peak_memory_bytes=None)
    sizing = size([replace(killed, intervals=(unmeasured,))])
    (container,) = paste(sizing.snippet)["executor_config"]["pod_override"].spec.containers
    assert container.resources.requests == {"memory": "4Gi"}
    assert container.resources.limits == {"memory": "6Gi"}


def test_an_oom_kill_with_no_limit_raises_the_request():
    sizing = size(run_hourly(1, cause="oom_killed", limit=0, gib=1, peak=5))
    assert (sizing.advised.request_mib, sizing.advised.limit_mib) == (6144, 0)


@pytest.mark.parametrize(
    ("days_apart", "runs", "confidence"),
    [(7, 4, "low"), (7, 10, "medium"), (7, 30, "high"), (30, 3, "low")],
)
def test_a_weekly_or_monthly_task_gets_advice_with_its_confidence(
    sqlite_exporter, days_apart, runs, confidence
):
    times = (NOON - (run + 0.9) * days_apart * DAY for run in range(runs))
    charge(sqlite_exporter, [make_summary(at, startup=0, seconds=HOUR) for at in times])
    (sizing,) = ask_advice(sqlite_exporter).sizing
    assert (sizing.confidence, sizing.advised.request_mib) == (confidence, 1248)
    assert sizing.advised.limit_mib == (1536 if confidence == "high" else 4096)
    each_run = 1.4 * 0.04 + (4 - 1248 / 1024) * 0.005
    assert sizing.weekly_saving == pytest.approx(each_run * 7 / days_apart)


def test_nothing_is_said_of_a_task_that_has_taken_the_advice():
    taken = make_summary(NOON - HOUR, cores=0.6, gib=1248 / 1024, limit=1.5)
    assert size([*run_hourly(), taken]).reason == "well_sized"


def test_memory_is_never_lowered_after_an_oom_kill(in_process):
    killed = make_summary(NOON - 20 * DAY, cause="oom_killed", peak=0.2)
    charge(in_process, [killed, *run_hourly()])
    (sizing,) = ask_advice(in_process).sizing
    assert (sizing.advised.request_mib, sizing.advised.limit_mib) == (4096, 6144)
    assert sizing.oom_kills == 1


def test_a_task_killed_at_its_limit_is_told_to_raise_it_though_no_sample_saw_the_spike():
    fitted = {"cores": 0.6, "gib": 1248 / 1024, "limit": 1.5}
    killed = make_summary(NOON - 2 * DAY, cause="oom_killed", peak=0.2, **fitted)
    assert size([killed, *run_hourly(**fitted)]).advised.limit_mib == 2304
    raised = make_summary(NOON - HOUR, **fitted | {"limit": 2.25})
    assert size([killed, *run_hourly(**fitted), raised]).reason == "well_sized"


def test_a_task_close_to_its_limit_is_told_to_raise_it_though_that_saves_nothing():
    sizing = size(run_hourly(cores=0.6, peak=3.9))
    assert sizing.advised.limit_mib > 4096
    assert sizing.weekly_saving < 0


@pytest.mark.parametrize("shape", SHAPES)
def test_one_weeks_advice_kills_under_one_percent_of_the_next_weeks_attempts(shape):
    trial = try_advice(shape, tasks=12)
    assert trial.advised >= 9
    assert trial.killed / trial.attempts < 0.01
    assert trial.saved > 0.25


def test_the_replay_matches_the_schedule_worked_out_in_the_docs():
    pool = WarmWorkers(slots=2, idle_seconds=60, task_start_seconds=1)
    result = replay([(0, 10), (5, 40), (10, 10), (50, 10), (200, 10)], 20, pool)
    assert result.workers == 3
    assert result.start_seconds == 21 + 16 + 21 + 1 + 21
    assert result.worker_seconds == 121 + 91 + 91


def replay_plainly(arrivals, worker_start, pool):
    workers, waited = [], 0
    for at, seconds in arrivals:
        fit = (
            (born, ends)
            for born, ends in workers
            if max(ends) + pool.idle_seconds > at and sum(end > at for end in ends) < pool.slots
        )
        born, ends = next(fit, (at, []))
        if not ends:
            workers.append((born, ends))
        start = max(at, born + worker_start) + pool.task_start_seconds
        waited += start - at
        ends.append(start + seconds)
    return len(workers), waited, sum(max(ends) + pool.idle_seconds - born for born, ends in workers)


def test_the_replay_agrees_with_a_plain_one():
    rng = random.Random(1)
    for _ in range(200):
        pool = WarmWorkers(slots=rng.randint(1, 4), idle_seconds=rng.choice([0, 5, 60]))
        arrivals = sorted((rng.randrange(400), rng.randrange(60)) for _ in range(40))
        assert replay(arrivals, 20, pool) == replay_plainly(arrivals, 20, pool)


def test_only_short_small_tasks_are_named_for_a_queues_pool(sqlite_exporter):
    brief = {"seconds": 5, "startup": 30, "peak": 0.25}
    charge(
        sqlite_exporter,
        [
            *(make_summary(NOON - HOUR + 10 * n, "ping", **brief) for n in range(100)),
            *run_hourly(task="mostly_short", **brief),
            make_summary(NOON - 2 * DAY, "mostly_short", seconds=31 * 60),
            *run_hourly(task="large", seconds=5, peak=3),
            *run_hourly(task="launcher", child=True, **brief),
            *run_hourly(3, task="rare", queue="other", **brief),
        ],
    )
    advice = ask_advice(sqlite_exporter)
    (pool,) = advice.warm_pools
    assert (pool.queue, pool.tasks) == ("default", [("etl", "ping")])
    assert (pool.recorded.pods, pool.recorded.start_seconds) == (100, 3000)
    assert (pool.model.pods, pool.model.start_seconds) == (1, 31 + 21 + 11 + 97)
    assert pool.recorded.cost == pytest.approx(100 * 35 / HOUR * 0.1)
    assert pool.model.cost == pytest.approx((996 + 300) / HOUR * (5 * 0.04 + 2.5 * 0.005))
    assert any("(a model)" in one.title for one in list_recommendations(advice))


def test_warm_workers_that_cost_more_and_save_no_time_are_not_advised(sqlite_exporter):
    charge(sqlite_exporter, run_hourly(seconds=5, startup=30, peak=0.25))
    assert ask_advice(sqlite_exporter).warm_pools == []


def test_a_launcher_that_only_waits_is_told_to_defer(tmp_path):
    with InProcessExporter(tmp_path) as in_process:
        charge(in_process, run_hourly(3, child=True, startup=36, seconds=HOUR))
        charge(in_process, run_hourly(3, task="quick", child=True, seconds=30))
        (deferral,) = ask_advice(in_process).deferrals
    assert (deferral.task_id, deferral.attempts, deferral.waited_seconds) == ("load", 3, 3 * HOUR)
    assert math.isclose(deferral.weekly_saving, 3 * 0.99 * 0.045, rel_tol=1e-6)


def test_one_dags_advice_is_its_part_of_the_whole_also_once_attempts_are_deleted(in_process):
    for dag, days_ago in (("etl", 40), ("etl", 20), ("etl", 1), ("other", 1)):
        pod = PodFacts(make_attempt(run=str(days_ago), dag=dag), start=NOON - days_ago * DAY)
        in_process.now = pod.start + 30
        in_process.merge(pod.out_of_memory())
        in_process.wait(600)
    in_process.run_jobs("retention")
    assert len(in_process.attempts(dag_id="etl")) == 2
    (own,) = ask_advice(in_process, dag_ids=("etl",)).sizing
    assert own.oom_kills == 3
    assert own in ask_advice(in_process).sizing
