import pytest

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
