"""Baselines from facts to closing lines, sections and the metric."""

import pytest

from podlight.ledger.task_runs import (
    TaskName,
    TaskRun,
    load_task_runs,
    save_task_runs,
    trim_task_runs,
)
from podlight.tracker.requests import SectionsRequest
from tests.support.facts import MIB, NOON, PodFacts, make_attempt

DAY = 86400
LOAD = TaskName("airflow", "etl", "load")


def make_pod(day, seconds, state="success", image="a" * 64, started=None, **ids):
    """An attempt that runs for *seconds* on that day after NOON."""
    pod = PodFacts(make_attempt(run=f"r{day}", **ids), start=NOON + day * DAY).up()
    pod.started(**started or {}).ended(7 + seconds, state).exited(8 + seconds)
    pod.pod["status"]["containerStatuses"][0]["imageID"] = f"registry.test/etl@sha256:{image}"
    return pod.used(9 + seconds).shipped(9 + seconds).deleted(10 + seconds)


def finish(exporter, *pods):
    exporter.now = max(fact.at for pod in pods for fact in pod.facts) + 1
    exporter.merge(*pods)
    exporter.wait(10)


def ask(exporter, request):
    with exporter.ledger.read() as connection:
        return request.answer(connection, exporter.settings, exporter.now)


def list_comparisons(exporter):
    return [line for line in exporter.closing_lines() if "usual" in line or " since " in line]


def test_a_slow_attempt_is_told_once_with_what_changed(in_process):
    for day in range(5):
        finish(in_process, make_pod(day, 240))
    finish(in_process, slow := make_pod(5, 1200, image="b" * 64))
    finish(in_process, slow.used(1300, cpu_seconds=5.0))
    in_process.wait(60)
    assert list_comparisons(in_process) == [
        "Slower than usual: 20 min, against 4 min. Changed since the last usual run: image."
    ]
    assert in_process.metric("task_slow_attempts_total", task_id="load") == 1
    (section,) = (s for s in ask(in_process, SectionsRequest()).sections if s.name == "comparison")
    assert dict(section.rows) == {
        "duration": "20 min, usually 4 min (3 min 38 s to 4 min 24 s)",
        "peak memory": "200 MiB, usually 200 MiB (182 MiB to 220 MiB)",
        "CPU time": "5 s, usually 5 s (4.55 s to 5.5 s)",
        "image": "bbbbbbbbbbbb, was aaaaaaaaaaaa in run r4",
    }
    assert section.data["baseline"]["memory"]["usual"] == pytest.approx(200 * MIB)


@pytest.mark.parametrize(("earlier", "usual", "seconds"), [(4, 60, 600), (5, 60, 115), (5, 4, 13)])
def test_nothing_is_told_early_or_below_twice_or_ten_seconds(
    sqlite_exporter, earlier, usual, seconds
):
    for day in range(earlier + 1):
        finish(sqlite_exporter, make_pod(day, usual if day < earlier else seconds))
    assert list_comparisons(sqlite_exporter) == []


def test_a_lasting_change_is_compared_with_the_last_usual_run_and_then_followed(sqlite_exporter):
    for day in range(12):
        finish(sqlite_exporter, make_pod(day, *((60,) if day < 6 else (300, "success", "b" * 64))))
    told = "Slower than usual: 5 min, against 1 min. Changed since the last usual run: image."
    assert list_comparisons(sqlite_exporter) == [told] * 3


def test_a_return_to_the_old_duration_is_told_after_a_lasting_gain(sqlite_exporter):
    for day, seconds in enumerate([300] * 6 + [60] * 6 + [300]):
        finish(sqlite_exporter, make_pod(day, seconds))
    assert list_comparisons(sqlite_exporter) == [
        "Slower than usual: 5 min, against 1 min. No change was seen since the last usual run."
    ]


def test_a_failure_lists_what_changed_since_the_last_success(sqlite_exporter):
    old = {"dag_hash": "1", "params_hash": "k:1", "conf_hash": "k:1", "python_version": "3.12.1"}
    new = {"dag_hash": "2", "params_hash": "k:2", "conf_hash": "other:2", "python_version": ""}
    finish(sqlite_exporter, make_pod(0, 60, "failed"))
    finish(sqlite_exporter, make_pod(1, 60, started=old))
    finish(sqlite_exporter, make_pod(2, 60, "failed", started=new))
    finish(sqlite_exporter, make_pod(3, 60, "failed", started=old))
    assert list_comparisons(sqlite_exporter) == [
        "Changed since its last success: DAG file, params.",
        "No change was seen since its last success.",
    ]


