"""Keeps account of each attempt's lines, and reports it as `Shipped` facts."""

from collections import Counter
from collections.abc import Container, Iterable, Iterator

import msgspec

from podlight.model.attempt import AttemptId
from podlight.model.facts.shipping import Shipped
from podlight.model.origin import Origin

IDLE_SECONDS = 15
"""A stretch that no fact or container's end will close, as in a triggerer, closes when idle."""
_LONGEST_SILENCE = 7 * 86_400
_MAX_AWAITED = 2000

Place = tuple[str, str, int]
"""A pod's UID, a container and its restart count."""


class DeliveryStats(msgspec.Struct, array_like=True):
    """The account of one stretch of lines."""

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


def place_of(origin: Origin) -> Place:
    return origin.pod_uid, origin.container, origin.restart


class DeliveryTracker:
    def __init__(self, saved: Iterable[DeliveryStats] = ()) -> None:
        self._places: dict[Place, dict[AttemptId | None, DeliveryStats]] = {}
        self._changed: dict[int, DeliveryStats] = {}
        for tally in saved:
            origin = tally.origins[0]
            self._places.setdefault(place_of(origin), {})[origin.attempt] = tally
            if tally.read:
                self._note(tally)

    def __iter__(self) -> Iterator[DeliveryStats]:
        return (tally for tallies in self._places.values() for tally in tallies.values())

    def at(self, place: Place) -> list[DeliveryStats]:
        return list(self._places.get(place, {}).values())

    def find(self, origin: Origin) -> DeliveryStats | None:
        return self._places.get(place_of(origin), {}).get(origin.attempt)

    def open(self, origin: Origin, now: float) -> DeliveryStats:
        """The open stretch of an attempt's *origin*, which is begun or resumed if need be."""
        if not (tally := self.find(origin)):
            tally = DeliveryStats([origin], since=now, touched=now, read=True)
            self._places.setdefault(place_of(origin), {})[origin.attempt] = tally
        if tally.read:
            tally.read = False
            self._note(tally)
        if origin not in tally.origins:
            tally.origins.append(origin)
        tally.touched = now
        return tally

    def close(self, tally: DeliveryStats) -> None:
        if not tally.read:
            tally.read = True
            self._note(tally)

    def close_idle(self, now: float, followed: Container[Place]) -> None:
        for place, tallies in self._places.items():
            patience = _LONGEST_SILENCE if len(tallies) <= _MAX_AWAITED else IDLE_SECONDS
            for tally in tallies.values():
                if not tally.read and place not in followed:
                    tally.gap = True  # Its pod stopped being collected.
                    self.close(tally)
                elif now - tally.touched > (patience if tally.expects_end else IDLE_SECONDS):
                    self.close(tally)

    def has_news(self) -> bool:
        return bool(self._changed)

    def withhold(self, tally: DeliveryStats, reason: str, lines: int) -> None:
        if reason not in tally.withheld:
            self._note(tally)
        tally.withheld[reason] = tally.withheld.get(reason, 0) + lines

    def lose(self, tally: DeliveryStats, store: str, reason: str, lines: int) -> None:
        lost = tally.lost.setdefault(store, {})
        lost[reason] = lost.get(reason, 0) + lines
        self._note(tally)

    def mark_gap(self, tally: DeliveryStats) -> None:
        tally.gap = True
        self._note(tally)

    def reports(
        self, emptied: Iterable[Origin], waiting: Counter[Origin]
    ) -> list[tuple[Origin, Shipped]]:
        """What has changed since the last call. A delivered stretch is reported, then forgotten."""
        for origin in emptied:
            if (tally := self.find(origin)) and tally.read:
                self._note(tally)
        reports = []
        for tally in self._changed.values():
            origin = tally.origins[0]
            delivered = tally.read and not any(one in waiting for one in tally.origins)
            reports.append((origin, _describe(tally, delivered)))
            if delivered:
                del self._places[place_of(origin)][origin.attempt]
                if not self._places[place_of(origin)]:
                    del self._places[place_of(origin)]
        self._changed.clear()
        return reports

    def _note(self, tally: DeliveryStats) -> None:
        self._changed[id(tally)] = tally


def _describe(tally: DeliveryStats, delivered: bool) -> Shipped:
    return Shipped(
        container=tally.origins[0].container,
        restart=tally.origins[0].restart,
        since=tally.since,
        lines=tally.lines,
        size_bytes=tally.size,
        # Two stores that lose the same lines have not lost twice as many.
        lost=max(tally.lost.values(), key=lambda lost: sum(lost.values()), default={}),
        withheld=tally.withheld,
        gap=tally.gap,
        read=tally.read,
        delivered=delivered,
    )
