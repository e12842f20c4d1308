"""Decides who holds a connection: by its tag, or by the pod that had its address at the time."""

from collections import deque
from collections.abc import Container, Iterable, Mapping
from typing import NamedTuple

from podlight.exporter.sources.databases.connections import Connection
from podlight.model.attempt import AttemptId
from podlight.model.connection_tag import parse_tag
from podlight.model.facts.pod import PodState

KEEP_SECONDS = 120
"""How long an ended pod's address is remembered, for connections that no poll has seen yet."""


class Holder(NamedTuple):
    """The install, and the component or attempt, that a connection belongs to."""

    install: str
    component: str
    attempt: AttemptId | None = None


NOBODY = Holder("", "other")


class _Lease(NamedTuple):
    """The time for which one pod had an address."""

    since: float
    until: float
    uid: str
    holder: Holder


class Addresses:
    """Knows which pod had which address when. One thread writes, and any may read."""

    def __init__(self) -> None:
        self._leases: dict[str, tuple[_Lease, ...]] = {}
        self._ended: deque[tuple[float, str]] = deque()

    def update(self, uid: str, holder: Holder, state: PodState, now: float) -> None:
        """Take in a change to a pod."""
        if state.ip:
            leases = self._leases.get(state.ip, ())
            until = next((lease.until for lease in leases if lease.uid == uid), float("inf"))
            if state.deleted or state.phase in ("Succeeded", "Failed"):
                # A finished pod's status keeps its address, though another pod may have it by now.
                exits = [one.exit.at for one in state.containers if one.exit and one.exit.at]
                running = any(one.started_at and not one.exit for one in state.containers)
                until = min(until, now if running or not exits else max(exits) + 1)
                self._ended.append((now, state.ip))
            starts = [one.started_at for one in state.containers if one.started_at]
            restarted = any(one.restarts for one in state.containers)
            since = min(starts) if starts and not restarted else state.scheduled_at or now
            others = (lease for lease in leases if lease.uid != uid)
            self._leases[state.ip] = (*others, _Lease(since, until, uid, holder))
        while self._ended and self._ended[0][0] < now - KEEP_SECONDS:
            _, ip = self._ended.popleft()
            kept = [one for one in self._leases.get(ip, ()) if one.until >= now - KEEP_SECONDS]
            if kept:
                self._leases[ip] = tuple(kept)
            else:
                self._leases.pop(ip, None)

    def end_all_but(self, uids: Container[str], now: float) -> None:
        """The other pods were deleted unseen, and their addresses may pass to anyone."""
        for ip, leases in list(self._leases.items()):
            ended = tuple(
                one if one.uid in uids else one._replace(until=min(one.until, now))
                for one in leases
            )
            if ended != leases:
                self._leases[ip] = ended
                self._ended.append((now, ip))

    def find(self, address: str, at: float) -> Holder | None:
        leases = [one for one in self._leases.get(address, ()) if one.since <= at <= one.until]
        return max(leases, key=lambda lease: lease.since).holder if leases else None


def name_holders(
    install: str,
    connections: Iterable[Connection],
    now: float,
    addresses: Addresses,
    running: Mapping[str, AttemptId],
    known: Mapping[tuple[str, str], Holder],
) -> dict[tuple[str, str], Holder]:
    """Return each connection's holder. *running* is by digest, and *known* the last answer.

    A server can keep a killed pod's connections for hours. They stay that pod's.
    """
    holders = {}
    for connection in connections:
        key = connection.key, connection.address
        holder = known.get(key, NOBODY)
        if holder == NOBODY:
            holder = addresses.find(connection.address, now - connection.age_seconds) or NOBODY
        # Two installs can run attempts of the same name, so a tag never outranks another's pod.
        tagged = running.get(parse_tag(connection.name) or "")
        if tagged and holder.install in ("", install):
            holder = Holder(install, "task", tagged)
        holders[key] = holder
    return holders
