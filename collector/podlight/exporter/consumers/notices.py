"""Raises each notice once, and gathers those that belong together into one message."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import sqlalchemy as sa
from msgspec.structs import replace

from podlight.config.settings import Settings
from podlight.config.tracker import Event, Route
from podlight.explain.profile import describe_stall
from podlight.exporter.ingest import Ingest
from podlight.exporter.isolation import isolate_failures
from podlight.exporter.metrics.self_metrics import SelfMetrics
from podlight.ledger.database import KEYS, execute_in, load_rows
from podlight.ledger.queries import find_attempts
from podlight.ledger.records import Change, make_key
from podlight.ledger.writer import Ledger, Transaction
from podlight.model.query import Query
from podlight.model.summary import Context, Summary
from podlight.tracker.errors.outages import is_platform_route, replace_outages
from podlight.tracker.errors.recording import record_failures
from podlight.tracker.errors.sharing import describe_failures
from podlight.tracker.message import Message
from podlight.tracker.notices import rules
from podlight.tracker.notices.digest import write_digest
from podlight.tracker.notices.notice import Notice, decode_notice, encode_notice, write_notice
from podlight.tracker.profiles import find_stalled
from podlight.tracker.schema import notices
from podlight.tracker.scope import route_takes
from podlight.tracker.sending import RouteClient
from podlight.tracker.storage import hash_key, keep_first_time, write_time

_SINCE = "notices"
_THRESHOLDS = ("too_long", "too_large")
_FAILURES = ("failed", "timed_out")
_WAITING = notices.c.raised_at.is_not(None)
_MARK_POSTED = notices.update().where(notices.c.key.in_(KEYS)).values(raised_at=None, notice=None)
_Found = tuple[Event, Sequence[Summary]]


def _find_key(summary: Summary) -> bytes:
    return make_key(summary.install, summary.attempt, summary.execution)


def _name_family(summary: Summary) -> bytes:
    """Return the key that the instances of a mapped task share in one run."""
    attempt = summary.attempt
    return _hash(summary, attempt.dag_id, attempt.task_id, attempt.run_id)


def _name_notice(event: Event, summary: Summary) -> bytes:
    """An attempt ends, stalls and is too long once each. A task is too large once in a run."""
    if event == "too_large":
        return _name_family(summary)
    return _hash(summary, summary.attempt, event if event == "stalled" else event == "too_long")


def _hash(summary: Summary, *parts: object) -> bytes:
    return hash_key(summary.install, *parts, *([summary.execution] if summary.execution else ()))


class Notifier:
    """Raises notices from events and from the thresholds, and posts them as digests."""

    def __init__(
        self,
        settings: Settings,
        ledger: Ledger,
        ingest: Ingest,
        stats: SelfMetrics,
        sender: RouteClient,
    ) -> None:
        self._settings = settings
        self._tracker = settings.tracker
        self._ledger = ledger
        self._ingest = ingest
        self._stats = stats
        self._sender = sender
        self.routes = {name: one for name, one in self._tracker.routes.items() if one.notices}
        with ledger.write() as transaction:
            if not self.routes:
                write_time(transaction, _SINCE, 0)
            # What ended before any route was set is history.
            self._since = keep_first_time(transaction, _SINCE) if self.routes else 0

    def consume(self, transaction: Transaction, changes: Sequence[Change]) -> None:
        found: list[_Found] = []
        history, in_time = [], []
        # This consumer may be ahead of the one that groups failures.
        record_failures(transaction, [one for one in changes if one.summary.state == "failed"])
        for change in changes:
            summary, now = change.summary, transaction.now
            if summary.ended_at is None or summary.unconfirmed:
                continue
            if summary.ended_at < self._since:
                history.append(change.key)
                continue
            limits = rules.find_limits(self._tracker.thresholds, summary)
            if not (long := rules.is_too_long(summary, limits, now)):
                in_time.append(change.key)
            if change.progress.settled:
                held = rules.measure_size([summary], self._tracker.prices, now)
                large = rules.is_too_large(held, limits)
                called: tuple[Event | None, ...] = (
                    rules.judge_end(summary),
                    "too_long" if long else None,
                    "too_large" if large else None,
                )
                found += [(event, [summary]) for event in called if event]
        # An agent that catches up reports a start long before it reports the end.
        for keys, mistaken in ((history, _THRESHOLDS), (in_time, ("too_long", "stalled"))):
            withdrawn = notices.c.attempt.in_(KEYS), _WAITING, notices.c.event.in_(mistaken)
            execute_in(transaction.connection, notices.delete().where(*withdrawn), keys)
        self._raise(transaction, found)

    def check_running(self) -> None:
        """Raise the notices of attempts that have stalled, or passed a threshold and still run."""
        if not self.routes:
            return
        families: defaultdict[tuple[object, ...], list[Summary]] = defaultdict(list)
        for one in self._ingest.snapshot.list_attempts():
            if one.intervals or one.started_at:
                ids = one.attempt.dag_id, one.attempt.task_id, one.attempt.run_id
                families[(one.install, *ids, one.execution)].append(one)
        isolate_failures(
            list(families.values()), self._check, lambda _, e: self._stats.report("thresholds", e)
        )

    def _check(self, families: Sequence[list[Summary]]) -> None:
        now, found = self._ledger.clock(), list[_Found]()
        alive = {pod.ref.uid for pod in self._ingest.open_pods()}
        for family in families:
            limits = rules.find_limits(self._tracker.thresholds, family[0])
            for one in family:
                # An old log may show a start whose end was lost.
                old = rules.is_too_long(one, limits, self._since)
                doubtful = old and not any(own.pod.uid in alive for own in one.intervals)
                if rules.is_too_long(one, limits, now) and not doubtful:
                    found.append(("too_long", [one]))
            if rules.is_too_large(rules.measure_size(family, self._tracker.prices, now), limits):
                found.append(("too_large", sorted(family, key=lambda one: one.began_at)))
        leads = {}
        if idle := [one for family in families for one in family if rules.measure_idle(one, now)]:
            with self._ledger.read() as connection:
                for stalled in find_stalled(connection, self._settings, idle, now):
                    found.append(("stalled", [stalled.summary]))
                    leads[_name_notice("stalled", stalled.summary)] = describe_stall(stalled)
        if found:
            with self._ledger.write() as transaction:
                still = self._ingest.snapshot.attempts.by_key
                found = [one for one in found if _find_key(one[1][0]) in still]
                self._raise(transaction, found, leads)

    def _raise(
        self, transaction: Transaction, found: Iterable[_Found], leads: Mapping[bytes, str] = {}
    ) -> None:
        connection, now = transaction.connection, transaction.now
        named = {_name_notice(event, some[0]): (event, some) for event, some in found}
        rows: list[dict[str, Any]] = []
        recalled: dict[tuple[str, ...], Context] = {}
        new = named.keys() - {row.key for row in load_rows(connection, notices, named)}
        ends = (some[0] for event, some in map(named.__getitem__, new) if event in _FAILURES)
        failures = describe_failures(connection, self._settings, {_find_key(s): s for s in ends})
        errors = {attempt: (group_id, text) for attempt, group_id, text in failures}
        for key in new:
            event, (summary, *others) = named[key]
            summary = _recall_context(connection, summary, recalled)
            if rules.is_silenced(summary):
                continue
            notice = write_notice(
                event, [summary, *others], self._settings, now, leads.get(key, "")
            )
            if event in _FAILURES and (error := errors.get(_find_key(summary))):
                lines = [notice.lines[0], *filter(None, [error[1]]), *notice.lines[1:]]
                notice = notice._replace(lines=lines, error_group=error[0])
            gathers = summary.attempt.map_index >= 0 and event != "too_large"
            rows.append(
                {
                    "key": key,
                    "attempt": _find_key(summary),
                    "event": event,
                    "install": summary.install,
                    "family": _name_family(summary) if gathers else None,
                    "raised_at": now,
                    "notice": encode_notice(notice),
                }
            )
        if rows:
            connection.execute(notices.insert(), rows)

    def post_digests(self) -> None:
        """Move to the outbox, as one message for each install and route, all that has waited."""
        if not self.routes:
            return
        raised, parts = notices.c.raised_at, (notices.c.install, notices.c.family)
        urgent = sa.func.max(sa.case((notices.c.event.in_(("too_long", "stalled")), 1), else_=0))
        select = sa.select(*parts, sa.func.min(raised), sa.func.max(raised), urgent)
        select = select.where(self._ledger.owned.match(notices.c.install))
        with self._ledger.read() as connection:
            groups = connection.execute(select.where(_WAITING).group_by(*parts)).all()
        if not groups:
            return
        now, quiet = self._ledger.clock(), self._tracker.gather_seconds
        busy = {
            _name_family(one)
            for one in self._ingest.snapshot.list_attempts()
            if one.attempt.map_index >= 0
        }
        ready: defaultdict[str, list[bytes]] = defaultdict(list)
        for install, family, first_at, last_at, running in groups:
            if family is None:
                if now >= first_at + quiet:
                    ready.setdefault(install, [])
            elif now >= first_at + max(self._tracker.gather_mapped_minutes * 60, quiet) or (
                now >= last_at + quiet and (running or family not in busy)
            ):
                ready[install].append(family)
        for install, families in ready.items():
            select = sa.select(notices.c.key, notices.c.family).filter_by(install=install)
            with self._ledger.read() as connection:
                waiting = connection.execute(select.where(_WAITING)).all()
            wanted = {None, *families}
            keys = [row.key for row in waiting if row.family in wanted]
            isolate_failures(keys, self._post, self._drop)

    def _post(self, keys: Sequence[bytes]) -> None:
        with self._ledger.write() as transaction:
            transaction.lock("outages")  # One error may hit the installs of several replicas.
            rows = load_rows(transaction.connection, notices, keys)
            gathered = [decode_notice(row.notice) for row in rows if row.notice]
            execute_in(transaction.connection, _MARK_POSTED, keys)
            for name, route in self.routes.items():
                own = [notice for notice in gathered if self._takes(route, notice)]
                messages: list[Message] = []
                if is_platform_route(route):
                    own, messages = replace_outages(transaction, self._settings, name, own)
                for message in [*messages, *([write_digest(own)] if own else [])]:
                    self._sender.post(transaction, name, message)

    def _drop(self, key: bytes, error: Exception) -> None:
        self._stats.report("digests", error)
        with self._ledger.write() as transaction:
            execute_in(transaction.connection, _MARK_POSTED, [key])

    def _takes(self, route: Route, notice: Notice) -> bool:
        subject = notice.event, notice.install, notice.owner, notice.tags
        return route_takes(self._settings, route, *subject, team=notice.team)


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
