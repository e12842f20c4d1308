"""This module counts each attempt's lines, and reports the totals as `Shipped` facts."""

import operator
from collections.abc import Container, Iterable, Iterator

import msgspec

from podlight.model.attempt import AttemptId
from podlight.model.facts.shipping import Shipped
from podlight.model.origin import Origin, StoredOrigin, restore_origin, store_origin

IDLE_SECONDS = 15
"""A segment that no fact or container's end will close, as in a triggerer, closes when idle."""
_LONGEST_IDLE_SECONDS = 7 * 86_400
_MAX_AWAITED = 2000

Place = tuple[str, str, int]
"""A pod's UID, a container and its restart count."""


class DeliveryStats(msgspec.Struct):
    """These are the totals of one log segment: an attempt's lines in one container."""

    origins: list[Origin]
    """Usually one. A pod's details can change while it prints."""
    since: float
    touched: float
    lines: int = 0
    size: int = 0
    lost: dict[str, dict[str, int]] = {}
    """By store, then by reason."""
    withheld: dict[str, int] = {}
    gap: bool = False
    read: bool = False
    expects_end: bool = False


class StoredSegment(msgspec.Struct, array_like=True, gc=False):
    """This is `DeliveryStats` in a checkpoint. It is an array, so a new field goes last."""

    origins: list[StoredOrigin]
    since: float
    touched: float
    lines: int
    size: int
    lost: dict[str, dict[str, int]]
    withheld: dict[str, int]
    gap: bool
    read: bool
    expects_end: bool


_get_totals = operator.attrgetter(*StoredSegment.__struct_fields__[1:])


def place_of(origin: Origin) -> Place:
    return origin.pod_uid, origin.container, origin.restart


class DeliveryTracker:
    """It holds the segments that are not yet delivered, and knows which are to be reported."""

    def __init__(self, saved: Iterable[StoredSegment] = ()) -> None:
        self._places: dict[Place, dict[AttemptId | None, DeliveryStats]] = {}
        self._changed: dict[int, DeliveryStats] = {}
        for stored in saved:
            origins = [restore_origin(origin) for origin in stored.origins]
            stats = DeliveryStats(**{**msgspec.structs.asdict(stored), "origins": origins})
            origin = stats.origins[0]
            self._places.setdefault(place_of(origin), {})[origin.attempt] = stats
            if stats.read:
                self._mark_changed(stats)

    def __iter__(self) -> Iterator[DeliveryStats]:
        return (stats for segments in self._places.values() for stats in segments.values())

    def save(self) -> list[StoredSegment]:
        return [
            StoredSegment([store_origin(origin) for origin in stats.origins], *_get_totals(stats))
            for stats in self
        ]

    def at(self, place: Place) -> list[DeliveryStats]:
        return list(self._places.get(place, {}).values())

    def count_at(self, place: Place) -> int:
        return len(self._places.get(place, ()))

    def find(self, origin: Origin) -> DeliveryStats | None:
        return self._places.get(place_of(origin), {}).get(origin.attempt)

    def open(self, origin: Origin, now: float) -> DeliveryStats:
        """Return the open segment of an attempt's *origin*, begun or resumed if need be."""
        if not (stats := self.find(origin)):
            stats = DeliveryStats([origin], since=now, touched=now, read=True)
            self._places.setdefault(place_of(origin), {})[origin.attempt] = stats
        if stats.read:
            stats.read = False
            self._mark_changed(stats)
        if origin not in stats.origins:
            stats.origins.append(origin)
        stats.touched = now
        return stats

    def close(self, stats: DeliveryStats) -> None:
        if not stats.read:
            stats.read = True
            self._mark_changed(stats)

    def close_idle(self, now: float, followed: Container[Place]) -> None:
        for place, segments in self._places.items():
            timeout = _LONGEST_IDLE_SECONDS if len(segments) <= _MAX_AWAITED else IDLE_SECONDS
            for stats in segments.values():
                if not stats.read and place not in followed:
                    stats.gap = True  # Its pod stopped being collected.
                    self.close(stats)
                elif abs(now - stats.touched) > (timeout if stats.expects_end else IDLE_SECONDS):
                    self.close(stats)

    def has_news(self) -> bool:
        return bool(self._changed)

    def withhold(self, stats: DeliveryStats, reason: str, lines: int) -> None:
        if reason not in stats.withheld:
            self._mark_changed(stats)
        stats.withheld[reason] = stats.withheld.get(reason, 0) + lines

    def lose(self, stats: DeliveryStats, store: str, reason: str, lines: int) -> None:
        lost = stats.lost.setdefault(store, {})
        lost[reason] = lost.get(reason, 0) + lines
        self._mark_changed(stats)

    def mark_gap(self, stats: DeliveryStats) -> None:
        stats.gap = True
        self._mark_changed(stats)

    def note_drained(self, origin: Origin) -> None:
        """Note that no line of *origin* waits in the spool any more."""
        if (stats := self.find(origin)) and stats.read:
            self._mark_changed(stats)

    def take_reports(self, waiting: Container[Origin]) -> list[tuple[Origin, Shipped]]:
        """Return what has changed since the last call. A delivered segment is then forgotten."""
        reports = []
        for stats in self._changed.values():
            origin = stats.origins[0]
            delivered = stats.read and not any(one in waiting for one in stats.origins)
            reports.append((origin, _describe(stats, delivered)))
            if delivered:
                del self._places[place_of(origin)][origin.attempt]
                if not self._places[place_of(origin)]:
                    del self._places[place_of(origin)]
        self._changed.clear()
        return reports

    def _mark_changed(self, stats: DeliveryStats) -> None:
        self._changed[id(stats)] = stats


def _describe(stats: DeliveryStats, delivered: bool) -> Shipped:
    return Shipped(
        container=stats.origins[0].container,
        restart=stats.origins[0].restart,
        since=stats.since,
        lines=stats.lines,
        size_bytes=stats.size,
        # Two stores that lose the same lines have not lost twice as many.
        lost=max(stats.lost.values(), key=lambda lost: sum(lost.values()), default={}),
        withheld=stats.withheld,
        gap=stats.gap,
        read=stats.read,
        delivered=delivered,
    )
