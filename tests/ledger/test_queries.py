import pytest

from podlight.ledger import queries
from podlight.model.query import Query
from tests.support.facts import MIB, NOON, PodFacts, make_attempt


@pytest.mark.parametrize("recent", [0, 1, 2, 100])
def test_filters_and_sorts(in_process, monkeypatch, recent):
    monkeypatch.setattr(queries, "RECENT", recent)
    in_process.merge(
        PodFacts(make_attempt("a"), start=NOON).whole(peak_rss_bytes=300 * MIB),
        PodFacts(make_attempt("b", map_index=0), start=NOON + 1).out_of_memory(),
        PodFacts(make_attempt("c", run="r2", try_number=2), start=NOON + 2).whole(cpu_seconds=9),
        PodFacts(make_attempt("d", dag="other"), install="ads", start=NOON + 3).created(),
    )

    def tasks(**query):
        return "".join(one.attempt.task_id for one in in_process.attempts(**query))

    assert (tasks(), tasks(limit=2)) == ("dcba", "dc")
    assert (tasks(sort="memory"), tasks(sort="cpu", limit=1)) == ("bacd", "c")
    assert (tasks(dag_id="etl"), tasks(install="ads"), tasks(run_id="r2")) == ("cba", "d", "c")
    assert (tasks(map_index=0), tasks(try_number=2), tasks(task_id="%")) == ("b", "c", "")
    assert (tasks(state="success"), tasks(cause="oom_killed")) == ("ca", "b")
    assert tasks(since=NOON + 1, until=NOON + 3) == "cb"


@pytest.mark.parametrize(
    ("filters", "blamed"),
    [
        ({}, ""),
        ({"install": "typo", "dag_id": "etl"}, "install"),
        ({"dag_id": "etl", "task_id": "a", "cause": "oom_killed"}, "cause"),
        ({"task_id": "b", "state": "success", "since": NOON}, "state"),
        ({"task_id": "b", "cause": "oom_killed", "since": NOON, "until": NOON + 1}, "until"),
        ({"task_id": "b", "cause": "oom_killed"}, ""),
    ],
)
def test_the_filter_that_leaves_nothing(in_process, filters, blamed):
    in_process.merge(
        PodFacts(make_attempt("a"), start=NOON).whole(),
        PodFacts(make_attempt("b"), start=NOON + 1).out_of_memory(),
    )

    with in_process.ledger.read() as connection:
        assert queries.find_absence(connection, Query(**filters)).filter == blamed


def test_attempts_are_found_by_any_one_owner_and_by_several_installs(in_process):
    owners = {"a": "ann", "b": "bo, ann", "c": "joanna,an_"}
    in_process.merge(
        *(PodFacts(install=name).started(owner=owner) for name, owner in owners.items())
    )

    def find(**query):
        return sorted(one.install for one in in_process.attempts(**query))

    assert (find(owner="ann"), find(owner="an_"), find(owner="%")) == (["a", "b"], ["c"], [])
    assert (find(installs=("a", "c")), find(installs=())) == (["a", "c"], [])
