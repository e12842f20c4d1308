import random

import pytest
import sqlalchemy as sa

from podlight.ledger import queries
from podlight.ledger.schema import attempts, metadata, records
from podlight.model.query import Query
from tests.support.exporter import InProcessExporter
from tests.support.facts import MIB, NOON, PodFacts, make_attempt


@pytest.mark.parametrize("recent", [0, 1, 2, 100])
def test_filters_and_sorts(in_process, monkeypatch, recent):
    monkeypatch.setattr(queries, "FIRST_SEARCHED", (recent,))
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


def test_whichever_index_is_used_the_answer_is_that_of_a_plain_sort(in_process, monkeypatch):
    monkeypatch.setattr(queries, "FIRST_SEARCHED", (3, 12))
    dice = random.Random(1)
    choices = {
        **dict.fromkeys(("install", "dag_id", "task_id", "run_id", "owner"), "ab"),
        "state": ["success", "success", "failed", "running"],
        "cause": [None, None, "evicted"],
    }
    scales = {"began_at": 1, "duration": 1, "cpu_seconds": 1, "peak_memory_bytes": 20 * MIB}
    rows = [
        {name: dice.choice(values) for name, values in choices.items()}
        | {"key": bytes([number]), "map_index": -1, "try_number": 1, "loop": ""}
        for number in range(80)
    ]
    for name, scale in scales.items():
        for row, figure in zip(rows, dice.sample(range(80), 80), strict=True):
            row[name] = None if figure == 70 and name != "began_at" else figure * scale
    with in_process.ledger.write() as transaction:
        connection, blank = transaction.connection, {"progress": b"", "record": b""}
        connection.execute(attempts.insert(), rows)
        states = [{"key": row["key"], "open": row["state"] == "running", **blank} for row in rows]
        connection.execute(records.insert(), states)
        for _ in range(200):
            given = {name: dice.choice(choices[name]) for name in choices if dice.random() < 0.2}
            sort, column = dice.choice([*zip(queries._SORTS, scales, strict=True)])
            since, until = dice.choice([0, 20]), dice.choice([50, 80])
            query = Query(**given, since=since, until=until, sort=sort, limit=dice.choice([1, 9]))
            wanted = [
                row
                for row in rows
                if all(value in (None, row[name]) for name, value in given.items())
                if since <= row["began_at"] < until
            ]
            wanted.sort(key=lambda row: -1 if row[column] is None else row[column], reverse=True)
            found = queries._find_keys(connection, query)
            assert found == [row["key"] for row in wanted[: query.limit]], query


def test_each_partial_index_has_the_condition_that_queries_repeat(tmp_path):
    with InProcessExporter(tmp_path) as exporter, exporter.ledger.read() as connection:
        select = sa.text("SELECT name, sql FROM sqlite_master WHERE sql LIKE 'CREATE INDEX%WHERE%'")
        created = {name: sql.partition(" WHERE ")[2] for name, sql in connection.execute(select)}
    indexes = (index for table in metadata.tables.values() for index in table.indexes)
    assert created == {index.name: index.info["where"] for index in indexes if index.info}
