from concurrent.futures import ThreadPoolExecutor

import pytest

from podlight.exporter import intake as module
from podlight.exporter import precedence
from podlight.exporter.intake import Intake
from podlight.ledger.database import LedgerError
from tests.support.facts import Story, make_attempt


@pytest.fixture
def intake(desk):
    intake = Intake(desk.ledger, desk.keeper, desk.process.health)
    intake.start()
    yield intake
    intake.stop()


def test_a_fact_that_cannot_be_stored_costs_only_itself(desk, intake):
    impossible = Story(make_attempt("b")).up().used(peak_kernel_bytes=2**70)
    intake.submit(impossible.facts + Story().whole().facts)
    assert {one.state for one in desk.attempts()} == {"running", "success"}
    assert desk.metric("exporter_facts_total", outcome="invalid") == 1


def test_facts_are_not_acknowledged_while_the_ledger_fails(desk, intake):
    def rename(old, new):
        with desk.ledger.write() as transaction:
            transaction.connection.exec_driver_sql(f"ALTER TABLE {old} RENAME TO {new}")

    facts = Story().whole().facts
    rename("outbox", "away")
    with pytest.raises(LedgerError):
        intake.submit(facts)
    rename("away", "outbox")
    intake.submit(facts)
    desk.wait(60)
    assert desk.metric("attempts_total") == 1


def test_each_sender_is_answered_only_once_its_own_transaction_is_done(desk, intake, monkeypatch):
    monkeypatch.setattr(module, "_TRANSACTION_FACTS", 1)

    def send(number):
        intake.submit(Story(make_attempt(f"t{number}")).whole().facts)
        return len(desk.attempts(task_id=f"t{number}"))

    with ThreadPoolExecutor(8) as threads:
        assert list(threads.map(send, range(8))) == [1] * 8


def test_facts_wait_for_a_scrape_but_not_for_ever(desk, intake, monkeypatch):
    monkeypatch.setattr(precedence, "PATIENCE_SECONDS", 0.2)
    with ThreadPoolExecutor(1) as threads, desk.process.precedence.take():
        sent = threads.submit(intake.submit, Story().whole().facts)
        with pytest.raises(TimeoutError):
            sent.result(0.3)
        sent.result(10)
    assert len(desk.attempts()) == 1
