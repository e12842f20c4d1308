"""Checks every deadline, and raises a notice when one is likely to be missed and when it is."""

import fnmatch
import logging
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from glob import has_magic
from typing import NamedTuple

import msgspec
import sqlalchemy as sa

from podlight.config.settings import Settings
from podlight.config.tracker import Event
from podlight.explain.deadlines import DeadlineStatus
from podlight.explain.links import AirflowLinks, strip_login
from podlight.exporter.ingest import Ingest
from podlight.exporter.metrics.self_metrics import SelfMetrics
from podlight.ledger.database import delete_rows, load_rows, upsert
from podlight.ledger.deadlines import deadlines
from podlight.ledger.ownership import LEADER
from podlight.ledger.runs import decode_runs, runs
from podlight.ledger.writer import Ledger, Transaction
from podlight.model.deadline import DeadlineRule, parse_tag
from podlight.model.metrics import Sample
from podlight.model.metrics.baselines import DEADLINES, DEADLINES_AT_RISK
from podlight.model.units import format_count
from podlight.tracker.deadlines import DeadlineEvaluator
from podlight.tracker.finish import decode_status
from podlight.tracker.message import Message, Text
from podlight.tracker.scope import route_takes
from podlight.tracker.sending import RouteClient
from podlight.tracker.storage import hash_key

log = logging.getLogger(__name__)

REPORT_SECONDS = 20
"""A deadline counts as missed this long after it, so that a success just in time is heard of."""
CATCH_UP_SECONDS = 120
"""For so long after the exporter starts, agents may still be sending what happened before."""
MAX_TAG_RULES = 10
_MAX_SERIES = 500
_MAX_LINES = 30
_OPEN = "pending", "at_risk"
_WORDS: dict[Event, str] = {
    "deadline_at_risk": "is likely to miss its deadline",
    "deadline_missed": "missed its deadline",
}

_DagName = tuple[str, str]


class _DagLabels(NamedTuple):
    """A DAG's owner and tags, as its latest run had them."""

    started_at: float = 0
    owner: str = ""
    tags: tuple[str, ...] = ()


class _DeadlineRow(NamedTuple):
    key: bytes
    rule: bytes
    warned: bool
    status: DeadlineStatus


