"""Writes Glue runs to the ledger, with their charges, counts and notices, in one transaction."""

from collections.abc import Iterator, Mapping, Sequence

import sqlalchemy as sa
from msgspec.structs import replace

from podlight.config.settings import Settings
from podlight.explain.glue import link_glue_run
from podlight.exporter.ingest import Ingest
from podlight.ledger import glue as stored
from podlight.ledger.counters import Increment
from podlight.ledger.database import load_rows
from podlight.ledger.records import load_summaries, make_key
from podlight.ledger.schema import attempts, executions
from podlight.ledger.writer import Ledger, Transaction
from podlight.model.glue import COST_COMPONENT, COST_KIND, GlueRun, ReportedGlueRun
from podlight.model.metrics import Metric
from podlight.model.metrics import glue as metrics
from podlight.model.summary import Context
from podlight.tracker.cost.charges import Charge, CostDimensions, Totals
from podlight.tracker.cost.store import DETAIL, CostStore, count_difference, read_charges
from podlight.tracker.glue.attempts import ATTEMPT_SLACK_SECONDS, choose_claim, follows
from podlight.tracker.glue.notices import list_glue_events, write_glue_notice
from podlight.tracker.glue.pricing import measure_dpu_seconds, measure_runtime, price_glue_run
from podlight.tracker.glue.report import name_worker_type
from podlight.tracker.notices.notice import encode_notice
from podlight.tracker.schema import charges, notices
from podlight.tracker.storage import hash_key, keep_first_time, read_time

HISTORY_SECONDS = 7 * 86400
_TRIM_BATCH = 2000


def is_same(reported: ReportedGlueRun, run: GlueRun | None) -> bool:
    """Return whether AWS says nothing new. A change to the job leaves its ended runs alone."""
    names = "state", "ended_at", "execution_seconds", "metered_dpu_seconds", "error"
    return bool(run) and all(getattr(reported, name) == getattr(run, name) for name in names)


class GlueRecorder:
    """Records the runs of the account that the settings call *name*."""

    def __init__(self, settings: Settings, name: str, ledger: Ledger, ingest: Ingest) -> None:
        self._name = name
        self._account = settings.glue[name]
        self._currency = settings.tracker.prices.currency
        self._notifies = any(route.notices for route in settings.tracker.routes.values())
        self._store = CostStore(settings.tracker)
        self._ledger = ledger
        self._ingest = ingest
        with ledger.write() as transaction:
            self._first_start = keep_first_time(transaction, f"glue/{name}")

    def find_horizon(self, connection: sa.Connection) -> float:
        """A run that ended before this is not recorded: it is too old, or was already deleted."""
        return max(self._first_start - HISTORY_SECONDS, read_time(connection, DETAIL))

    def record(
        self, runs: Sequence[ReportedGlueRun], tags: Mapping[str, str] | None, checked_at: float
    ) -> None:
        """Take some runs of one job, the earliest first. *tags* is None if AWS refused them."""
        with self._ledger.write() as transaction:
            horizon, increments = self.find_horizon(transaction.connection), list[Increment]()
            for reported in runs:
                if reported.ended_at is None or reported.ended_at >= horizon:
                    increments += self._record(transaction, reported, tags, checked_at)
            if increments:
                self._ingest.count(transaction, increments)

    def _record(
        self,
        transaction: Transaction,
        reported: ReportedGlueRun,
        tags: Mapping[str, str] | None,
        checked_at: float,
    ) -> list[Increment]:
        connection = transaction.connection
        found = stored.load_glue_runs(
            connection, "run_id", (reported.run_id, reported.previous_run_id)
        )
        known = {one.run_id: one for one in found if one.job == reported.job}
        old = known.get(reported.run_id)
        if old and old.ended_at and (is_same(reported, old) or not reported.ended_at):
            run = old  # It keeps the prices of its day, and a stale answer does not reopen it.
        else:
            previous = known.get(reported.previous_run_id) if reported.retry else None
            run = self._measure(reported, old, previous, checked_at)
        if tags is not None:
            silenced = tags.get("remediate", "").lower() == "false"
            run = replace(run, team=tags.get("team", ""), silenced=silenced)

        claims = stored.load_claims(connection, "run_id", {run.run_id, run.first_run_id})
        if claim := choose_claim(run, claims, bool(self._account.install)):
            run = replace(run, install=claim.install, attempt=claim.attempt)
        key, task = _find_attempt(connection, run, claim.at if claim else run.started_at)
        run = self._raise_notices(transaction, run, task)
        stored.save_glue_run(connection, run, key, task.owner)
        followers = [
            (one.install, key)
            for one in claims
            if follows(one, run)
            for key, _ in _list_executions(connection, one.key)
        ]
        self._ingest.announce(transaction, followers)
        return self._charge(connection, old, run, task.owner) if run.ended_at else []

    def _measure(
        self, reported: ReportedGlueRun, old: GlueRun | None, previous: GlueRun | None, now: float
    ) -> GlueRun:
        """A retry of Glue's own belongs to whatever its *previous* run belongs to."""
        account, origin = self._account, old or previous
        runtime = measure_runtime(reported, now)
        return GlueRun(
            **{name: getattr(reported, name) for name in ReportedGlueRun.__struct_fields__},
            team=origin.team if origin else "",
            silenced=bool(origin and origin.silenced),
            notices=old.notices if old else (),
            account=self._name,
            region=account.region,
            url=link_glue_run(account.region, reported.job, reported.run_id),
            install=origin.install if origin else account.install or f"glue.{self._name}",
            attempt=origin.attempt if origin else None,
            first_run_id=origin.first_run_id if origin else reported.run_id,
            checked_at=now,
            runtime_seconds=runtime,
            wait_seconds=max((reported.ended_at or now) - reported.started_at - runtime, 0),
            dpu_seconds=measure_dpu_seconds(reported, account.prices, now),
            cost=price_glue_run(reported, account.prices, now),
            currency=self._currency,
        )

    def _raise_notices(self, transaction: Transaction, run: GlueRun, task: Context) -> GlueRun:
        """Return the run with its notices noted. One that ended before the first start has none."""
        events = [one for one in list_glue_events(run, self._account) if one not in run.notices]
        history = run.ended_at is not None and run.ended_at < self._first_start
        for event in events if self._notifies and not (history or run.silenced) else ():
            key = hash_key(COST_KIND, run.job, run.run_id, event)
            notice = encode_notice(write_glue_notice(event, run, self._account, task))
            row = {"key": key, "attempt": key, "event": event, "install": run.install}
            raised = {"raised_at": transaction.now, "notice": notice}
            transaction.connection.execute(notices.insert(), row | raised)
        return replace(run, notices=(*run.notices, *events))

    def _charge(
        self, connection: sa.Connection, old: GlueRun | None, run: GlueRun, owner: str
    ) -> list[Increment]:
        """The charge has the run's own key, so it counts once however many tries follow the run."""
        key = hash_key(COST_KIND, run.job, run.run_id)
        dimensions = CostDimensions(run.install, queue=f"{run.account}/{run.job}")
        if task := run.attempt:
            dimensions = dimensions._replace(dag_id=task.dag_id, task_id=task.task_id, owner=owner)
        else:
            dimensions = dimensions._replace(component=COST_COMPONENT)
        charge = Charge(run.ended_at or 0, dimensions, Totals(amounts={COST_KIND: run.cost}))
        saved = read_charges(connection, load_rows(connection, charges, [key]))
        new = {key: charge} if run.cost else {}
        if (before := [one.charge for one in saved.values()]) != list(new.values()):
            self._store.replace(connection, saved, new)
        counts = dict(_count(run))
        for series, amount in _count(old) if old and old.ended_at else ():
            counts[series] = counts.get(series, 0) - amount
        own = [(metric, labels, amount) for (metric, labels), amount in counts.items() if amount]
        return own + count_difference(before, new.values())


