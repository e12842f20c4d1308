import shutil
import uuid

import pytest

from podlight.agent.usage.sockets import Sockets, Traffic

UID = str(uuid.uuid4())
REMOTE, LOOPBACK, MAPPED = "0A00600A", "0100007F", "0000000000000000FFFF00000A00600A"
DEVICES = """Inter-|   Receive |  Transmit
 face |bytes packets errs drop fifo frame compressed multicast|bytes packets
    lo:     900 9 0 0 0 0 0 0 900 9 0 0 0 0 0 0
  eth0:12345678 9 0 0 0 0 0 0  70 9 0 0 0 0 0 0
"""


def write_process(proc, pid, sockets=(), uid=UID):
    """*sockets* are (peer, port, state)."""
    net = proc / str(pid) / "net"
    net.mkdir(parents=True, exist_ok=True)
    (net.parent / "cgroup").write_text(f"0::/../../pod{uid}/1a\n" if uid else "0::/init.scope\n")
    (net / "dev").write_text(DEVICES)
    now = sum(state in ("01", "08") for _, _, state in sockets)
    (net / "snmp").write_text(f"Ip: 1\nTcp: Rto\nTcp: 1 200 9 -1 {len(sockets)} 0 0 0 {now} 7\n")
    for table, width in (("tcp", 8), ("tcp6", 32)):
        rows = [
            f"   0: {'0' * width}:9C40 {peer}:{port:04X} {state} 00000000:00000000 00:00000000\n"
            for peer, port, state in sockets
            if len(peer) == width
        ]
        (net / table).write_text("  sl  local_address rem_address   st\n" + "".join(rows))


def count(sockets):
    sockets.read(UID)
    return sockets.count(UID, 0)


@pytest.fixture
def sockets(tmp_path):
    write_process(tmp_path, 1, uid=None)
    return Sockets(str(tmp_path), [5432, 6432])


def test_only_established_connections_to_database_ports_count(tmp_path, sockets):
    others = [(REMOTE, 443, "01"), (REMOTE, 5432, "06"), (REMOTE, 5432, "08")]
    write_process(tmp_path, 20, [(REMOTE, 5432, "01"), (MAPPED, 6432, "01"), *others])

    assert count(sockets) == 2
    assert sockets.read(UID) == Traffic(12345678, 70, 2)


def test_a_pooler_in_the_pod_does_not_double_the_count(tmp_path, sockets):
    write_process(tmp_path, 20, [(LOOPBACK, 6432, "01")] * 8 + [(REMOTE, 5432, "01")] * 3)

    assert count(sockets) == 8


def test_closed_connections_are_noticed_without_a_count(tmp_path, sockets):
    write_process(tmp_path, 20, [(REMOTE, 5432, "01")])
    assert sockets.read(UID).connections is None
    assert count(sockets) == 1
    write_process(tmp_path, 20)

    assert sockets.read(UID).connections == 0


def test_the_pod_that_gained_most_connections_is_counted_first(tmp_path, sockets):
    uids = {gain: str(uuid.uuid4()) for gain in (1, 8, 0)}
    for gain, uid in uids.items():
        write_process(tmp_path, 20 + gain, [(REMOTE, 5432, "01")] * gain, uid)
    for uid in uids.values():
        sockets.read(uid)

    assert sockets.list_changed(uids.values(), 0) == [uids[8], uids[1]]


def test_a_pod_that_only_replaces_its_connections_is_counted_seldom(tmp_path, sockets):
    write_process(tmp_path, 20, [(REMOTE, 443, "01")])
    count(sockets)
    write_process(tmp_path, 20, [(REMOTE, 443, "06"), (REMOTE, 5432, "01")])
    sockets.read(UID)

    assert [sockets.list_changed([UID], now) for now in (2, 60)] == [[], [UID]]


def test_connections_that_close_and_come_back_are_counted_again_at_once(tmp_path, sockets):
    held = [(REMOTE, 5432, "01")] * 8
    write_process(tmp_path, 20, held)
    count(sockets)
    for now in ([], held):
        write_process(tmp_path, 20, now)
        sockets.read(UID)

    assert sockets.list_changed([UID], 2) == [UID]


def test_a_pod_on_the_nodes_network_is_not_charged_with_it(tmp_path, sockets):
    write_process(tmp_path, 20)
    shutil.rmtree(tmp_path / "20/net")
    (tmp_path / "20/net").symlink_to(tmp_path / "1/net")

    assert sockets.read(UID) is None


def test_a_process_id_that_passed_to_another_pod_is_left(tmp_path, sockets):
    write_process(tmp_path, 20)
    assert sockets.read(UID)
    (tmp_path / "20").rename(tmp_path / "ended")
    write_process(tmp_path, 20, [(REMOTE, 5432, "01")], uid=uuid.uuid4())

    assert sockets.read(UID) is None
