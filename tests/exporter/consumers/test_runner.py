import pytest
import sqlalchemy as sa

from podlight.exporter import recent
from podlight.exporter.consumers import closing, notices
from podlight.ledger import schema
from podlight.ledger.database import LedgerError
from podlight.ledger.events import closing_lines, events
from podlight.ledger.retention import trim_ledger
from podlight.tracker.cost import store
from tests.support.facts import PodFacts, make_attempt
from tests.tracker.helpers import UNUSED_URL, ask_report, list_posted, run_jobs

TASKS = ("a", "bad", "c")


@pytest.fixture
def exporter(in_process):
    in_process.config["tracker"] = {"routes": {"all": {"url": UNUSED_URL}}}
    in_process.now -= 30
    in_process.restart()
    in_process.now += 30
    in_process.tolerant = True
    return in_process


def fail_tasks():
    return [PodFacts(make_attempt(task)).whole("failed", error_type="E") for task in TASKS]


def break_for_bad(patch, module, name, position=0):
    """Make a function that is given a summary, or a list of them, raise for the task `bad`."""
    real = getattr(module, name)

    def broken(*arguments):
        given = arguments[position]
        if (given[0] if isinstance(given, list) else given).attempt.task_id == "bad":
            raise ZeroDivisionError
        return real(*arguments)

    patch.setattr(module, name, broken)


def count_results(exporter):
    """How many attempts were closed, charged and in a notice."""
    for _ in range(2):
        run_jobs(exporter, 100)
    report = ask_report(exporter).period.totals
    assert exporter.metric("task_cost_total") == pytest.approx(report.cost, rel=1e-9)
    noticed = [line for message in list_posted(exporter) for line in message.lines]
    return {
        "closing": exporter.closing_lines().count("Failed: E."),
        "cost": report.attempts,
        "notices": sum("Failed: E." in line.text for line in noticed),
    }


@pytest.mark.parametrize(
    ("consumer", "function"),
    [
        ("closing", (closing, "compose_lines")),
        ("cost", (store, "charge_attempt")),
        ("notices", (notices, "write_notice", 1)),
    ],
)
def test_an_event_that_a_consumer_fails_on_waits_alone_and_is_not_lost(
    exporter, monkeypatch, caplog, consumer, function
):
    whole = {"closing": 3, "cost": 3, "notices": 3}
    with monkeypatch.context() as patch:
        break_for_bad(patch, *function)
        exporter.merge(*fail_tasks())
        assert count_results(exporter) == {**whole, consumer: 2}
        assert exporter.metric("attempts_total") == 3
        assert exporter.metric("exporter_errors_total", job=consumer) == 1
        assert exporter.metric("exporter_events", state="set_aside", consumer=consumer) == 1
        assert "ZeroDivisionError" in caplog.text
    exporter.restart()
    exporter.wait(3600)
    assert count_results(exporter) == whole
    assert exporter.metric("exporter_events") == 0


def test_a_consumer_whose_table_fails_keeps_its_place_and_holds_up_no_other(exporter):
    def rename(old, new):
        with exporter.ledger.write() as transaction:
            transaction.connection.exec_driver_sql(f"ALTER TABLE {old} RENAME TO {new}")

    rename("costs", "away")
    exporter.ingest.commit([fact for pod in fail_tasks() for fact in pod.facts])
    with pytest.raises(LedgerError):
        exporter.run_jobs("cost")
    exporter.run_jobs("closing", "notices", "events")
    assert exporter.closing_lines().count("Failed: E.") == 3
    assert exporter.metric("exporter_events", consumer="cost", state="pending") == 3
    assert exporter.metric("task_cost_total") is None
    rename("away", "costs")
    assert count_results(exporter) == {"closing": 3, "cost": 3, "notices": 3}


def test_events_outlive_a_restart_and_retention_and_then_are_deleted(exporter):
    exporter.ingest.commit([fact for pod in fail_tasks() for fact in pod.facts])
    exporter.restart(retention_days=1)
    exporter.now += 2 * 86400
    trim_ledger(exporter.ledger, lambda _: None)
    assert [len(one.intervals) for one in exporter.attempts()] == [1] * 3
    exporter.consume()
    assert count_results(exporter) == {"closing": 3, "cost": 3, "notices": 3}
    with exporter.ledger.read() as connection:
        assert connection.scalar(sa.select(sa.func.count()).select_from(events)) == 0


def test_a_consumer_that_is_behind_what_memory_holds_reads_the_ledger(exporter, monkeypatch):
    monkeypatch.setattr(recent, "_MAX_CHANGES", 1)
    exporter.merge(*fail_tasks())
    assert count_results(exporter) == {"closing": 3, "cost": 3, "notices": 3}


def test_the_timer_of_an_attempt_that_was_deleted_is_dropped(exporter):
    exporter.merge(PodFacts().up().exited())
    with exporter.ledger.write() as transaction:
        transaction.connection.execute(schema.records.delete())
    exporter.restart()
    exporter.wait(200)
    with exporter.ledger.read() as connection:
        assert connection.execute(closing_lines.select()).all() == []


def test_a_notice_that_cannot_be_worded_costs_no_other(exporter, monkeypatch):
    write = notices.write_digest

    def write_or_fail(some):
        assert "bad" not in [one.attempt.task_id for one in some]
        return write(some)

    monkeypatch.setattr(notices, "write_digest", write_or_fail)
    exporter.merge(*fail_tasks())
    assert count_results(exporter)["notices"] == 2
    assert exporter.metric("exporter_errors_total", job="digests") == 1