def _count(run: GlueRun) -> Iterator[tuple[tuple[Metric, tuple[str, ...]], float]]:
    names = run.install, run.account
    yield (metrics.RUNS, (*names, run.state)), 1
    yield (
        (metrics.DPU_SECONDS, (*names, name_worker_type(run), run.execution_class)),
        run.dpu_seconds,
    )
    yield (metrics.COST, (*names, "task" if run.attempt else "other")), run.cost


def _list_executions(connection: sa.Connection, first_key: bytes) -> Sequence[tuple[bytes, float]]:
    """Return the key and the beginning of each attempt that has one id, the earliest first."""
    later = connection.scalars(sa.select(executions.c.key).filter_by(first_key=first_key)).all()
    select = sa.select(attempts.c.key, attempts.c.began_at).order_by(attempts.c.began_at)
    rows = connection.execute(select.where(attempts.c.key.in_([first_key, *later])))
    return [(key, began_at) for key, began_at in rows]


def _find_attempt(
    connection: sa.Connection, run: GlueRun, at: float
) -> tuple[bytes | None, Context]:
    """Return the key and the context of the attempt that started the run, at about *at*."""
    if not run.attempt:
        return None, Context()
    key = make_key(run.install, run.attempt)
    for other, began_at in _list_executions(connection, key):
        key = other if began_at <= at + ATTEMPT_SLACK_SECONDS else key
    summary = load_summaries(connection, [key]).get(key)
    return key, summary.context if summary else Context()


def trim_glue(ledger: Ledger) -> None:
    """Delete runs when their charges go, and claims once neither attempt nor run needs them."""
    runs, claims = stored.glue_runs.c, stored.glue_claims.c
    with ledger.read() as connection:
        cutoff = read_time(connection, DETAIL)
    old = (runs.ended_at < cutoff) | (runs.ended_at.is_(None) & (runs.checked_at < cutoff))
    unused = (claims.wanted_at < cutoff) & ~sa.exists().where(runs.run_id == claims.run_id)
    for table, condition in ((stored.glue_runs, old), (stored.glue_claims, unused)):
        key, deleted = table.primary_key.columns, _TRIM_BATCH
        batch = sa.select(*key).where(condition).limit(_TRIM_BATCH).correlate(None)
        while deleted == _TRIM_BATCH:
            with ledger.write() as transaction:
                delete = table.delete().where(sa.tuple_(*key).in_(batch))
                deleted = transaction.connection.execute(delete).rowcount
