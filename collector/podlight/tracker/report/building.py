"""Adds up a period: its whole days from the daily totals, and its ends from the charges."""

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from datetime import datetime, tzinfo
from operator import attrgetter
from typing import Any, TypeVar

import sqlalchemy as sa
from msgspec.structs import replace

from podlight.config.settings import Settings
from podlight.explain.advice import shorten_advice
from podlight.explain.report import (
    ComponentRow,
    DayTotals,
    Figures,
    GroupTotals,
    PeriodTotals,
    Report,
    TaskRow,
)
from podlight.model import glue
from podlight.model.units import format_moment
from podlight.tracker.advice import advise
from podlight.tracker.cost.charges import CostDimensions, Totals, add_totals
from podlight.tracker.cost.pricing import Cost
from podlight.tracker.cost.store import BEGAN, DETAIL, KEEP_DAYS, sum_charges
from podlight.tracker.errors.listing import list_new_errors
from podlight.tracker.glue.report import build_glue_report
from podlight.tracker.history import list_slowed_tasks
from podlight.tracker.periods import Period, end_day, find_previous, start_day
from podlight.tracker.run_lists import list_late_dags
from podlight.tracker.schema import charges, days
from podlight.tracker.scope import Scope, Selection, find_team
from podlight.tracker.storage import read_time
from podlight.tracker.workers import list_workers

Key = TypeVar("Key", bound=Hashable)
Entry = tuple[CostDimensions, Totals]

_BY_COST = attrgetter("cost")
_BY_ATTEMPTS = attrgetter("attempts")
_CLOCK_SLACK_SECONDS = 60
_BRIEF_ROWS = 15


def build_report(
    connection: sa.Connection,
    settings: Settings,
    scope: Scope,
    period: Period,
    now: float,
    brief: bool = False,
) -> Report:
    reader = _TotalsQuery(connection, settings, scope, now)
    previous = reader.fit(find_previous(period, reader.zone))
    period = reader.fit(period)
    previous = previous._replace(until=min(previous.until, period.since))
    entries = [
        (CostDimensions(*names), totals)
        for names, totals in reader.add_up(period, CostDimensions._fields)
    ]
    of_tasks = [entry for entry in entries if not entry[0].component]
    of_components = [
        entry for entry in entries if entry[0].component not in ("", glue.COST_COMPONENT)
    ]

    def total_by(
        name: Callable[[CostDimensions], str], some: Iterable[Entry] = of_tasks
    ) -> list[GroupTotals]:
        shares = [
            GroupTotals(name=key, **_figure(own)) for key, own in _group(some, name).items() if key
        ]
        return sorted(shares, key=_BY_ATTEMPTS, reverse=True)

    tasks = [
        TaskRow(
            install=install,
            team=find_team(settings, install),
            dag_id=dag_id,
            task_id=task_id,
            owner=max(own, key=lambda one: (bool(one[0].owner), one[1].attempts))[0].owner,
            outcomes=_count_outcomes(own),
            **_figure(own),
        )
        for (install, dag_id, task_id), own in _group(of_tasks, lambda one: one[:3]).items()
    ]
    by_component = _group(of_components, lambda one: (one.install, one.component))
    components = [
        ComponentRow(
            install=install, team=find_team(settings, install), component=name, **_figure(own)
        )
        for (install, name), own in by_component.items()
    ]
    teams = total_by(lambda one: find_team(settings, one.install) or one.install, entries)
    advice = advise(connection, settings, scope, min(period.until, now))
    return Report(
        cluster=settings.cluster,
        scope=scope.describe(),
        currency=settings.tracker.prices.currency,
        timezone=settings.tracker.timezone,
        # PostgreSQL may show each query a later state, and the tables must add up to this.
        period=replace(reader.read_period(period), totals=Figures(**_figure(entries))),
        previous=reader.read_period(previous),
        tasks=sorted(tasks, key=_BY_COST, reverse=True)[: _BRIEF_ROWS if brief else None],
        components=sorted(components, key=_BY_COST, reverse=True),
        teams=sorted(teams, key=_BY_COST, reverse=True),
        outcomes=total_by(_name_outcome),
        pod_sizes=total_by(attrgetter("size")),
        capacity_types=total_by(attrgetter("capacity")),
        airflow_versions=total_by(attrgetter("version")),
        advice=shorten_advice(advice, _BRIEF_ROWS) if brief else advice,
        glue=build_glue_report(connection, settings, reader.selection, period, entries),
        workers=[] if brief else list_workers(connection, settings, scope, period, entries),
        late_dags=[] if brief else list_late_dags(connection, settings, scope, period, now),
        slowed_tasks=[] if brief else list_slowed_tasks(connection, settings, scope, period),
        new_errors=[] if brief else list_new_errors(connection, settings, scope, *period, now),
    )


