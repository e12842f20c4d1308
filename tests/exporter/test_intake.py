from concurrent.futures import ThreadPoolExecutor

import pytest

from podlight.exporter import intake as module
from podlight.exporter import precedence
from podlight.exporter.intake import FactBatcher
from podlight.ledger.database import LedgerError
from tests.support.facts import PodFacts, make_attempt


@pytest.fixture
def intake(in_process):
    intake = FactBatcher(in_process.ledger, in_process.keeper, in_process.process.health)
    intake.start()
    yield intake
    intake.stop()


def test_a_fact_that_cannot_be_stored_costs_only_itself(in_process, intake):
    impossible = PodFacts(make_attempt("b")).up().used(peak_kernel_bytes=2**70)
    intake.submit(impossible.facts + PodFacts().whole().facts)
    assert {one.state for one in in_process.attempts()} == {"running", "success"}
    assert in_process.metric("exporter_facts_total", outcome="invalid") == 1


def test_facts_are_not_acknowledged_while_the_ledger_fails(in_process, intake):
    def rename(old, new):
        with in_process.ledger.write() as transaction:
            transaction.connection.exec_driver_sql(f"ALTER TABLE {old} RENAME TO {new}")

    facts = PodFacts().whole().facts
    rename("outbox", "away")
    with pytest.raises(LedgerError):
        intake.submit(facts)
    rename("away", "outbox")
    intake.submit(facts)
    in_process.wait(60)
    assert in_process.metric("attempts_total") == 1


def test_each_sender_is_answered_only_once_its_own_transaction_is_done(
    in_process, intake, monkeypatch
):
    monkeypatch.setattr(module, "_TRANSACTION_FACTS", 1)

    def send(number):
        intake.submit(PodFacts(make_attempt(f"t{number}")).whole().facts)
        return len(in_process.attempts(task_id=f"t{number}"))

    with ThreadPoolExecutor(8) as threads:
        assert list(threads.map(send, range(8))) == [1] * 8


def test_facts_wait_for_a_scrape_but_not_for_ever(in_process, intake, monkeypatch):
    monkeypatch.setattr(precedence, "PATIENCE_SECONDS", 0.2)
    with ThreadPoolExecutor(1) as threads, in_process.process.precedence.take():
        sent = threads.submit(intake.submit, PodFacts().whole().facts)
        with pytest.raises(TimeoutError):
            sent.result(0.3)
        sent.result(10)
    assert len(in_process.attempts()) == 1
