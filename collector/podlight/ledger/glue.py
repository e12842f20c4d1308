"""Stores AWS Glue runs, and the claims of the attempts that say they follow them."""

from collections.abc import Collection, Iterable
from typing import NamedTuple

import msgspec
import sqlalchemy as sa

from podlight.ledger.database import KEYS, execute_in, upsert
from podlight.ledger.records import make_key
from podlight.ledger.schema import metadata
from podlight.ledger.writer import Transaction
from podlight.model.attempt import AttemptId
from podlight.model.facts import Fact
from podlight.model.facts.glue import GlueRunFollowed
from podlight.model.glue import GlueRun

MAX_CLAIMS = 100
"""Of one attempt. Any more are ignored."""
_MAX_NAME = 255
"""AWS's own limit, for a job's name and for a run's id."""

glue_runs = sa.Table(
    "glue_runs",
    metadata,
    sa.Column("run_id", sa.Text, primary_key=True),
    sa.Column("job", sa.Text, primary_key=True),
    sa.Column("first_run_id", sa.Text, nullable=False),
    sa.Column("account", sa.Text, nullable=False),
    sa.Column("install", sa.Text, nullable=False),
    sa.Column("dag_id", sa.Text, nullable=False),
    sa.Column("task_id", sa.Text, nullable=False),
    sa.Column("owner", sa.Text, nullable=False),
    sa.Column("team", sa.Text, nullable=False),
    sa.Column("attempt", sa.LargeBinary),
    sa.Column("state", sa.Text, nullable=False),
    sa.Column("started_at", sa.Double, nullable=False),
    sa.Column("ended_at", sa.Double),
    sa.Column("checked_at", sa.Double, nullable=False),
    sa.Column("cost", sa.Double, nullable=False),
    sa.Column("record", sa.LargeBinary, nullable=False),
    sa.Index("glue_runs_job", "account", "job", "started_at"),
    sa.Index("glue_runs_first", "first_run_id"),
    sa.Index("glue_runs_attempt", "attempt"),
    sa.Index("glue_runs_started", "started_at"),
    sa.Index("glue_runs_ended", "ended_at"),
)
"""Each `GlueRun`. `attempt` is the key of the attempt that started it."""

glue_claims = sa.Table(
    "glue_claims",
    metadata,
    sa.Column("key", sa.LargeBinary, primary_key=True),
    sa.Column("run_id", sa.Text, primary_key=True),
    sa.Column("job", sa.Text, primary_key=True),
    sa.Column("install", sa.Text, nullable=False),
    sa.Column("attempt", sa.LargeBinary, nullable=False),
    sa.Column("at", sa.Double, nullable=False),
    sa.Column("wanted_at", sa.Double, nullable=False),
    sa.Index("glue_claims_run", "run_id"),
    sa.Index("glue_claims_wanted", "wanted_at"),
)
"""Each `GlueClaim`. `wanted_at` is when the exporter last needed the run's present state."""

_decode_run = msgspec.msgpack.Decoder(GlueRun).decode
_decode_attempt = msgspec.msgpack.Decoder(AttemptId).decode
_encode = msgspec.msgpack.Encoder().encode


class GlueClaim(NamedTuple):
    """An attempt's word that it follows a run. By itself it gives no right to that run."""

    key: bytes
    """The key of the first execution of the attempt."""
    run_id: str
    job: str
    install: str
    attempt: AttemptId
    at: float


def save_claims(transaction: Transaction, facts: Iterable[Fact]) -> None:
    """Store those of *facts* that name a Glue run. Of a claim that comes twice, keep the first."""
    for fact in facts:
        if type(body := fact.body) is not GlueRunFollowed or not fact.attempt:
            continue
        if not (0 < len(body.job) <= _MAX_NAME and 0 < len(body.run_id) <= _MAX_NAME):
            continue
        key, connection = make_key(fact.install, fact.attempt), transaction.connection
        select = sa.select(*glue_claims.c["run_id", "job", "at"]).filter_by(key=key)
        known = {(run_id, job): at for run_id, job, at in connection.execute(select)}
        if (body.run_id, body.job) in known or len(known) < MAX_CLAIMS:
            at = min(fact.at, known.get((body.run_id, body.job), fact.at))
            row = {"key": key, "run_id": body.run_id, "job": body.job, "install": fact.install}
            rest = {"attempt": _encode(fact.attempt), "at": at, "wanted_at": transaction.now}
            upsert(connection, glue_claims, [row | rest])


def load_claims(
    connection: sa.Connection, column: str, values: Collection[str] | Collection[bytes]
) -> list[GlueClaim]:
    """Return the claims that have one of *values* in *column*, the earliest first."""
    select = sa.select(*glue_claims.c[GlueClaim._fields]).where(glue_claims.c[column].in_(KEYS))
    claims = (
        GlueClaim(key, run_id, job, install, _decode_attempt(attempt), at)
        for key, run_id, job, install, attempt, at in execute_in(connection, select, values)
    )
    return sorted(claims, key=lambda claim: (claim.at, claim.key))


def read_glue_runs(connection: sa.Connection, select: sa.Select[bytes]) -> Iterable[GlueRun]:
    """Decode the records that *select* gives, one at a time."""
    return map(_decode_run, connection.scalars(select))


def load_glue_runs(connection: sa.Connection, column: str, ids: Collection[str]) -> list[GlueRun]:
    """Return the runs that have one of *ids* in *column*."""
    select = sa.select(glue_runs.c.record).where(glue_runs.c[column].in_(KEYS))
    return [_decode_run(record) for (record,) in execute_in(connection, select, ids)]


def save_glue_run(connection: sa.Connection, run: GlueRun, key: bytes | None, owner: str) -> None:
    """*key* and *owner* are those of the attempt that started it."""
    row = msgspec.structs.asdict(run) | {"attempt": key, "owner": owner, "record": _encode(run)}
    row |= {name: getattr(run.attempt, name, "") for name in ("dag_id", "task_id")}
    upsert(connection, glue_runs, [row])


def sum_glue_cost(connection: sa.Connection, keys: Collection[bytes]) -> list[float]:
    """Return amounts that add up to the cost of the runs which these attempts started."""
    if not connection.execute(sa.select(glue_runs.c.run_id).limit(1)).first():
        return []
    select = sa.select(glue_runs.c.cost).where(glue_runs.c.attempt.in_(KEYS))
    return [cost for (cost,) in execute_in(connection, select, keys)]