class _TotalsQuery:
    def __init__(
        self, connection: sa.Connection, settings: Settings, scope: Scope, now: float
    ) -> None:
        self._connection = connection
        self.selection = Selection(connection, settings, scope)
        self._now = now
        self.zone = settings.tracker.load_zone()

    def fit(self, period: Period) -> Period:
        """An end that lies where only daily totals are left moves out to a midnight."""
        detail, (since, until) = read_time(self._connection, DETAIL), period
        return Period(
            start_day(since, self.zone) if since < detail else since,
            end_day(until, self.zone) if start_day(until, self.zone) < detail else until,
        )

    def add_up(self, period: Period, names: Sequence[str]) -> list[tuple[Any, Totals]]:
        """Totals by the columns in *names*. The same values may come more than once."""
        first, last = end_day(period.since, self.zone), start_day(period.until, self.zone)
        at = charges.c.at
        parts = [(charges, (at >= period.since) & (at < period.until))]
        if first < last:
            # Testing `day` too keeps a charge from counting twice after a change of time zone.
            outside = (charges.c.day < first) | (charges.c.day >= last)
            parts = [
                (charges, (at >= period.since) & (at < first) & outside),
                (days, (days.c.day >= first) & (days.c.day < last)),
                (charges, (at >= last) & (at < period.until) & outside),
            ]
        rows: list[tuple[Any, Totals]] = []
        for table, within in parts:
            rows += sum_charges(
                self._connection, table, names, [within, *self.selection.narrow(table)]
            )
        return rows

    def read_period(self, period: Period) -> PeriodTotals:
        by_date: dict[str, list[Entry]] = {}
        at = period.since
        while at < period.until:
            by_date[_name_date(at, self.zone)] = []
            at = start_day(at, self.zone, 1)
        for (day, component, state), totals in self.add_up(period, ("day", "component", "state")):
            entry = (CostDimensions("", component=component, state=state), totals)
            by_date.setdefault(_name_date(day, self.zone), []).append(entry)
        why = self._explain_gap(period)
        return PeriodTotals(
            since=period.since,
            until=period.until,
            partial=bool(why),
            why_partial=why,
            totals=Figures(**_figure([one for own in by_date.values() for one in own])),
            days=[DayTotals(date=date, **_figure(own)) for date, own in sorted(by_date.items())],
        )

    def _explain_gap(self, period: Period) -> str:
        began, kept = read_time(self._connection, BEGAN), self._now - KEEP_DAYS * 86400
        reasons = []
        if period.since < kept and began < kept:
            reasons.append("Totals are kept for 13 months.")
        elif period.since < began:
            reasons.append(f"Recording began on {format_moment(began, self.zone)}.")
        if period.until > self._now + _CLOCK_SLACK_SECONDS:
            reasons.append("The period is not over.")
        return " ".join(reasons)


def _name_date(at: float, zone: tzinfo) -> str:
    return datetime.fromtimestamp(at, zone).date().isoformat()


def _group(
    entries: Iterable[Entry], name: Callable[[CostDimensions], Key]
) -> dict[Key, list[Entry]]:
    groups: defaultdict[Key, list[Entry]] = defaultdict(list)
    for entry in entries:
        groups[name(entry[0])].append(entry)
    return groups


def _name_outcome(dimensions: CostDimensions) -> str:
    """Empty for a share of a worker's idle time, which has no outcome."""
    if dimensions.state in ("success", "skipped") or dimensions.cause in ("", dimensions.state):
        return dimensions.state
    return f"{dimensions.state}: {dimensions.cause}"


def _count_outcomes(entries: Iterable[Entry]) -> dict[str, int]:
    counts: Counter[str] = Counter()
    for dimensions, totals in entries:
        counts[_name_outcome(dimensions)] += round(totals.attempts)
    return dict((+counts).most_common())


def _figure(entries: Sequence[Entry]) -> dict[str, Any]:
    """The fields of `Figures`."""
    tasks = add_totals(totals for dimensions, totals in entries if not dimensions.component)
    others = add_totals(totals for dimensions, totals in entries if dimensions.component)
    held = tasks.held_seconds or 1
    return {
        "attempts": round(tasks.attempts),
        "failures": round(sum(one.attempts for key, one in entries if key.state == "failed")),
        "retries": round(tasks.retries),
        "run_seconds": tasks.run_seconds,
        "mean_cores": tasks.core_seconds / held,
        "mean_gib": tasks.gib_seconds / held,
        "log_bytes": round(tasks.log_bytes),
        "cost": tasks.cost + others.cost,
        **{kind: tasks.amounts.get(kind, 0.0) for kind in Cost._fields},
        "components": sum(
            amount for kind, amount in others.amounts.items() if kind != glue.COST_KIND
        ),
        "glue": tasks.amounts.get(glue.COST_KIND, 0.0) + others.amounts.get(glue.COST_KIND, 0.0),
    }
