"""Stores runs: the facts about each, its DAG's graph, and the summary that lists are made from.

Ingest stores the facts and marks a run as due. `exporter.runs` then brings its summary up to date.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from functools import cache, lru_cache
from hashlib import blake2b
from itertools import starmap
from typing import Any

import msgspec
import sqlalchemy as sa

from podlight.ledger.database import KEYS, delete_rows, execute_in, load_rows, upsert
from podlight.ledger.retention import read_horizon
from podlight.ledger.schema import attempts, metadata
from podlight.ledger.writer import Ledger
from podlight.model.attempt import AttemptId
from podlight.model.facts import Fact
from podlight.model.facts.run import (
    MAX_PARTS,
    Branched,
    DagLink,
    GraphEntry,
    GraphPart,
    RunRow,
)
from podlight.model.runs.graph import DagGraph, build_graph
from podlight.model.runs.record import (
    RunAttempt,
    RunFact,
    RunName,
    RunRecord,
    RunSummary,
    split_run,
)
from podlight.model.runs.summary import HISTORY_RUNS
from podlight.model.summary import Summary

MAX_RUN_FACTS = 50_000
"""Only so many facts of one run are read, the latest."""


def _declare_name() -> list[sa.Column[Any]]:
    return [sa.Column(name, sa.Text, nullable=False) for name in RunName._fields]


runs = sa.Table(
    "runs",
    metadata,
    sa.Column("key", sa.LargeBinary, primary_key=True),
    sa.Column("execution", sa.Integer, primary_key=True, autoincrement=False),
    *_declare_name(),
    sa.Column("state", sa.Text, nullable=False),
    sa.Column("started_at", sa.Double, nullable=False),
    sa.Column("ended_at", sa.Double),
    sa.Column("logical_date", sa.Double),
    sa.Column("late_seconds", sa.Double),
    sa.Column("cleared", sa.Boolean, nullable=False),
    sa.Column("owner", sa.Text, nullable=False),
    sa.Column("counted", sa.Boolean, nullable=False),
    sa.Column("summary", sa.LargeBinary, nullable=False),
    sa.Index("runs_dag", "dag_id", "started_at"),
    sa.Index("runs_started", "started_at"),
    sa.Index("runs_ended", "ended_at"),
)
"""Each `RunSummary`, with what it is filtered by. A run's executions share their `key`."""

due_runs = sa.Table(
    "due_runs",
    metadata,
    sa.Column("key", sa.LargeBinary, primary_key=True),
    *_declare_name(),
    sa.Column("due_at", sa.Double, nullable=False),
    sa.Index("due_runs_due", "due_at"),
    sqlite_with_rowid=False,
)
"""The runs whose summaries are out of date, or will be at `due_at`."""

_has_target = sa.text("target IS NOT NULL")
run_facts = sa.Table(
    "run_facts",
    metadata,
    sa.Column("key", sa.LargeBinary, primary_key=True),
    sa.Column("subject", sa.LargeBinary, primary_key=True),
    sa.Column("at", sa.Double, nullable=False),
    sa.Column("target", sa.LargeBinary),
    sa.Column("fact", sa.LargeBinary, nullable=False),
    sa.Index("run_facts_target", "target", sqlite_where=_has_target, postgresql_where=_has_target),
    sa.Index("run_facts_at", "at"),
    sqlite_with_rowid=False,
)
"""Each `RunFact` under its run's key. `target` is the key of the run that it triggered."""

graph_parts = sa.Table(
    "graph_parts",
    metadata,
    sa.Column("key", sa.LargeBinary, primary_key=True),
    sa.Column("part", sa.Integer, primary_key=True, autoincrement=False),
    sa.Column("parts", sa.Integer, nullable=False),
    sa.Column("at", sa.Double, nullable=False),
    sa.Column("dag", sa.LargeBinary, nullable=False),
    sa.Column("entries", sa.LargeBinary, nullable=False),
    sa.Index("graph_parts_dag", "dag", "at"),
)
"""Each version of a DAG's graph, once for all its runs. `at` is when it was last reported."""

_encode = msgspec.msgpack.Encoder().encode
_decode_summary = msgspec.msgpack.Decoder(RunSummary).decode
_decode_entries = msgspec.msgpack.Decoder(list[GraphEntry]).decode
_decode_fact = msgspec.msgpack.Decoder(
    tuple[float, AttemptId | None, Branched | DagLink | RunRow | str]
).decode
_RUN_BODIES = frozenset((GraphPart, Branched, DagLink, RunRow))
_SELECT_ATTEMPTS = sa.select(attempts.c.run_id, *attempts.c[RunAttempt.__struct_fields__]).where(
    attempts.c.dag_id == sa.bindparam("dag_id"),
    attempts.c.run_id.in_(KEYS),
    attempts.c.install == sa.bindparam("install"),
)
_SELECT_FACTS = sa.select(run_facts.c.key, run_facts.c.fact).where(run_facts.c.key.in_(KEYS))
_SELECT_LATEST_GRAPH = (
    sa.select(graph_parts.c.key)
    .filter_by(dag=sa.bindparam("dag"))
    .order_by(graph_parts.c.at.desc())
    .limit(1)
)
_SELECT_EARLIER = (
    sa.select(runs.c.summary)
    .where(runs.c.dag_id == sa.bindparam("dag_id"), runs.c.install == sa.bindparam("install"))
    .where(runs.c.started_at < sa.bindparam("before"), runs.c.state == "success", ~runs.c.cleared)
    .order_by(runs.c.started_at.desc())
    .limit(HISTORY_RUNS)
)


