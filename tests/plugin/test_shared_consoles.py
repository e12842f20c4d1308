"""Real schedulers, triggerers and Celery workers, whose consoles many attempts share."""

import re
from datetime import datetime

import pytest

from podlight.model.facts.task import Ended, MemoryGrew, Started
from tests.plugin.consoles import CANARY


@pytest.fixture(scope="session")
def local(consoles):
    return consoles["scheduler"]


def test_each_component_announces_itself(consoles):
    for name, printed in consoles.items():
        assert set(printed.hellos) == {name}


def test_the_canary_is_on_no_console(consoles):
    for printed in consoles.values():
        assert CANARY.encode() not in printed.data


def test_a_password_is_masked_however_it_was_quoted(local):
    escaped = [event for event in local.events(task_id="escape") if event.startswith("escaped ")]
    assert len(escaped) == 8
    assert all(re.fullmatch(r"""escaped ("{'dsn': )?b?["']?\*\*\*["'}]*""", one) for one in escaped)
    assert local.ended(task_id="escape").error == "raised '***'"
    assert CANARY[::-1].encode() not in local.data


def test_the_dates_and_ids_are_those_of_airflows_rows(local, airflow, version):
    def parse(date):
        return datetime.fromisoformat(f"{date}Z").timestamp()

    [(run_start,)] = airflow.query("select start_date from dag_run where dag_id='shared'")
    for task, number in (("speak", 1), ("other_python", 1), ("flaky", 2), ("deferring", 1)):
        ids = "null" if airflow.is_2 else "id"
        where = "dag_id='shared' and task_id=? and try_number=?"
        sql = f"select start_date, end_date, {ids} from task_instance where {where}"
        [(start, end, ti_id)] = airflow.query(sql, task, number)
        starts = local.select(Started, task_id=task, try_number=number)
        assert {one.start_date for one in starts} - {None} == {parse(start)}, task
        assert local.ended(task_id=task, try_number=number).end_date == parse(end), task
        assert starts[-1].run_started_at == parse(run_start)
        assert starts[-1].ti_id.replace("-", "") == (ti_id or "").replace("-", "")


def test_a_task_that_grows_says_so_with_its_children_and_takes_it_back_at_its_end(local):
    *grown, last = local.select(MemoryGrew, task_id="grow")
    assert 300 << 20 < max(one.rss_bytes for one in grown) < 900 << 20
    assert (last.rss_bytes, last.started_at) == (0, local.started(task_id="grow").started_at)
    assert not local.select(MemoryGrew, task_id="flaky")


def test_no_task_that_ran_to_its_end_has_an_intervention(local):
    assert {
        (one.intervention, one.state == "server_terminated") for one in local.select(Ended)
    } == {("", False)}


def test_each_line_comes_once_and_airflows_own_copy_not_at_all(local):
    events = local.events(task_id="speak")
    for line in ("printed ***", "logged ***", "child ***", "child error ***"):
        assert events.count(line) == 1
        assert not any(line in stray for stray in local.stray)


def test_a_tasks_text_cannot_start_a_record(local):
    assert "other" not in {attempt.dag_id for attempt in local.items}
    assert any(event.endswith("forged") for event in local.events(task_id="speak"))


def test_each_try_has_its_own_lines_and_state(local):
    for number, state in ((1, "up_for_retry"), (2, "success")):
        assert f"try {number}" in local.events(task_id="flaky", try_number=number)
        assert local.ended(task_id="flaky", try_number=number).state == state


def test_long_lines_of_tasks_that_run_at_once_never_interleave(local, airflow):
    for index in range(int(airflow.env["CASES_CROWD"])):
        events = local.events(task_id="long_lines", map_index=index)
        expected = [f"long {number} {chr(65 + index) * 30_000}" for number in range(10)]
        assert [event for event in events if event.startswith("long ")] == expected


def test_a_task_in_another_interpreter_is_masked_too(local):
    assert local.events(task_id="other_python").count("another interpreter printed ***") == 1


def test_a_deferred_attempt_has_two_processes_and_its_triggers_lines(local, consoles):
    ends = local.select(Ended, task_id="deferring")
    assert [one.state for one in ends] == ["deferred", "success"]
    assert {"before deferring", "after resuming"} <= set(local.events(task_id="deferring"))
    events = consoles["triggerer"].events(task_id="deferring", try_number=1)
    assert events.count("the trigger logged ***") == 1


def test_each_pass_of_a_loop_is_an_attempt_of_its_own(local, version):
    attempts = [attempt for attempt in local.items if attempt.task_id == "looping.nothing"]
    has_loops = version in (None, "3.4")
    assert [(one.map_index, one.loop) for one in attempts] == [(-1, "1"), (-1, "2")] * has_loops


def test_a_celery_worker_prints_its_tasks_lines(consoles, version):
    # Only the other versions' environments have Celery.
    worker = consoles["worker" if version else "scheduler"]
    assert worker.events(task_id="speak_elsewhere").count("child ***") == 1
    assert worker.ended(task_id="speak_elsewhere").error == "raised ***"
