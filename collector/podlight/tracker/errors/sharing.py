"""Says of one failure whether its error is new and who shares it: in a log, a notice, `explain`."""

from collections.abc import Iterator, Mapping, Sequence

import msgspec
import sqlalchemy as sa

from podlight.config.settings import Settings
from podlight.explain.errors import (
    SHARED_SECONDS,
    ErrorHistory,
    describe_failure_history,
    describe_group,
    merge_histories,
    name_error,
)
from podlight.explain.sections import AttemptSection
from podlight.ledger.database import KEYS, execute_in, load_rows
from podlight.ledger.events import closing_lines
from podlight.ledger.records import Change, make_key
from podlight.ledger.writer import Transaction
from podlight.model.evaluation import ClosingLine
from podlight.model.summary import Summary
from podlight.tracker.errors.listing import build_groups, count_groups
from podlight.tracker.errors.recording import read_history, record_failures
from podlight.tracker.errors.tables import error_attempts, error_tasks
from podlight.tracker.scope import Scope

_STEP_SECONDS = 600
"""Failures this close together share one query."""
_tasks, _failures = error_tasks.c, error_attempts.c
_SELECT_GROUPS = (
    sa.select(_failures.key, _tasks.group_id)
    .join(error_tasks, _tasks.key == _failures.entry)
    .where(_failures.key.in_(KEYS))
)
_FIRST_WITHIN = sa.select(sa.func.min(_failures.ended_at)).where(
    _failures.entry == _tasks.key,
    _failures.ended_at.between(sa.bindparam("since"), sa.bindparam("until")),
)
_SELECT_ENTRIES = sa.select(error_tasks, _FIRST_WITHIN.scalar_subquery().label("hit_at")).where(
    _tasks.group_id == sa.bindparam("group_id")
)


class _Spread:
    """One group around one time: its history in each install, and when it hit each task."""

    def __init__(self, connection: sa.Connection, group_id: str, step: int, scope: Scope) -> None:
        at = step * _STEP_SECONDS
        bounds = {"since": at - SHARED_SECONDS, "until": at + 2 * _STEP_SECONDS}
        histories: dict[str, list[ErrorHistory]] = {}
        hits = []
        self._of_task: dict[tuple[str, str, str], ErrorHistory] = {}
        dag_ids = None if scope.dag_ids is None else set(scope.dag_ids)
        for row in connection.execute(_SELECT_ENTRIES, {"group_id": group_id, **bounds}).all():
            if scope.installs and row.install not in scope.installs:
                continue
            if dag_ids is not None and row.dag_id not in dag_ids:
                continue
            task = row.install, row.dag_id, row.task_id
            self._of_task[task] = read_history(row)
            histories.setdefault(row.install, []).append(self._of_task[task])
            if row.hit_at is not None:
                hits.append((row.hit_at, task))
        self._merged = {name: merge_histories(some) for name, some in histories.items()}
        self._hits = sorted(hits)

    def describe(self, settings: Settings, summary: Summary) -> str:
        own = summary.install, summary.attempt.dag_id, summary.attempt.task_id
        since = next((at for at, task in self._hits if task != own), 0)
        history, others = self._merged[summary.install], max(len(self._hits) - 1, 0)
        # The notice follows the last try, and must say what the first try's log says.
        at, task = summary.ended_at or 0, self._of_task[own]
        began = summary.context.run_started_at or at
        times = [at, *(one for one in (task.first_at, task.returned_at) if began <= one < at)]
        return describe_failure_history(history, times, others, since, settings.tracker.load_zone())


def describe_failures(
    connection: sa.Connection,
    settings: Settings,
    summaries: Mapping[bytes, Summary],
    scope: Scope | None = None,
) -> Iterator[tuple[bytes, str, str]]:
    """Yield each recorded failure's key, its group's id and its sentences, which may be empty.

    An error is new if it is new to the attempt's install. With no *scope*, the count of other tasks
    is the whole cluster's.
    """
    spreads: dict[tuple[str, int], _Spread] = {}
    for key, group_id in execute_in(connection, _SELECT_GROUPS, summaries):
        summary = summaries[key]
        name = group_id, int((summary.ended_at or 0) // _STEP_SECONDS)
        if name not in spreads:
            spreads[name] = _Spread(connection, *name, scope or Scope())
        yield key, group_id, spreads[name].describe(settings, summary)


def list_error_lines(
    transaction: Transaction, settings: Settings, changes: Sequence[Change]
) -> Iterator[tuple[bytes, ClosingLine]]:
    """Give the closing lines. They hold counts, and no other task's name or message.

    Each says how things stood at the failure, so a log that was closed earlier gets none.
    """
    if failed := [change for change in changes if change.summary.state == "failed"]:
        record_failures(transaction, failed)
        summaries = {change.key: change.summary for change in failed}
        for row in load_rows(transaction.connection, closing_lines, list(summaries)):
            if "outcome" in msgspec.msgpack.decode(row.checksums):
                del summaries[row.key]
        for key, group_id, text in describe_failures(transaction.connection, settings, summaries):
            if text:
                yield key, ClosingLine("error", "info", text, group_id)


def list_error_sections(
    connection: sa.Connection,
    settings: Settings,
    summary: Summary,
    now: float,
    dag_ids: tuple[str, ...] | None,
) -> Iterator[AttemptSection]:
    """Give a failed attempt's group, as far as its own install and the allowed DAGs have it."""
    if summary.state != "failed" or (dag_ids is not None and summary.attempt.dag_id not in dag_ids):
        return
    scope = Scope(installs=(summary.install,), dag_ids=dag_ids)
    found = {make_key(summary.install, summary.attempt, summary.execution): summary}
    for _, group_id, text in describe_failures(connection, settings, found, scope):
        counted = count_groups(connection, settings, scope, 0, None, group_id)
        for group in build_groups(connection, settings, counted, now):
            rows = [("Error", name_error(group)), ("Group", f"{group.id} ({group.status})")]
            if summary.cause and summary.cause.frames:
                rows.append(("Raised in", " > ".join(summary.cause.frames)))
            sentences = text, describe_group(group, settings.tracker.load_zone())
            yield AttemptSection(
                name="error_group",
                title="Error group",
                sentences=list(filter(None, sentences)),
                rows=rows,
                data=group,
                from_log=True,
            )