def _hash(*parts: object) -> bytes:
    return blake2b(_encode(parts), digest_size=16).digest()


def make_run_key(name: RunName) -> bytes:
    return _hash(*name)


def note_changes(
    connection: sa.Connection, facts: Iterable[Fact], changed: Iterable[Summary]
) -> None:
    """Store what *facts* say of runs. Mark those runs as due, and those of the changed attempts."""
    names = {
        (one.install, one.attempt.dag_id, one.attempt.run_id)
        for one in changed
        if not one.unconfirmed
    }
    names |= _save_facts(connection, facts)
    mark_due(connection, dict.fromkeys(map(RunName._make, names), 0))


def _save_facts(connection: sa.Connection, facts: Iterable[Fact]) -> set[RunName]:
    """Store those of *facts* that are about a run as a whole, and return their runs."""
    rows, parts, names = {}, {}, set()
    for fact in facts:
        if type(body := fact.body) not in _RUN_BODIES:
            continue
        if not (ids := body if isinstance(body, RunRow) else fact.attempt):
            continue
        name, target = RunName(fact.install, ids.dag_id, ids.run_id), None
        stored: object = body
        if isinstance(body, GraphPart):
            if not body.part < body.parts <= MAX_PARTS:
                continue
            key, stored = _hash(*name[:2], body.digest), body.digest
            part = {"key": key, "part": body.part, "parts": body.parts, "at": fact.at}
            parts[key, body.part] = {
                **part,
                "dag": _hash(*name[:2]),
                "entries": _encode(body.entries),
            }
        elif isinstance(body, DagLink) and body.kind == "trigger":
            target = make_run_key(RunName(fact.install, body.dag_id, body.run_id))
        # A run that is created again may repeat a fact, which then counts for both executions.
        key, subject = make_run_key(name), _hash(fact.attempt, stored, fact.at)
        row = {"key": key, "subject": subject, "at": fact.at, "target": target}
        if not (isinstance(body, GraphPart) and body.part):
            rows[key, subject] = {**row, "fact": _encode((fact.at, fact.attempt, stored))}
        names.add(name)
    upsert(connection, graph_parts, list(parts.values()))
    upsert(connection, run_facts, list(rows.values()))
    return names


def mark_due(connection: sa.Connection, due: Mapping[RunName, float]) -> None:
    rows = [{"key": make_run_key(name), **name._asdict(), "due_at": at} for name, at in due.items()]
    upsert(connection, due_runs, rows)


def unmark_due(connection: sa.Connection, names: Iterable[RunName]) -> None:
    delete_rows(connection, due_runs, list(map(make_run_key, names)))


def list_due(connection: sa.Connection, now: float, limit: int) -> list[RunName]:
    select = sa.select(*due_runs.c[RunName._fields]).where(due_runs.c.due_at <= now)
    rows = connection.execute(select.order_by(due_runs.c.due_at).limit(limit))
    return list(map(RunName._make, rows))


def load_records(
    connection: sa.Connection, names: Collection[RunName]
) -> dict[RunName, list[RunRecord]]:
    """Return each run's executions, oldest first. A run of which nothing is known is left out."""
    by_dag: defaultdict[tuple[str, str], dict[str, list[Any]]] = defaultdict(dict)
    for name in names:
        by_dag[name.install, name.dag_id][name.run_id] = []
    for (install, dag_id), by_run in by_dag.items():
        values = {"install": install, "dag_id": dag_id, "keys": list(by_run)}
        for row in connection.execute(_SELECT_ATTEMPTS, values).all():
            by_run[row[0]].append(row[1:])
    keys = {name: make_run_key(name) for name in names}
    facts = defaultdict(list)
    for key, fact in execute_in(connection, _SELECT_FACTS, keys.values()):
        facts[key].append(RunFact(*_decode_fact(fact)))

    records = {}
    for name, key in keys.items():
        found = list(starmap(RunAttempt, by_dag[name.install, name.dag_id][name.run_id]))
        found.sort(key=lambda one: (one.began_at, one.try_number))
        own = sorted(facts[key], key=lambda one: one.at)[-MAX_RUN_FACTS:]
        if found or any(isinstance(fact.body, RunRow) for fact in own):
            records[name] = split_run(name, found, own)
    return _add_graphs(connection, records)


