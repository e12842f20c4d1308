import random

from podlight.ledger import schema
from podlight.ledger.retention import trim_ledger
from podlight.tracker.cost.store import trim_tracker
from tests.support.facts import MIB, NOON, PodFacts, make_attempt

DAY = 86400


def test_old_attempts_go_with_their_pods_and_change_no_counter(in_process):
    kept = PodFacts(make_attempt("kept"), start=NOON + 2 * DAY, name="kept").whole()
    in_process.merge(PodFacts().whole(), kept, PodFacts(make_attempt("open"), name="open").up())
    in_process.wait(36 * DAY)
    trim_ledger(in_process.ledger, trim_tracker)
    assert [one.attempt.task_id for one in in_process.attempts()] == ["kept", "open"]
    with in_process.ledger.read() as connection:
        pods = set(connection.scalars(schema.pods.select()))
    assert pods == {"airflow/uid-kept", "airflow/uid-open"}
    assert in_process.metric("attempts_total") == 2


def test_a_pod_that_lingers_in_kubernetes_is_not_counted_again(in_process):
    pod = PodFacts().whole()
    pod.facts = in_process.merge(pod)
    in_process.wait(36 * DAY)
    trim_ledger(in_process.ledger, trim_tracker)
    in_process.merge(pod)
    assert in_process.attempts() == []
    assert (in_process.metric("attempts_total"), in_process.metric("pods_created_total")) == (1, 1)


def test_a_full_ledger_gives_up_its_oldest_attempts(in_process):
    in_process.config["local"] = None
    in_process.restart(ledger_mib=3)
    in_process.merge(
        *(
            PodFacts(make_attempt(map_index=n), "worker", start=NOON + n)
            .started(pool=random.Random(n).randbytes(900).hex())
            .ended()
            .shipped()
            for n in range(1500)
        )
    )
    trim_ledger(in_process.ledger, trim_tracker)
    assert trim_ledger(in_process.ledger, trim_tracker).size_bytes <= 3 * MIB
    indexes = [one.attempt.map_index for one in in_process.attempts(limit=2000)]
    assert 100 < len(indexes) < 1500
    assert indexes == list(range(1499, 1499 - len(indexes), -1))


def test_an_attempt_that_was_deleted_is_not_brought_back_from_memory(in_process):
    pod = PodFacts(start=NOON - 36 * DAY).whole()
    in_process.merge(pod)
    trim_ledger(in_process.ledger, trim_tracker)
    in_process.merge(pod.shipped(30, lines=11))
    assert in_process.attempts() == []
    with in_process.ledger.read() as connection:
        assert connection.execute(schema.records.select()).all() == []
