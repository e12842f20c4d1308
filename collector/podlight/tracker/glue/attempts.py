"""Decides which attempt a Glue run belongs to, and shows the run with the attempts that follow it.

A claim is only a task's word. It counts if the settings give the run's account to the task's
install or, where they give it to none, if it is the first claim and was made as the run started.
"""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import sqlalchemy as sa

from podlight.config.settings import Settings
from podlight.explain.glue import (
    describe_glue_error,
    describe_glue_run,
    describe_relation,
    has_problem,
)
from podlight.explain.sections import AttemptSection
from podlight.ledger.glue import GlueClaim, glue_claims, load_claims, load_glue_runs
from podlight.ledger.records import Change, make_key
from podlight.ledger.writer import Transaction
from podlight.model.evaluation import ClosingLine
from podlight.model.glue import GlueRun
from podlight.model.summary import Summary

_START_SLACK_SECONDS = 300
"""How far apart a run's start and the claim of the task that started it may be dated."""
ATTEMPT_SLACK_SECONDS = 60
"""How far outside its attempt a claim may be dated."""
_MOST_LINES = 8
"""An attempt remembers 32 topics of closing lines, and each run takes two."""


class FollowedRun(NamedTuple):
    """A run that an attempt follows, and the latest try of that task to do so."""

    run: GlueRun
    last_try: int


def choose_claim(run: GlueRun, claims: Iterable[GlueClaim], owned: bool) -> GlueClaim | None:
    """Return the claim of the attempt that started *run*, from *claims* in order of time.

    If *owned*, the settings name the run's install. A run never passes from one task to another.
    """
    for claim in claims:
        if claim.job != run.job or claim.run_id not in (run.run_id, run.first_run_id):
            continue
        if run.attempt:
            accepted = follows(claim, run)
        elif owned:
            accepted = claim.install == run.install
        else:
            accepted = abs(claim.at - run.started_at) <= _START_SLACK_SECONDS
        if accepted:
            return claim
    return None


def follows(claim: GlueClaim, run: GlueRun) -> bool:
    """Return whether *claim* names the run, and is by a try of the task that started it."""
    own, first = claim.attempt, run.attempt
    return (
        first is not None
        and (claim.install, claim.job) == (run.install, run.job)
        and claim.run_id in (run.run_id, run.first_run_id)
        and (own.dag_id, own.task_id) == (first.dag_id, first.task_id)
    )


def _select_own(claims: Iterable[GlueClaim], summary: Summary) -> list[GlueClaim]:
    """The executions of an attempt share a key, so their claims are told apart by time."""
    since = summary.began_at - ATTEMPT_SLACK_SECONDS
    until = (summary.ended_at or float("inf")) + ATTEMPT_SLACK_SECONDS
    return [claim for claim in claims if since <= claim.at <= until]


def _load_followed(connection: sa.Connection, claims: Sequence[GlueClaim]) -> list[FollowedRun]:
    ids = {claim.run_id for claim in claims}
    runs = {
        (run.started_at, run.run_id): run
        for column in ("run_id", "first_run_id")
        for run in load_glue_runs(connection, column, ids)
        if any(follows(claim, run) for claim in claims)
    }
    every = load_claims(connection, "run_id", ids | {run_id for _, run_id in runs})
    return [
        FollowedRun(run, max(one.attempt.try_number for one in every if follows(one, run)))
        for _, run in sorted(runs.items())
    ]


def _load_own_claims(connection: sa.Connection, summary: Summary) -> list[GlueClaim]:
    key = make_key(summary.install, summary.attempt)
    return _select_own(load_claims(connection, "key", [key]), summary)


def _describe(followed: FollowedRun, summary: Summary) -> str:
    run, last_try = followed
    relation = describe_relation(run, summary, last_try)
    return " ".join(filter(None, (describe_glue_run(run), describe_glue_error(run), *relation)))


def describe_followed_runs(
    connection: sa.Connection, settings: Settings, summary: Summary
) -> tuple[str, ...]:
    """Return a sentence for each of an attempt's first few runs. None quotes an error."""
    claims = _load_own_claims(connection, summary) if settings.glue else []
    followed = _load_followed(connection, claims) if claims else []
    return tuple(describe_glue_run(one.run) for one in followed[:_MOST_LINES])


def list_glue_lines(
    transaction: Transaction, settings: Settings, changes: Sequence[Change]
) -> Iterator[tuple[bytes, ClosingLine]]:
    """A run that was last read before the attempt ended is read again first."""
    if not settings.glue:
        return
    connection = transaction.connection
    keys = [make_key(one.summary.install, one.summary.attempt) for one in changes]
    by_key: dict[bytes, list[GlueClaim]] = {}
    for claim in load_claims(connection, "key", keys):
        by_key.setdefault(claim.key, []).append(claim)
    for key, change in zip(keys, changes, strict=True):
        claims = _select_own(by_key.get(key, ()), summary := change.summary)
        for followed in _load_followed(connection, claims)[:_MOST_LINES] if claims else ():
            run = followed.run
            if run.ended_at is None and run.checked_at < (change.progress.over_at or 0):
                wanted = glue_claims.update().filter_by(key=key, job=run.job)
                connection.execute(wanted.values(wanted_at=transaction.now))
                continue
            topic = f"glue {'ended' if run.ended_at else 'open'} {run.run_id}"
            text = f"{_describe(followed, summary)} {run.url}"
            line = ClosingLine(topic, "info", text, f"{run.cost:.2f}" if run.ended_at else topic)
            yield change.key, line._replace(level="warning") if has_problem(run, summary) else line


def list_glue_sections(
    connection: sa.Connection,
    settings: Settings,
    summary: Summary,
    now: float,
    dag_ids: tuple[str, ...] | None,
) -> Iterator[AttemptSection]:
    """A run of another install is worded as one that does not exist."""
    if not (claims := _load_own_claims(connection, summary)):
        return
    followed = _load_followed(connection, claims)
    sentences = [_describe(one, summary) for one in followed]
    runs = [one.run for one in followed]
    why = "has not been read from AWS for this task" if settings.glue else "is not tracked"
    hint = "" if settings.glue else " Set `glue.<name>.region` for the exporter."
    sentences += [
        f"The run {claim.run_id} of Glue job {claim.job} {why}.{hint}"
        for claim in claims
        if not any(follows(claim, run) for run in runs)
    ]
    yield AttemptSection(
        name="glue_runs",
        title="AWS Glue",
        sentences=sentences,
        rows=[("Console", run.url) for run in runs],
        data=runs,
        from_log=any(map(describe_glue_error, runs)),
    )