def test_a_mapped_task_has_one_row_a_run_and_its_long_instance_is_usual(in_process):
    for day in range(6):
        lengths = [20, 20, 20, 200] + [20, 900] * (day == 5)
        for index, seconds in enumerate(lengths):
            finish(in_process, make_pod(day, seconds, map_index=index))
    assert list_comparisons(in_process) == [
        "Slower than usual: 15 min, against 1 min 5 s. "
        "Changed since the last usual run: mapped instances."
    ]
    with in_process.ledger.read() as connection:
        runs = load_task_runs(connection, LOAD, in_process.now)
    assert [(run.attempts, run.longest_seconds) for run in runs] == [(4, 200)] * 5 + [(6, 900)]


def test_a_frequent_task_is_compared_with_its_time_of_day_beyond_the_latest_runs(in_process):
    times = range(int(NOON) - 6 * DAY, int(NOON), 600)
    runs = [
        TaskRun(f"old{at}", at, at, at + 400, 1, took, took, None, None, False, None, None)
        for at in times
        for took in [300 if at % DAY == NOON % DAY else 30]
    ]
    with in_process.ledger.write() as transaction:
        save_task_runs(transaction.connection, [(LOAD, run) for run in runs])
    finish(in_process, make_pod(0, 300))
    finish(in_process, make_pod(0.125, 240))
    assert list_comparisons(in_process) == [
        "Slower than usual: 4 min, against 30 s. No change was seen since the last usual run."
    ]


def test_history_outlives_the_attempts_within_its_bounds(in_process, monkeypatch):
    monkeypatch.setattr("podlight.ledger.task_runs.KEPT_RUNS", 3)
    for day in range(5):
        finish(in_process, make_pod(day, 60))

    def list_kept(days):
        in_process.wait(days * DAY)
        in_process.run_jobs("retention")
        trim_task_runs(in_process.ledger)
        with in_process.ledger.read() as connection:
            return [run.run_id for run in load_task_runs(connection, LOAD, in_process.now, 10)]

    assert list_kept(1) == ["r0", "r1", "r2", "r3", "r4"]
    assert list_kept(60) == ["r2", "r3", "r4"]
    assert list_kept(60) == []


def test_tasks_that_settle_together_are_each_held_to_their_own_history(in_process):
    usual = {("etl", "load"): 60, ("etl", "parse"): 600, ("other", "load"): 600}
    for day in range(5):
        finish(in_process, *(make_pod(day, s, dag=d, task=t) for (d, t), s in usual.items()))
    in_process.restart()
    finish(in_process, *(make_pod(5, 300, dag=d, task=t) for d, t in [*usual, ("etl", "new")]))
    in_process.wait(60)
    assert list_comparisons(in_process) == [
        "Slower than usual: 5 min, against 1 min. No change was seen since the last usual run."
    ]
    assert in_process.metric("task_slow_attempts_total") == 1
    assert in_process.metric("task_slow_attempts_total", dag_id="etl", task_id="load") == 1


def test_a_long_failure_does_not_hide_that_its_task_has_since_become_quicker(sqlite_exporter):
    for day in range(13):
        if day != 5:
            finish(sqlite_exporter, make_pod(day, 600 if day < 5 else 20))
    finish(sqlite_exporter, make_pod(5, 8 * DAY, "failed"))
    finish(sqlite_exporter, make_pod(14, 300))
    assert list_comparisons(sqlite_exporter)[-1].startswith("Slower than usual: 5 min, against 20")


def test_a_failure_that_was_slow_is_told_both(sqlite_exporter):
    for day in range(5):
        finish(sqlite_exporter, make_pod(day, 60))
    finish(sqlite_exporter, make_pod(5, 600, "failed", image="b" * 64))
    assert list_comparisons(sqlite_exporter) == [
        "Slower than usual: 10 min, against 1 min. Changed since its last success: image."
    ]
