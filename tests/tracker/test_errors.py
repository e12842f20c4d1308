import itertools
import json
import random

import pytest
import sqlalchemy as sa

from podlight.cli.attempt_views import format_attempts
from podlight.cli.error_views import format_errors
from podlight.cli.report_views import format_report
from podlight.explain.errors import GONE_SECONDS, ErrorHistory, merge_histories
from podlight.model.query import InvalidRequest
from podlight.tracker.errors import recording
from podlight.tracker.errors.requests import ErrorsRequest
from podlight.tracker.errors.tables import error_attempts, error_tasks
from podlight.tracker.message import format_plain
from podlight.tracker.report.rendering import render_html
from podlight.tracker.requests import SectionsRequest, encode_answer
from tests.support.exporter import InProcessExporter
from tests.support.facts import NOON, PodFacts, make_attempt
from tests.tracker.helpers import UNUSED_URL, ask_report, list_posted, run_jobs
from tests.tracker.seeding import DAY, HOUR

INSTALLS = {"airflow": {"team": "data"}, "ml": {"team": "research"}}
ROUTES = {"all": {"url": UNUSED_URL}, "data": {"url": UNUSED_URL, "teams": ["data"]}}
_numbers = itertools.count(1000)


@pytest.fixture
def exporter(tmp_path, request):
    url = request.getfixturevalue("ledger_url") if "ledger_url" in request.fixturenames else ""
    opened = InProcessExporter(tmp_path, url, installs=INSTALLS, tracker={"routes": ROUTES})
    opened.now = NOON
    with opened:
        yield opened


def make_failure(
    exporter, dag="etl", error=None, install="airflow", kind="OperationalError", **ended
):
    number = next(_numbers)
    pod = PodFacts(make_attempt(dag=dag, run=f"r{number}"), install=install, start=exporter.now)
    error = f"connection to 10.0.0.{number % 250} refused" if error is None else error
    pod.up().started(owner="ann").ended(state="failed", error_type=kind, error=error, **ended)
    return pod.exited().used().shipped()


def settle(exporter, *pods):
    exporter.now += 30
    exporter.merge(*pods)
    for _ in range(2):
        run_jobs(exporter, 130)


def fail(exporter, *arguments, **options):
    settle(exporter, make_failure(exporter, *arguments, **options))


def ask(exporter, kind=ErrorsRequest, **question):
    with exporter.ledger.read() as connection:
        return kind(**question).answer(connection, exporter.settings, exporter.now)


def list_error_lines(exporter, install="airflow"):
    lines = exporter.closing_lines(f"{install}/local", errors=True)
    return [
        line for line in lines if "New error" in line or "Also hit" in line or "returned" in line
    ]


def count_rows(exporter, table):
    with exporter.ledger.read() as connection:
        return connection.scalar(sa.select(sa.func.count()).select_from(table))


def test_an_outage_of_forty_dags_is_one_group_and_one_message(exporter, ledger_url):
    pods = [make_failure(exporter, f"d{n}", install=("airflow", "ml")[n % 2]) for n in range(39)]
    settle(exporter, *pods, make_failure(exporter, "alone", "'price'", kind="KeyError"))
    exporter.restart()
    fail(exporter, "last")

    outage, alone = ask(exporter).groups
    assert (outage.count, outage.task_count, outage.teams) == (40, 40, ["data", "research"])
    assert (outage.status, outage.pattern) == ("new", "connection to <*> refused")
    assert (outage.example.dag_id, alone.count) == ("last", 1)
    assert list_error_lines(exporter)[-1] == "Also hit 39 other tasks since 12:00 UTC."
    assert sorted(message.title for message in list_posted(exporter)) == [
        "New error in 39 tasks of 39 DAGs: OperationalError",
        "airflow: alone.load failed",
    ]
    first, second = map(format_plain, list_posted(exporter, "data"))
    assert "Also hit 39 other tasks since 12:00 UTC." in second
    assert "d2.load" in first
    assert "d1.load" not in first

    exporter.run_jobs("error_gauges")
    assert exporter.metric("error_groups", install="airflow", status="new") == 2
    assert exporter.metric("error_group_max_tasks", install="ml") == 19


def test_an_outage_that_ended_is_announced_again(exporter):
    for _ in range(2):
        settle(exporter, *(make_failure(exporter, dag) for dag in "abc"))
        exporter.now += 2 * HOUR
    assert len(list_posted(exporter)) == 2


def test_an_error_is_new_then_ongoing_then_returned(exporter):
    statuses = []
    for gap in (0, 2 * DAY, 10 * DAY, 2 * DAY):
        exporter.now += gap
        fail(exporter)
        (group,) = ask(exporter).groups
        statuses.append((group.status, group.count, group.first_seen - NOON < HOUR))
    assert statuses == [
        ("new", 1, True),
        ("ongoing", 2, True),
        ("returned", 1, True),
        ("ongoing", 2, True),
    ]
    assert list_error_lines(exporter) == ["New error.", "This error has returned after 10 d 0 h."]
    assert "New error." in format_plain(list_posted(exporter)[0])


def test_the_notice_after_the_last_try_says_that_the_error_is_new(exporter):
    started = exporter.now
    for number, state in ((1, "up_for_retry"), (2, "failed")):
        pod = PodFacts(make_attempt(try_number=number), start=exporter.now).up()
        pod.started(run_started_at=started).ended(
            state=state, error_type="OSError", error="no disk"
        )
        settle(exporter, pod.exited().used().shipped())
    (notice,) = list_posted(exporter)
    assert "New error." in format_plain(notice)


