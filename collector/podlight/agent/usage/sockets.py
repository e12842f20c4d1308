"""Reads a pod's network through any one of its processes. That takes no privilege."""

import os
import re
from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

from podlight.agent.usage.cgroups import find_pod_uid, read_file

RECOUNT_SECONDS = 30
"""For a pod that opens connections, though it has as many as when they were last counted."""

# The peer's address and port, and the state: 01 is established and 08 half closed.
_SOCKET = re.compile(rb": [0-9A-F]+:[0-9A-F]{4} ([0-9A-F]+):([0-9A-F]{4}) (0[18]) ")
# Addresses are in little-endian words: 127.x.x.x, the same mapped to IPv6, and ::1.
_LOOPBACK = re.compile(rb"(0{16}FFFF0000)?[0-9A-F]{6}7F|0{24}01000000")


class Traffic(NamedTuple):
    """A pod's network at one moment."""

    received_bytes: int
    sent_bytes: int
    connections: int | None
    """To databases, as last counted. None before that."""


class _Tcp(NamedTuple):
    """These are a network's counts of TCP connections to any port."""

    opened: int
    open: int


_NO_TCP = _Tcp(0, 0)


@dataclass(slots=True)
class _Network:
    folder: str
    inode: int
    tcp: _Tcp = _NO_TCP
    counted_tcp: _Tcp = _NO_TCP
    counted_at: float | None = None
    connections: int | None = None


class Sockets:
    """Reads the traffic and counts the database connections of the node's pods."""

    def __init__(self, proc_dir: str, database_ports: Iterable[int]) -> None:
        self._proc = proc_dir
        self._ports = frozenset(b"%04X" % port for port in database_ports)
        self._owners: dict[str, str | None] = {}
        self._networks: dict[str, _Network] = {}
        self._listed = False

    def is_readable(self) -> bool:
        """Return whether other pods' processes can be seen at all."""
        return _identify(f"{self._proc}/1/net") is not None

    def expire(self) -> None:
        """Let the next `read` look for new processes. One look serves a whole round of pods."""
        self._listed = False

    def forget(self, uid: str) -> None:
        self._networks.pop(uid, None)

    def read(self, uid: str) -> Traffic | None:
        """Return the pod's traffic, or None if it has no process or uses the node's network."""
        network = self._networks.get(uid)
        if not network or _identify(network.folder) != network.inode:
            network = self._find_network(uid)
        if not network or not (devices := read_file(f"{network.folder}/dev")):
            return None
        self._networks[uid] = network
        tcp = read_file(f"{network.folder}/snmp").rpartition(b"\nTcp: ")[2].split(None, 9)
        if len(tcp) > 8:
            network.tcp = _Tcp(int(tcp[4]), int(tcp[8]))
            if network.tcp.open <= (network.connections or 0):
                network.connections = network.tcp.open
            if network.tcp.open < network.counted_tcp.open:
                # Some have closed, so a rise from here needs a new count.
                network.counted_tcp = _Tcp(-1, network.tcp.open)
        return Traffic(*_add_devices(devices), network.connections)

    def list_changed(self, uids: Iterable[str], now: float) -> list[str]:
        """Return the pods that are worth a `count` since their last `read`, most changed first."""
        needs = {}
        for uid in uids:
            if (one := self._networks.get(uid)) and one.tcp.open and one.tcp != one.counted_tcp:
                age = 0 if one.counted_at is None else now - one.counted_at
                needs[uid] = abs(one.tcp.open - one.counted_tcp.open) + age / RECOUNT_SECONDS
        return sorted((uid for uid in needs if needs[uid] >= 1), key=lambda uid: -needs[uid])

    def count(self, uid: str, now: float) -> int | None:
        """Count a pod's database connections. The kernel walks the whole node's table for it."""
        network = self._networks.get(uid)
        if not network or _identify(network.folder) != network.inode:
            return None
        sockets: list[tuple[bytes, bytes, bytes]] = []
        for table in ("tcp", "tcp6"):
            if len(sockets) < network.tcp.open:
                sockets += _SOCKET.findall(read_file(f"{network.folder}/{table}"))
        peers = [peer for peer, port, state in sockets if port in self._ports and state == b"01"]
        local = sum(1 for peer in peers if _LOOPBACK.fullmatch(peer))
        # Through a pooler or a proxy in the pod itself, a connection shows on both its sides.
        network.connections = max(local, len(peers) - local)
        network.counted_tcp, network.counted_at = network.tcp, now
        return network.connections

    def _find_network(self, uid: str) -> _Network | None:
        if not self._listed:
            self._list_processes()
        node = _identify(f"{self._proc}/1/net")
        for pid, owner in self._owners.items():
            if owner == uid and self._find_owner(pid) == uid:
                folder = f"{self._proc}/{pid}/net"
                if node and (inode := _identify(folder)) and inode != node:
                    return _Network(folder, inode)
        return None

    def _list_processes(self) -> None:
        self._listed = True
        known = self._owners
        self._owners = {
            pid: known[pid] if pid in known else self._find_owner(pid)
            for pid in (os.listdir(self._proc) if self.is_readable() else ())
            if pid.isdigit()
        }

    def _find_owner(self, pid: str) -> str | None:
        return find_pod_uid(read_file(f"{self._proc}/{pid}/cgroup").decode("latin-1"))


def _identify(folder: str) -> int | None:
    """Each network namespace has its own inodes here, while `ns/net` is closed to us."""
    try:
        return os.stat(f"{folder}/dev").st_ino
    except OSError:
        return None


def _add_devices(table: bytes) -> tuple[int, int]:
    rows = [line.replace(b":", b" ").split() for line in table.splitlines()[2:]]
    rows = [row for row in rows if row[0] != b"lo"]
    return sum(int(row[1]) for row in rows), sum(int(row[9]) for row in rows)
