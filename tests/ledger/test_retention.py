import random

from podlight.ledger import schema
from podlight.ledger.retention import trim_ledger
from podlight.tracker.cost.books import trim_books
from tests.support.facts import MIB, NOON, Story, make_attempt

DAY = 86400


def test_old_attempts_go_with_their_pods_and_change_no_counter(desk):
    kept = Story(make_attempt("kept"), start=NOON + 2 * DAY, name="kept").whole()
    desk.merge(Story().whole(), kept, Story(make_attempt("open"), name="open").up())
    desk.wait(36 * DAY)
    trim_ledger(desk.ledger)
    assert [one.attempt.task_id for one in desk.attempts()] == ["kept", "open"]
    with desk.ledger.read() as connection:
        pods = set(connection.scalars(schema.pods.select()))
    assert pods == {"airflow/uid-kept", "airflow/uid-open"}
    assert desk.metric("attempts_total") == 2


def test_a_pod_that_lingers_in_kubernetes_is_not_counted_again(desk):
    story = Story().whole()
    story.facts = desk.merge(story)
    desk.wait(36 * DAY)
    trim_ledger(desk.ledger)
    desk.merge(story)
    assert desk.attempts() == []
    assert (desk.metric("attempts_total"), desk.metric("pods_created_total")) == (1, 1)


def test_a_full_ledger_gives_up_its_oldest_attempts(desk):
    desk.config["local"] = None
    desk.restart(ledger_mib=2)
    desk.merge(
        *(
            Story(make_attempt(map_index=n), "worker", start=NOON + n)
            .started(pool=random.Random(n).randbytes(900).hex())
            .ended()
            .shipped()
            for n in range(1500)
        )
    )
    trim_ledger(desk.ledger, trim_books)
    assert trim_ledger(desk.ledger, trim_books).size_bytes <= 2 * MIB
    indexes = [one.attempt.map_index for one in desk.attempts(limit=2000)]
    assert 100 < len(indexes) < 1500
    assert indexes == list(range(1499, 1499 - len(indexes), -1))