def test_failures_give_one_history_in_any_order_and_over_any_tasks():
    rng = random.Random(1)
    for _ in range(300):
        before = [rng.uniform(0, GONE_SECONDS) for _ in range(rng.randint(1, 4))]
        after = [3 * GONE_SECONDS + at for at in before]
        histories = {}
        for at in rng.sample([*before, *after], 2 * len(before)):
            task = rng.randrange(3)
            histories[task] = histories.get(task, ErrorHistory(at, at, at)).add(at)
        expected = min(before), max(after), min(after), max(before)
        assert merge_histories(histories.values()) == expected


def test_an_answer_has_nothing_of_another_install_or_dag(exporter):
    fail(exporter, "secret_dag", "connection to 10.9.9.9 refused", "ml")
    exporter.now += 2 * DAY
    fail(exporter, "mine", "connection to 10.1.1.1 refused")
    fail(exporter, "hidden_dag", "connection to 10.2.2.2 refused")
    fail(exporter, "secret_dag", "connection to 10.9.9.9 refused", "ml")
    for scope in ({"install": "airflow"}, {"team": "data"}, {"dag_ids": ("mine",)}):
        found = ask(exporter, **scope)
        sections = ask(exporter, SectionsRequest, dag_id="mine", **scope)
        text = (encode_answer(found) + encode_answer(sections)).decode()
        assert [group.status for group in found.groups] == ["new"]
        assert not any(word in text for word in ("secret", "10.9", '"ml"', "research"))
        assert ("hidden" in text) == ("Also hit 1 other task " in text) == ("dag_ids" not in scope)
    assert ask(exporter, dag_ids=()).groups == ask(exporter, owner="bob").groups == []
    assert not any(
        "secret" in line or "10.9" in line for line in exporter.closing_lines(errors=True)
    )


def test_a_late_fact_moves_a_failure_to_its_real_group(exporter, ledger_url):
    pod = PodFacts(start=exporter.now).up().started()
    settle(exporter, pod.ended(state="failed", signal=9))
    assert [group.cause for group in ask(exporter).groups] == ["killed"]
    settle(exporter, pod.exited(code=137, reason="OOMKilled"))
    assert [(one.cause, one.count) for one in ask(exporter).groups] == [("oom_killed", 1)]
    assert count_rows(exporter, error_tasks) == 1


def test_frames_tell_two_vague_errors_apart(exporter):
    places = {"a": "lib.py:check", "b": "lib.py:check", "c": "lib.py:parse"}
    for dag, place in places.items():
        fail(exporter, dag, "", kind="AssertionError", error_frames=(f"{dag}.py:load", place))
    found = [(one.count, one.example.frames[-1]) for one in ask(exporter).groups]
    assert found == [(2, "lib.py:check"), (1, "lib.py:parse")]


def test_a_task_opens_a_bounded_number_of_groups(exporter, monkeypatch, ledger_url):
    words = ["".join(pair) for pair in itertools.product("klmnp", "aeiou")]
    settle(exporter, *(make_failure(exporter, error=f"no table {word}") for word in words))
    groups = ask(exporter).groups
    assert len(groups) == recording.MAX_NEW_GROUPS + 1
    assert (groups[0].title, groups[0].count) == ("other errors of this task", 5)

    fail(exporter, install="ml")
    monkeypatch.setattr(recording, "MAX_ENTRIES", 3)
    exporter.run_jobs("retention")
    assert [ask(exporter, install=name).total for name in INSTALLS] == [3, 1]


def test_retention_deletes_the_failures_and_later_what_is_known_of_the_error(exporter):
    fail(exporter)
    for days, left in ((40, (0, 1)), (150, (0, 0))):
        exporter.now += days * DAY
        exporter.run_jobs("retention")
        assert (count_rows(exporter, error_attempts), count_rows(exporter, error_tasks)) == left


def test_failures_from_before_the_upgrade_are_grouped(exporter):
    fail(exporter)
    with exporter.ledger.write() as transaction:
        transaction.connection.execute(error_tasks.delete())
        transaction.connection.execute(error_attempts.update().values(entry=None, due_at=0))
    exporter.consume()
    assert [group.count for group in ask(exporter).groups] == [1]


def test_every_view_shows_the_error_as_text(exporter):
    fail(exporter, error="no table <b>x</b>\x1b[2J here")
    report = ask_report(exporter, since="1d")
    views = [
        format_errors(ask(exporter), all_tasks=True),
        format_report(report),
        format_attempts(exporter.attempts(), exporter.now),
    ]
    for lines in views:
        text = "\n".join(lines)
        assert "OperationalError: no table <b>x</b>\\x1b" in text
    assert "no table &lt;b&gt;x" in render_html(report)
    assert json.loads(encode_answer(ask(exporter)))["groups"][0]["count"] == 1

    exporter.now += 2 * DAY
    fail(exporter, error="no table <b>x</b>\x1b[2J here")
    assert ask_report(exporter, since="1d").new_errors == []


def test_a_wrong_period_is_refused(exporter):
    with pytest.raises(InvalidRequest, match="--since must be before --until"):
        ask(exporter, since="1h", until="2h")
