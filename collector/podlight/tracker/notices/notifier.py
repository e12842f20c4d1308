"""Raises each notice once, and gathers those that belong together into one message."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import msgspec
import sqlalchemy as sa
from msgspec.structs import replace

from podlight.config.settings import Settings
from podlight.config.tracker import Event, Route
from podlight.ledger.queries import find_attempts
from podlight.ledger.records import Change, make_key
from podlight.ledger.writer import Ledger, Transaction
from podlight.model.query import Query
from podlight.model.record import PodRecord
from podlight.model.summary import Context, Summary
from podlight.tracker.notices import events
from podlight.tracker.notices.digest import write_digest
from podlight.tracker.notices.notice import Notice, write_notice
from podlight.tracker.schema import notices
from podlight.tracker.scope import scope_route
from podlight.tracker.sending import RouteClient
from podlight.tracker.storage import (
    hash_key,
    keep_first_time,
    load_rows,
    match_keys,
    write_time,
)

_SINCE = "notices"
_THRESHOLDS = ("too_long", "too_large")
_WAITING = notices.c.raised_at.is_not(None)
_decode = msgspec.msgpack.Decoder(Notice).decode
_Found = tuple[Event, Sequence[Summary]]


def _name_family(summary: Summary) -> bytes:
    attempt = summary.attempt
    return hash_key(summary.install, attempt.dag_id, attempt.task_id, attempt.run_id)


def _name_notice(event: Event, summary: Summary) -> bytes:
    """An attempt ends once and is too long once. A task is too large once in a run."""
    if event == "too_large":
        return _name_family(summary)
    return hash_key(summary.install, summary.attempt, event == "too_long")


class Notifier:
    def __init__(
        self,
        settings: Settings,
        ledger: Ledger,
        sender: RouteClient,
        open_attempts: Callable[[], Iterable[Summary]],
        open_pods: Callable[[], Iterable[PodRecord]],
    ) -> None:
        self._settings = settings
        self._tracker = settings.tracker
        self._ledger = ledger
        self._sender = sender
        self._open_attempts = open_attempts
        self._open_pods = open_pods
        self.routes = {name: one for name, one in self._tracker.routes.items() if one.notices}
        with ledger.write() as transaction:
            if not self.routes:
                write_time(transaction, _SINCE, 0)
            # What ended before any route was set is history.
            self._since = keep_first_time(transaction, _SINCE) if self.routes else 0

    def note_changes(self, transaction: Transaction, changes: Sequence[Change]) -> None:
        found: list[_Found] = []
        history, in_time = [], []
        for change in changes:
            summary, now = change.summary, transaction.now
            if summary.ended_at is None:
                continue
            if summary.ended_at < self._since:
                history.append(change.key)
                continue
            limits = events.find_limits(self._tracker.thresholds, summary)
            if not (long := events.is_too_long(summary, limits, now)):
                in_time.append(change.key)
            if change.progress.settled:
                held = events.measure_hold([summary], self._tracker.prices, now)
                large = events.is_too_large(held, limits)
                called: tuple[Event | None, ...] = (
                    events.judge_end(summary),
                    "too_long" if long else None,
                    "too_large" if large else None,
                )
                found += [(event, [summary]) for event in called if event]
        # An agent that catches up tells of a start long before it tells of the end.
        for keys, mistaken in ((history, _THRESHOLDS), (in_time, ("too_long",))):
            for chunk in match_keys(notices.c.attempt, keys):
                withdrawn = notices.delete().where(chunk, _WAITING, notices.c.event.in_(mistaken))
                transaction.connection.execute(withdrawn)
        self._raise(transaction, found)

    def check_running(self) -> None:
        """Raise the notices of attempts that have passed a threshold and still run."""
        now, found = self._ledger.clock(), list[_Found]()
        alive = {pod.ref.uid for pod in self._open_pods()}
        families: defaultdict[tuple[str, ...], list[Summary]] = defaultdict(list)
        for summary in self._open_attempts():
            if summary.stays or summary.started_at:
                attempt = summary.attempt
                name = (summary.install, attempt.dag_id, attempt.task_id, attempt.run_id)
                families[name].append(summary)
        for family in families.values():
            limits = events.find_limits(self._tracker.thresholds, family[0])
            for one in family:
                # An old log may show a start whose end was lost.
                old = events.is_too_long(one, limits, self._since)
                doubtful = old and not any(stay.pod.uid in alive for stay in one.stays)
                if events.is_too_long(one, limits, now) and not doubtful:
                    found.append(("too_long", [one]))
            if events.is_too_large(events.measure_hold(family, self._tracker.prices, now), limits):
                found.append(("too_large", sorted(family, key=lambda one: one.began_at)))
        if found:
            with self._ledger.write() as transaction:
                still = {(one.install, one.attempt) for one in self._open_attempts()}
                found = [one for one in found if (one[1][0].install, one[1][0].attempt) in still]
                self._raise(transaction, found)

    def _raise(self, transaction: Transaction, found: Iterable[_Found]) -> None:
        connection, now = transaction.connection, transaction.now
        named = {_name_notice(event, some[0]): (event, some) for event, some in found}
        rows: list[dict[str, Any]] = []
        recalled: dict[tuple[str, ...], Context] = {}
        for key in named.keys() - load_rows(connection, notices, named).keys():
            event, (summary, *others) = named[key]
            summary = _recall_context(connection, summary, recalled)
            if events.is_silenced(summary):
                continue
            notice = write_notice(event, [summary, *others], self._settings, now)
            gathers = summary.attempt.map_index >= 0 and event != "too_large"
            rows.append(
                {
                    "key": key,
                    "attempt": make_key(summary.install, summary.attempt),
                    "event": event,
                    "install": summary.install,
                    "family": _name_family(summary) if gathers else None,
                    "raised_at": now,
                    "notice": msgspec.msgpack.encode(notice),
                }
            )
        if rows:
            connection.execute(notices.insert(), rows)

    def post_gathered(self) -> None:
        """Move to the outbox, as one message for each install and route, all that has waited."""
        raised, parts = notices.c.raised_at, (notices.c.install, notices.c.family)
        urgent = sa.func.max(sa.case((notices.c.event == "too_long", 1), else_=0))
        select = sa.select(*parts, sa.func.min(raised), sa.func.max(raised), urgent)
        with self._ledger.read() as connection:
            groups = connection.execute(select.where(_WAITING).group_by(*parts)).all()
        if not groups:
            return
        now, quiet = self._ledger.clock(), self._tracker.gather_seconds
        busy = {_name_family(one) for one in self._open_attempts() if one.attempt.map_index >= 0}
        ripe: defaultdict[str, list[bytes]] = defaultdict(list)
        for install, family, first_at, last_at, running in groups:
            if family is None:
                if now >= first_at + quiet:
                    ripe.setdefault(install, [])
            elif now >= first_at + max(self._tracker.gather_mapped_minutes * 60, quiet) or (
                now >= last_at + quiet and (running or family not in busy)
            ):
                ripe[install].append(family)
        for install, families in ripe.items():
            with self._ledger.write() as transaction:
                self._post(transaction, install, families)

    def _post(self, transaction: Transaction, install: str, families: list[bytes]) -> None:
        connection, gathered = transaction.connection, list[Notice]()
        for chunk in (notices.c.family.is_(None), *match_keys(notices.c.family, families)):
            wanted = (_WAITING, notices.c.install == install, chunk)
            gathered += map(_decode, connection.scalars(sa.select(notices.c.notice).where(*wanted)))
            connection.execute(notices.update().where(*wanted).values(raised_at=None, notice=None))
        for name, route in self.routes.items():
            if own := [notice for notice in gathered if self._takes(route, notice)]:
                self._sender.post(transaction, name, write_digest(own))

    def _takes(self, route: Route, notice: Notice) -> bool:
        scope = scope_route(route)
        return (
            notice.event in route.notices
            and scope.has_install(self._settings, notice.install)
            and scope.has_owner(notice.owner)
            and (not route.tags or not set(route.tags).isdisjoint(notice.tags))
        )


def _recall_context(
    connection: sa.Connection, summary: Summary, recalled: dict[tuple[str, ...], Context]
) -> Summary:
    """An attempt that never parsed its DAG has the owner and tags of the task's last success."""
    if summary.context.owner:
        return summary
    name = (summary.install, summary.attempt.dag_id, summary.attempt.task_id)
    if name not in recalled:
        query = Query(install=name[0], dag_id=name[1], task_id=name[2], state="success", limit=1)
        recalled[name] = next((one.context for one in find_attempts(connection, query)), Context())
    known = recalled[name]
    tags = summary.context.tags or known.tags
    return replace(summary, context=replace(summary.context, owner=known.owner, tags=tags))
