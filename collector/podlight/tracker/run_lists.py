"""Lists runs from their stored summaries, for `podlight runs` and for the report."""

from collections.abc import Sequence

import sqlalchemy as sa

from podlight.config.settings import Settings
from podlight.explain.run import LateDag
from podlight.ledger import runs as stored
from podlight.ledger.queries import has_owner, match_dags
from podlight.ledger.runs import runs
from podlight.model.runs.record import RunSummary
from podlight.model.runs.summary import compare_run, select_usual_runs
from podlight.tracker.periods import Period
from podlight.tracker.run_loading import load_run
from podlight.tracker.runs import RunExplainer
from podlight.tracker.scope import Scope

MAX_LATE_DAGS = 5


def narrow_runs(settings: Settings, scope: Scope) -> list[sa.ColumnElement[bool]]:
    """Return *scope* as conditions on the table `runs`."""
    conditions = [match_dags(runs.c.dag_id, scope.dag_ids)]
    if scope.dag_id:
        conditions.append(runs.c.dag_id == scope.dag_id)
    if scope.installs or scope.teams:
        names = scope.installs or settings.installs
        conditions.append(runs.c.install.in_([n for n in names if scope.has_install(settings, n)]))
    if scope.owners:
        conditions.append(sa.or_(*(has_owner(runs.c.owner, one) for one in scope.owners)))
    return conditions


def list_runs(
    connection: sa.Connection,
    conditions: Sequence[sa.ColumnElement[bool]],
    only_late: bool,
    limit: int,
    now: float,
) -> list[RunSummary]:
    """A run that has not ended is compared with the usual here, as of *now*."""

    def update(run: RunSummary) -> RunSummary:
        if run.ended_at or run.cleared:
            return run
        earlier = stored.list_earlier_successes(connection, run)
        return compare_run(run, select_usual_runs(run, earlier), now)

    if not only_late:
        return list(map(update, stored.find_runs(connection, *conditions, limit=limit)))
    ended = runs.c.late_seconds.is_not(None), runs.c.ended_at.is_not(None)
    found = stored.find_runs(connection, *conditions, *ended, limit=limit)
    going = stored.find_runs(connection, *conditions, runs.c.ended_at.is_(None), limit=10_000)
    found += [run for run in map(update, going) if run.late_seconds]
    return sorted(found, key=lambda run: -run.started_at)[:limit]


def list_late_dags(
    connection: sa.Connection, settings: Settings, scope: Scope, period: Period, now: float
) -> list[LateDag]:
    """Return the DAGs whose runs that ended in *period* were late by the most time in all."""
    within = [*narrow_runs(settings, scope), runs.c.ended_at >= period.since]
    within.append(runs.c.ended_at < period.until)
    late = runs.c.late_seconds
    totals = sa.select(
        runs.c.install, runs.c.dag_id, sa.func.count(), sa.func.count(late), sa.func.sum(late)
    )
    totals = totals.where(*within).group_by("install", "dag_id").having(sa.func.count(late) > 0)
    rows = connection.execute(totals.order_by(sa.func.sum(late).desc()).limit(MAX_LATE_DAGS))
    found = []
    for install, dag_id, count, late_count, seconds in rows.all():
        select = sa.select(runs.c.summary).where(*within, late.is_not(None))
        select = select.filter_by(install=install, dag_id=dag_id).order_by(late.desc()).limit(1)
        for worst in stored.decode_runs(connection.scalars(select)):
            # The reader may not be meant to see other DAGs, so no link is followed.
            explainer = RunExplainer(connection, settings, now, lambda _: False)
            loaded = load_run(connection, worst.name, now, worst.execution)
            found.append(
                LateDag(
                    install=install,
                    dag_id=dag_id,
                    runs=count,
                    late_runs=late_count,
                    late_seconds=seconds,
                    worst_run_id=worst.run_id,
                    worst_answer=explainer.explain(loaded).answer if loaded else "",
                )
            )
    return found