def _add_graphs(
    connection: sa.Connection, records: dict[RunName, list[RunRecord]]
) -> dict[RunName, list[RunRecord]]:
    """Give each record the latest graph that its tasks reported, or else its DAG's if that fits."""

    def list_keys(record: RunRecord) -> list[bytes]:
        digests = (fact.body for fact in reversed(record.facts) if isinstance(fact.body, str))
        return [_hash(*record.name[:2], digest) for digest in list(dict.fromkeys(digests))[:3]]

    wanted = {key for some in records.values() for one in some for key in list_keys(one)}
    graphs, load_latest = _load_graphs(connection, wanted), cache(load_latest_graph)

    def find_graph(record: RunRecord) -> DagGraph:
        if graph := next(filter(None, map(graphs.get, list_keys(record))), None):
            return graph
        graph = load_latest(connection, *record.name[:2])
        return graph if all(one.task_id in graph for one in record.attempts) else {}

    return {
        name: [one._replace(graph=find_graph(one)) for one in some]
        for name, some in records.items()
    }


def load_latest_graph(connection: sa.Connection, install: str, dag_id: str) -> DagGraph:
    """Return the graph that was last reported for a DAG."""
    keys = connection.scalars(_SELECT_LATEST_GRAPH, {"dag": _hash(install, dag_id)}).all()
    return next(iter(_load_graphs(connection, keys).values()), {})


def _load_graphs(connection: sa.Connection, keys: Collection[bytes]) -> dict[bytes, DagGraph]:
    """Return those of which every part has come."""
    parts = defaultdict(list)
    for row in sorted(load_rows(connection, graph_parts, keys), key=lambda row: row.part):
        parts[row.key].append(row)
    return {
        key: _decode_graph(tuple(row.entries for row in rows))
        for key, rows in parts.items()
        if all(row.parts == len(rows) for row in rows)
    }


@lru_cache(maxsize=16)
def _decode_graph(parts: tuple[bytes, ...]) -> DagGraph:
    return build_graph([entry for part in parts for entry in _decode_entries(part)])


def find_triggering_attempt(connection: sa.Connection, run: RunSummary) -> AttemptId | None:
    """Return the attempt that reported triggering *run* nearest to its start."""
    select = sa.select(run_facts.c.fact).where(run_facts.c.target == make_run_key(run.name))
    nearest = select.order_by(sa.func.abs(run_facts.c.at - run.started_at)).limit(1)
    fact = connection.scalar(nearest)
    return _decode_fact(fact)[1] if fact else None


def find_runs(
    connection: sa.Connection, *conditions: sa.ColumnElement[bool], limit: int
) -> list[RunSummary]:
    """Return the summaries that meet *conditions* on the table `runs`, the latest start first."""
    select = sa.select(runs.c.summary).where(*conditions).order_by(runs.c.started_at.desc())
    return decode_runs(connection.scalars(select.limit(limit)))


def decode_runs(summaries: Iterable[bytes]) -> list[RunSummary]:
    return list(map(_decode_summary, summaries))


def load_progress(
    connection: sa.Connection, names: Iterable[RunName]
) -> dict[tuple[RunName, int], tuple[str, bool]]:
    """Return the stored state of each execution of these runs, and whether it was counted."""
    return {
        (RunName(row.install, row.dag_id, row.run_id), row.execution): (row.state, row.counted)
        for row in load_rows(connection, runs, list(map(make_run_key, names)))
    }


def list_earlier_successes(connection: sa.Connection, run: RunSummary) -> list[RunSummary]:
    """Return the DAG's latest successes before *run* that were not cleared, newest first."""
    values = {"install": run.install, "dag_id": run.dag_id, "before": run.started_at}
    return decode_runs(connection.scalars(_SELECT_EARLIER, values))


def save_runs(connection: sa.Connection, summaries: Iterable[tuple[RunSummary, bool]]) -> None:
    """Each summary comes with whether the metrics have counted it."""
    columns = runs.c.keys()[1:-2]
    rows = [
        {name: getattr(run, name) for name in columns}
        | {"key": make_run_key(run.name), "counted": counted, "summary": _encode(run)}
        for run, counted in summaries
    ]
    upsert(connection, runs, rows)


def trim_runs(ledger: Ledger) -> None:
    """Delete the runs that ended before the oldest attempt that is kept, and what they used."""
    with ledger.read() as connection:
        aged = ledger.clock() - ledger.settings.retention_days * 86400
        cutoff = max(aged, read_horizon(connection))
    open_keys = sa.select(runs.c.key).where(runs.c.ended_at.is_(None))
    stale = {
        runs: runs.c.ended_at < cutoff,
        run_facts: (run_facts.c.at < cutoff) & run_facts.c.key.not_in(open_keys),
        graph_parts: graph_parts.c.at < cutoff,
    }
    for table, condition in stale.items():
        while True:
            with ledger.read() as connection:
                keys = connection.scalars(sa.select(table.c.key).where(condition).limit(1000)).all()
            if not keys:
                break
            with ledger.write() as transaction:
                delete = table.delete().where(table.c.key.in_(keys), condition)
                transaction.connection.execute(delete)