class DeadlineChecker:
    """`run` is a background job. A notice is posted in the transaction that stores its reason."""

    def __init__(
        self,
        settings: Settings,
        ledger: Ledger,
        ingest: Ingest,
        stats: SelfMetrics,
        sender: RouteClient,
    ) -> None:
        self._settings = settings
        self._ledger = ledger
        self._ingest = ingest
        self._stats = stats
        self._sender = sender
        self._started_at = ledger.clock()
        self._owned = ledger.owned
        self._read_at: float | None = None
        self._dags: dict[_DagName, _DagLabels] = {}
        self._wrong_tags: set[str] = set()
        self._at_risk: Mapping[_DagName, int] = {}

    def run(self) -> None:
        now, changed, found = self._ledger.clock(), [], []
        if not (owned := self._ledger.owned).has_kept(LEADER, self._owned):
            self._owned, self._started_at, self._read_at = owned, now, None
        with self._ledger.read() as connection:
            self._read_dags(connection, now)
            stored = defaultdict(list)
            for row in connection.execute(deadlines.select().where(deadlines.c.state.in_(_OPEN))):
                old = _DeadlineRow(row.key, row.rule, row.warned, decode_status(row.status))
                stored[row.rule].append(old)
            for dag, rules in self._list_rules().items():
                evaluator = DeadlineEvaluator(connection, self._settings, *dag, now)
                for rule in rules:
                    rows = stored.pop(rule_key := hash_key(dag, rule), [])
                    with self._stats.guard("deadlines"):
                        checked = self._check(connection, evaluator, rule, rule_key, rows, now)
                        changed += [row for row in checked if row not in rows]
                        found += checked
        withdrawn = [row.key for rows in stored.values() for row in rows]
        if changed or withdrawn:
            with self._ledger.write() as transaction:
                delete_rows(transaction.connection, deadlines, withdrawn)
                self._save(transaction, changed)
        at_risk: Counter[_DagName] = Counter()
        for status in (one.status for one in found):
            at_risk[status.install, status.dag_id] += status.state == "at_risk"
        self._at_risk = dict(at_risk.most_common(_MAX_SERIES))

    def _check(
        self,
        connection: sa.Connection,
        evaluator: DeadlineEvaluator,
        rule: DeadlineRule,
        rule_key: bytes,
        rows: Sequence[_DeadlineRow],
        now: float,
    ) -> list[_DeadlineRow]:
        """Evaluate the open times of one rule, and those that are new."""
        coming = {hash_key(rule_key, name): one for name, one in evaluator.list_coming(rule)}
        known = {row.key for row in load_rows(connection, deadlines, coming)}
        new = [_DeadlineRow(k, rule_key, False, one) for k, one in coming.items() if k not in known]
        catching_up = now < self._started_at + CATCH_UP_SECONDS
        checked = []
        for row in (*rows, *new):
            status = evaluator.evaluate(rule, row.status, now - REPORT_SECONDS)
            unheard = status.outlook in ("not_started", "running") and status.state != "pending"
            if not (catching_up and unheard):
                checked.append(row._replace(status=status))
        return checked

    def _read_dags(self, connection: sa.Connection, now: float) -> None:
        """Read each DAG's latest run once, and from then on the runs that run or just ended."""
        parsed = runs.c.owner != ""
        select = sa.select(runs.c.summary).where(parsed)
        if self._read_at is None:
            dag = runs.c.install, runs.c.dag_id
            latest = sa.select(*dag, sa.func.max(runs.c.started_at)).where(parsed).group_by(*dag)
            select = select.where(sa.tuple_(*dag, runs.c.started_at).in_(latest))
        else:
            recent = runs.c.ended_at >= self._read_at - CATCH_UP_SECONDS
            # The snapshot of a replica lacks the attempts of the others' installs.
            elsewhere = runs.c.ended_at.is_(None) & ~self._ledger.owned.match(runs.c.install)
            select = select.where(recent | elsewhere)
        seen = [
            (run.install, run.dag_id, _DagLabels(run.started_at, run.owner, run.tags))
            for run in decode_runs(connection.scalars(select))
        ]
        for one in self._ingest.snapshot.list_attempts():
            if (context := one.context).owner:
                at = context.run_started_at or one.began_at
                labels = _DagLabels(at, context.owner, context.tags)
                seen.append((one.install, one.attempt.dag_id, labels))
        for install, dag_id, labels in seen:
            if labels.started_at >= self._dags.get((install, dag_id), labels).started_at:
                self._dags[install, dag_id] = labels
        oldest = now - self._ledger.settings.retention_days * 86400
        self._dags = {dag: one for dag, one in self._dags.items() if one.started_at > oldest}
        self._read_at = now

    def _list_rules(self) -> dict[_DagName, set[DeadlineRule]]:
        rules: defaultdict[_DagName, set[DeadlineRule]] = defaultdict(set)
        by_id, wrong = defaultdict(list), set()
        for dag, labels in self._dags.items():
            by_id[dag[1]].append(dag)
            for tag in labels.tags:
                try:
                    if (rule := parse_tag(tag)) and len(rules[dag]) < MAX_TAG_RULES:
                        rules[dag].add(rule)
                except ValueError as error:
                    wrong.add(f"a tag of the DAG {dag[1]!r} in {dag[0]}: {error}")
        for problem in wrong - self._wrong_tags:
            log.warning("%s", problem)
        self._wrong_tags = wrong
        for one in self._settings.tracker.deadlines:
            ids = fnmatch.filter(by_id, one.dag) if has_magic(one.dag) else [one.dag]
            named = (dag for dag_id in ids for dag in by_id.get(dag_id, ()))
            matched = [dag for dag in named if fnmatch.fnmatchcase(dag[0], one.install)]
            if not (matched or has_magic(one.dag)):
                matched = [(self._guess_install(one.install), one.dag)]
            for dag in matched:
                rules[dag].update(one.list_rules())
        return rules

    def _guess_install(self, pattern: str) -> str:
        """Return the install of a DAG that has never run, or *pattern* if several fit."""
        known = {*self._settings.installs, *(install for install, _ in self._dags)}
        fitting = [name for name in known if fnmatch.fnmatchcase(name, pattern)]
        return fitting[0] if len(fitting) == 1 else pattern

    def _save(self, transaction: Transaction, changed: Sequence[_DeadlineRow]) -> None:
        rows, counts = [], []
        notices: defaultdict[tuple[str, Event], list[DeadlineStatus]] = defaultdict(list)
        for key, rule, warned, status in changed:
            if status.state == "missed":
                notices[status.install, "deadline_missed"].append(status)
            elif status.state == "at_risk" and not warned:
                notices[status.install, "deadline_at_risk"].append(status)
                warned = True
            for outcome in ("met", "missed"):
                labels = status.install, status.dag_id, outcome
                counts.append((DEADLINES, labels, float(status.state == outcome)))
            names = "install", "dag_id", "run_id", "due_at", "state"
            rows.append(
                {name: getattr(status, name) for name in names}
                | {"key": key, "rule": rule, "warned": warned}
                | {"status": msgspec.msgpack.encode(status)}
            )
        upsert(transaction.connection, deadlines, rows)
        self._ingest.count(transaction, counts)
        for (install, event), statuses in notices.items():
            for name, route in self._settings.tracker.routes.items():
                own = [
                    one
                    for one in statuses
                    for _, owner, tags in [self._dags.get((install, one.dag_id), _DagLabels())]
                    if route_takes(self._settings, route, event, install, owner, tags)
                ]
                if own:
                    self._sender.post(transaction, name, self._write_message(event, own))

    def _write_message(self, event: Event, statuses: Sequence[DeadlineStatus]) -> Message:
        first, lines = statuses[0], list[Text]()
        url = self._settings.resolve_install(first.install).airflow_url
        links = AirflowLinks(strip_login(url), "")
        for one in statuses[:_MAX_LINES]:
            lines.append(Text(f"{one.dag_id}: {one.text}"))
            if url:
                ids = {"dag_id": one.dag_id, "run_id": one.run_id}
                lines.append(
                    Text("Open in Podlight", links.link_page("run" if one.run_id else "dag", **ids))
                )
        if rest := statuses[_MAX_LINES:]:
            lines.append(Text(f"And {len(rest):,} more."))
        missed = event == "deadline_missed"
        title = f"{'.'.join(filter(None, (first.dag_id, first.task_id)))} {_WORDS[event]}"
        if len(statuses) > 1:
            title = f"{format_count(len(statuses), 'deadline')} {'missed' if missed else 'at risk'}"
        return Message(f"{first.install}: {title}", "failure" if missed else "warning", lines)

    def trim(self) -> None:
        with self._ledger.write() as transaction:
            oldest = transaction.now - self._ledger.settings.retention_days * 86400
            over = deadlines.c.state.in_(("met", "missed")), deadlines.c.due_at < oldest
            transaction.connection.execute(deadlines.delete().where(*over))

    def samples(self) -> Iterator[Sample]:
        for dag, count in self._at_risk.items():
            yield DEADLINES_AT_RISK, dag, count
