"""Books Airflow's own pods by the hour. An hour is booked again if a stay in it is heard of."""

import math
from collections.abc import Callable, Iterable, Sequence

import msgspec
import sqlalchemy as sa

from podlight.ledger.database import upsert
from podlight.ledger.records import Change, load_pods, make_pod_key
from podlight.ledger.schema import pods
from podlight.ledger.writer import Ledger, Transaction
from podlight.model.record import PodRecord
from podlight.model.summary import Summary
from podlight.tracker.cost.charges import Charge, head_attempt
from podlight.tracker.cost.pricing import HOUR, measure_stay
from podlight.tracker.cost.sharing import SharedPodInterval, divide_cost, find_placement
from podlight.tracker.cost.store import DETAIL, CostStore, count_cost, read_heading, read_totals
from podlight.tracker.schema import charges, meters, visits
from podlight.tracker.storage import hash_key, load_rows, read_time, write_time

LAG_SECONDS = 300
"""Counters cannot be amended, so an hour waits this long for its last facts."""
_REFRESH_SECONDS = 300
_HOURS_AT_ONCE = 48
_SWEPT = "swept"
_decode_visit = msgspec.msgpack.Decoder(SharedPodInterval).decode


def _start_hour(at: float) -> float:
    return at // HOUR * HOUR


class SharedPodAllocator:
    def __init__(
        self, ledger: Ledger, books: CostStore, open_attempts: Callable[[], Iterable[Summary]]
    ) -> None:
        self._ledger = ledger
        self._books = books
        self._open_attempts = open_attempts
        self._refreshed_at = 0.0

    def note_changes(self, transaction: Transaction, changes: Sequence[Change]) -> None:
        rows, earliest = {}, dict[str, float]()
        for change in changes:
            for stay in change.summary.stays:
                host = change.pods.get(stay.pod.uid)
                if stay.role != "shared" or stay.until is None or not host:
                    continue
                pod = make_pod_key(host.install, stay.pod.uid)
                since, _, _, used, _ = measure_stay(stay, self._books.prices, stay.until)
                visit = SharedPodInterval(
                    head_attempt(change.summary, stay), since, stay.until, *used[:2]
                )
                key, packed = hash_key(change.key, since), msgspec.msgpack.encode(visit)
                rows[key] = {"key": key, "pod": pod, "until": stay.until, "visit": packed}
                earliest[pod] = min(_start_hour(since), earliest.get(pod, math.inf))
        upsert(transaction.connection, visits, list(rows.values()))
        for pod, hour in earliest.items():
            passed = meters.update().where(meters.c.key == pod, meters.c.booked_to > hour)
            transaction.connection.execute(passed.values(booked_to=hour, done=False))

    def run(self) -> None:
        """Book each pod up to now. For one that simply runs on, every few minutes is enough."""
        began = self._ledger.clock()
        unfinished = sa.select(meters.c.key).where(~meters.c.done, pods.c.key == meters.c.key)
        if began - self._refreshed_at < _REFRESH_SECONDS:
            behind = meters.c.booked_to < _start_hour(began)
            unfinished = unfinished.where(behind | pods.c.ended_at.is_not(None))
        else:
            self._refreshed_at = began
        with self._ledger.read() as connection:
            swept_at = read_time(connection, _SWEPT)
            keys = set(connection.scalars(unfinished))
            unmetered = sa.select(pods.c.key).where(
                pods.c.component != "task", ~sa.exists().where(meters.c.key == pods.c.key)
            )
            for when in (pods.c.ended_at.is_(None), pods.c.ended_at >= swept_at - HOUR):
                keys.update(connection.scalars(unmetered.where(when)))
        busy_since: dict[str, float] = {}
        for summary in self._open_attempts():
            for stay in summary.stays:
                if stay.role == "shared" and stay.since and stay.until is None:
                    key = make_pod_key(summary.install, stay.pod.uid)
                    busy_since[key] = min(stay.since, busy_since.get(key, math.inf))
        for key in sorted(keys):
            with self._ledger.write() as transaction:
                pod = load_pods(transaction.connection, [key]).get(key)
                if pod and pod.ref.node:
                    self._advance(transaction, key, pod, busy_since.get(key, math.inf))
        with self._ledger.write() as transaction:
            write_time(transaction, _SWEPT, began)

    def _advance(self, transaction: Transaction, key: str, pod: PodRecord, busy: float) -> None:
        connection, now = transaction.connection, transaction.now
        # A pod that is older than Podlight's first sight of it is not charged for that past.
        since, until = max(find_placement(pod), pod.first_at), min(pod.ended_at or now, now)
        meter = load_rows(connection, meters, [key]).get(key)
        intact = _start_hour(read_time(connection, DETAIL)) + HOUR
        hour = max(
            min(meter.booked_to, _start_hour(until)) if meter else 0, _start_hour(since), intact
        )
        stop = min(until, hour + _HOURS_AT_ONCE * HOUR)
        self._book(connection, key, pod, hour, since, stop)

        quiet_to = min(now - LAG_SECONDS, busy)
        done = pod.ended_at is not None and stop == until <= quiet_to
        booked_to = _start_hour(stop) + (HOUR if done else 0)
        counted_to = meter.counted_to if meter else 0
        count_to = max(counted_to, booked_to if done else _start_hour(min(stop, quiet_to)))
        hours = (charges.c.pod == key, charges.c.at >= counted_to, charges.c.at < count_to)
        for row in connection.execute(charges.select().where(*hours)):
            count_cost(transaction.counters, read_heading(row), read_totals(row))
        state = {"key": key, "booked_to": booked_to, "counted_to": count_to, "done": done}
        upsert(connection, meters, [state])

    def _book(
        self,
        connection: sa.Connection,
        key: str,
        pod: PodRecord,
        hour: float,
        since: float,
        until: float,
    ) -> None:
        """Replace the pod's charges from *hour* on."""
        select = sa.select(visits.c.visit).where(visits.c.pod == key, visits.c.until > hour)
        hosted = list(map(_decode_visit, connection.scalars(select)))
        rows = connection.execute(
            charges.select().where(charges.c.pod == key, charges.c.at >= hour)
        )
        old, new = {row.key: row for row in rows}, {}
        while (start := max(hour, since)) < (end := min(hour + HOUR, until)):
            for heading, totals in divide_cost(pod, start, end, hosted, self._books.prices).items():
                new[hash_key(key, hour, heading)] = Charge(start, heading, totals, pod=key)
            hour += HOUR
        self._books.replace(connection, old, new)
