"""Stores runs: the facts about each, its DAG's graph, and the summary that lists are made from.

Ingest stores the facts and marks a run as due. `exporter.runs` then brings its summary up to date.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from functools import lru_cache
from hashlib import blake2b
from itertools import starmap
from operator import attrgetter
from typing import Any

import msgspec
import sqlalchemy as sa

from podlight.ledger.database import KEYS, delete_rows, execute_in, load_rows, upsert
from podlight.ledger.ownership import ALL_INSTALLS, Ownership
from podlight.ledger.retention import read_horizon
from podlight.ledger.schema import attempts, metadata, partial_index
from podlight.ledger.writer import Ledger, Transaction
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

PAUSE_SECONDS = 3
"""An attempt changes several times as it ends, and the next one often begins within this long."""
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
    partial_index("runs_late", "started_at", where="late_seconds IS NOT NULL"),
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

run_facts = sa.Table(
    "run_facts",
    metadata,
    sa.Column("key", sa.LargeBinary, primary_key=True),
    sa.Column("subject", sa.LargeBinary, primary_key=True),
    sa.Column("at", sa.Double, nullable=False),
    sa.Column("target", sa.LargeBinary),
    sa.Column("fact", sa.LargeBinary, nullable=False),
    partial_index("run_facts_target", "target", where="target IS NOT NULL"),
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
_SELECT_ATTEMPTS = sa.select(*attempts.c[RunAttempt.__struct_fields__]).filter_by(
    **{name: sa.bindparam(name) for name in RunName._fields}
)
_SELECT_DUE_ATTEMPTS = sa.select(due_runs.c.key, *attempts.c[RunAttempt.__struct_fields__]).where(
    due_runs.c.key.in_(KEYS), *(attempts.c[name] == due_runs.c[name] for name in RunName._fields)
)
_SELECT_FACTS = sa.select(run_facts.c.key, run_facts.c.fact).where(run_facts.c.key.in_(KEYS))
_SELECT_VERSIONS = (
    sa.select(graph_parts.c.dag, graph_parts.c.key)
    .where(graph_parts.c.dag.in_(KEYS), graph_parts.c.part == 0)
    .order_by(graph_parts.c.at)
)
_SELECT_PROGRESS = (
    sa.select(runs.c.key, runs.c.summary, runs.c.counted)
    .where(runs.c.key.in_(KEYS))
    .order_by(runs.c.execution)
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


@lru_cache(maxsize=4096)
def make_run_key(name: RunName) -> bytes:
    return _hash(*name)


def note_changes(
    transaction: Transaction,
    facts: Iterable[Fact],
    changed: Iterable[tuple[Summary | None, Summary]],
) -> None:
    """Store what *facts* say of runs. Mark those runs as due, and any that an attempt has changed.

    Each of *changed* is an attempt's summary before, if that is known, and now.
    """
    due = dict.fromkeys(_save_facts(transaction.connection, facts), 0.0)
    for old, one in changed:
        if old and _read_place(old) == _read_place(one):
            continue
        name = RunName(one.install, one.attempt.dag_id, one.attempt.run_id)
        if one.ended_at is None:
            due[name] = 0
        elif due.get(name) is None:
            due[name] = transaction.now + PAUSE_SECONDS
    mark_due(transaction.connection, due)


def _read_place(attempt: Summary) -> tuple[object, ...]:
    """Return all of an attempt that its run's summary depends on."""
    end = attempt.ended_at and (attempt.ended_at, attempt.state, attempt.will_retry)
    return end, attempt.context.owner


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


def list_due(
    connection: sa.Connection, now: float, limit: int, owned: Ownership = ALL_INSTALLS
) -> list[RunName]:
    select = sa.select(*due_runs.c[RunName._fields]).where(due_runs.c.due_at <= now)
    select = select.where(owned.match(due_runs.c.install))
    rows = connection.execute(select.order_by(due_runs.c.due_at).limit(limit))
    return list(map(RunName._make, rows))


def load_records(connection: sa.Connection, name: RunName) -> list[RunRecord]:
    """Return a run's executions, oldest first."""
    rows = connection.execute(_SELECT_ATTEMPTS, name._asdict()).all()
    return _make_records(connection, {name: list(starmap(RunAttempt, rows))})


