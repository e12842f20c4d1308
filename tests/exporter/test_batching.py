from concurrent.futures import ThreadPoolExecutor

import pytest

from podlight.exporter import batching
from podlight.exporter.batching import FactBatcher
from podlight.ledger.database import LedgerError
from tests.support.facts import PodFacts, make_attempt


@pytest.fixture
def batcher(in_process):
    batcher = FactBatcher(in_process.ingest.commit)
    batcher.start()
    yield batcher
    batcher.stop()


def test_facts_are_not_acknowledged_while_the_ledger_fails(in_process, batcher):
    def rename(old, new):
        with in_process.ledger.write() as transaction:
            transaction.connection.exec_driver_sql(f"ALTER TABLE {old} RENAME TO {new}")

    facts = PodFacts().whole().facts
    rename("events", "away")
    with pytest.raises(LedgerError):
        batcher.submit(facts).result()
    rename("away", "events")
    batcher.submit(facts).result()
    in_process.wait(60)
    assert in_process.metric("attempts_total") == 1


def test_each_sender_is_answered_only_once_its_own_transaction_is_done(
    in_process, batcher, monkeypatch
):
    monkeypatch.setattr(batching, "TRANSACTION_FACTS", 1)

    def send(number):
        batcher.submit(PodFacts(make_attempt(f"t{number}")).whole().facts).result()
        return len(in_process.attempts(task_id=f"t{number}"))

    with ThreadPoolExecutor(8) as threads:
        assert list(threads.map(send, range(8))) == [1] * 8