def load_due_records(connection: sa.Connection, names: Iterable[RunName]) -> list[RunRecord]:
    """Return the executions of many runs at once. They must be marked as due."""
    by_key = {make_run_key(name): name for name in names}
    found: dict[RunName, list[RunAttempt]] = {name: [] for name in by_key.values()}
    for key, *fields in execute_in(connection, _SELECT_DUE_ATTEMPTS, by_key):
        found[by_key[key]].append(RunAttempt(*fields))
    return _make_records(connection, found)


def _make_records(
    connection: sa.Connection, found: Mapping[RunName, list[RunAttempt]]
) -> list[RunRecord]:
    keys = {make_run_key(name): name for name in found}
    facts, records = defaultdict(list), []
    for key, fact in execute_in(connection, _SELECT_FACTS, keys):
        facts[key].append(RunFact(*_decode_fact(fact)))
    for key, name in keys.items():
        found[name].sort(key=attrgetter("began_at", "try_number"))
        own = sorted(facts[key], key=attrgetter("at"))[-MAX_RUN_FACTS:]
        if found[name] or any(isinstance(fact.body, RunRow) for fact in own):
            records += split_run(name, found[name], own)
    return _add_graphs(connection, records)


def _add_graphs(connection: sa.Connection, records: list[RunRecord]) -> list[RunRecord]:
    """Give each record the latest graph that its tasks reported, or else its DAG's if that fits."""

    def list_keys(record: RunRecord) -> list[bytes]:
        digests = [fact.body for fact in reversed(record.facts) if isinstance(fact.body, str)]
        return [_hash(*record.name[:2], digest) for digest in list(dict.fromkeys(digests))[:3]]

    def find_graph(record: RunRecord, own: list[bytes]) -> DagGraph:
        if graph := next(filter(None, map(graphs.get, own)), None):
            return graph
        graph = latest.get(_hash(*record.name[:2]), {})
        return graph if all(one.task_id in graph for one in record.attempts) else {}

    keys = list(map(list_keys, records))
    graphs = _load_graphs(connection, {key for own in keys for key in own})
    pairs = list(zip(records, keys, strict=True))
    lacking = {_hash(*one.name[:2]) for one, own in pairs if not any(map(graphs.get, own))}
    latest = _load_latest_graphs(connection, lacking)
    return [record._replace(graph=find_graph(record, own)) for record, own in pairs]


def load_latest_graph(connection: sa.Connection, install: str, dag_id: str) -> DagGraph:
    """Return the graph that was last reported for a DAG."""
    return next(iter(_load_latest_graphs(connection, [_hash(install, dag_id)]).values()), {})


def _load_latest_graphs(
    connection: sa.Connection, dags: Collection[bytes]
) -> dict[bytes, DagGraph]:
    keys = dict(execute_in(connection, _SELECT_VERSIONS, dags))
    graphs = _load_graphs(connection, keys.values())
    return {dag: graphs.get(key, {}) for dag, key in keys.items()}


def _load_graphs(connection: sa.Connection, keys: Collection[bytes]) -> dict[bytes, DagGraph]:
    """Return those of which every part has come."""
    parts = defaultdict(list)
    for row in sorted(load_rows(connection, graph_parts, keys), key=lambda row: row.part):
        parts[row.key].append(row)
    graphs = {}
    for key, rows in parts.items():
        if all(row.parts == len(rows) for row in rows):
            small = len(rows) == 1 and len(rows[0].entries) < 2000
            decode = _decode_small_graph if small else _decode_large_graph
            graphs[key] = decode(tuple([row.entries for row in rows]))
    return graphs


def _decode_graph(parts: tuple[bytes, ...]) -> DagGraph:
    return build_graph([entry for part in parts for entry in _decode_entries(part)])


_decode_small_graph = lru_cache(maxsize=2048)(_decode_graph)
_decode_large_graph = lru_cache(maxsize=8)(_decode_graph)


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
) -> dict[RunName, list[tuple[RunSummary, bool]]]:
    """Return the summaries of each run's executions in order, and whether each was counted."""
    by_key, found = {make_run_key(name): name for name in names}, defaultdict(list)
    for key, summary, counted in execute_in(connection, _SELECT_PROGRESS, by_key):
        found[by_key[key]].append((_decode_summary(summary), counted))
    return found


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
