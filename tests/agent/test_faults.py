"""A real agent process, when it, its disk or its stores fail."""

import os
import random
import resource
import signal
import socket
import time

import pytest

from podlight.agent.spool import sealed
from podlight.model.facts.shipping import Shipped
from tests.servers.store import Fault
from tests.support.node import attempt
from tests.support.waiting import wait_for


def noise(count, chance=random.Random(1)):  # noqa: B008 (one seeded source for all calls)
    return [chance.randbytes(100).hex() for _ in range(count)]


def spool_in_outage(node, loki, *logs):
    """Leave the lines of *logs* in the spool of a stopped agent."""
    loki.outage = Fault(503)
    agent = node.start(loki={"url": loki.url}, agent={"drain_seconds": 0.5})
    for log in logs:
        before = agent.metric("lines_read_total")
        log.print(f"from {log.pod['metadata']['name']}")
        wait_for(lambda before=before: agent.metric("lines_read_total") > before)
    agent.stop()
    loki.outage = None
    return sorted((node.state_dir / "agent/spool/loki.airflow").iterdir())


def test_kill_9_in_an_outage_loses_nothing_that_was_spooled_or_is_on_disk(node, splunk):
    chance = random.Random(7)
    settings = {"splunk": {"url": splunk.url, "token": "hec-token"}}
    splunk.outage = Fault(503)
    lasting, printed = node.task("lasting"), []
    for turn in range(5):
        agent = node.start(**settings)
        brief = node.task(f"brief-{turn}")
        brief.print("one", "two")
        agent.wait_until_held(brief)
        node.delete(brief)
        wait_for(lambda: any(f.body.read for f in node.facts.of(Shipped, attempt(f"brief-{turn}"))))  # noqa: B023
        for _ in range(chance.randrange(1, 20)):
            printed += (lines := noise(chance.choice([1, 50, 700])))
            lasting.print(*lines)
            time.sleep(chance.random() / 50)
        agent.kill()
        lasting.rotate(keep=10)

    splunk.outage = None
    node.finish(lasting)
    node.start(**settings)
    assert node.facts.delivered(attempt("lasting")).lines == len(printed)
    assert splunk.lines(task_id="lasting") == printed
    for turn in range(5):
        assert not node.facts.delivered(attempt(f"brief-{turn}")).gap
        assert splunk.lines(task_id=f"brief-{turn}") == ["one", "two"]


def test_facts_outlast_an_outage_of_the_exporter(node, loki):
    node.facts.down = True
    agent = node.start(loki={"url": loki.url})
    log = node.task("gone")
    log.print("line")
    agent.wait_until_held(log)
    node.delete(log)
    wait_for(lambda: loki.lines() and agent.metric("logs", state="followed") == 0)
    agent.kill()
    node.facts.down = False
    node.start(loki={"url": loki.url})
    assert node.facts.delivered(attempt("gone")).lines == 1


def test_lines_still_ship_on_a_full_disk(node, loki):
    log = node.task("full")
    agent = node.start(loki={"url": loki.url})
    # As on a full disk, every write to a file fails, but in this process only.
    _, most = resource.prlimit(agent.process.pid, resource.RLIMIT_FSIZE)
    resource.prlimit(agent.process.pid, resource.RLIMIT_FSIZE, (0, most))
    log.print(*(printed := noise(3000)))
    wait_for(lambda: loki.lines() == printed)
    assert agent.metric("problem", cause="disk") == 1

    loki.outage = Fault(503)
    log.print("kept in memory")
    wait_for(lambda: agent.metric("lines_read_total") == 3001)
    resource.prlimit(agent.process.pid, resource.RLIMIT_FSIZE, (most, most))
    wait_for(lambda: agent.metric("problem", cause="disk") == 0)
    agent.kill()
    log.delete()
    loki.outage = None
    node.start(loki={"url": loki.url})
    wait_for(lambda: loki.lines() == [*printed, "kept in memory"])


def test_a_damaged_batch_is_counted_against_its_attempt_and_stops_no_other(node, loki):
    hit, spared = node.task("hit"), node.task("spared")
    batches = spool_in_outage(node, loki, hit, spared)
    first = min(batches, key=lambda path: int(path.stem))
    first.write_bytes(first.read_bytes()[:-1])
    node.finish(hit)

    agent = node.start(loki={"url": loki.url})
    assert node.facts.delivered(attempt("hit")).lost == {"damaged": 1}
    assert loki.lines() == ["from spared"]
    assert agent.metric("lines_lost_total", reason="damaged") == 1


def test_a_batch_damaged_beyond_knowing_its_owner_is_a_gap(node, loki):
    log = node.task("hit")
    (batch,) = spool_in_outage(node, loki, log)
    batch.write_bytes(b"junk")
    node.finish(log)
    node.start(loki={"url": loki.url})
    assert node.facts.delivered(attempt("hit")).gap


def test_a_damaged_checkpoint_repeats_lines_but_loses_none(node, loki):
    deleted, kept = node.task("deleted"), node.task("kept")
    spool_in_outage(node, loki, deleted, kept)
    node.delete(deleted)
    for path in (node.state_dir / "agent").glob("checkpoint*"):
        path.write_bytes(os.urandom(500))

    agent = node.start(loki={"url": loki.url})
    wait_for(lambda: sorted(loki.lines()) == ["from deleted", "from kept"] and loki.duplicates == 1)
    assert "damaged" in agent.output()


def test_state_of_a_newer_format_is_refused_and_left_whole(node, loki, monkeypatch):
    (batch,) = spool_in_outage(node, loki, node.task("newer"))
    content = sealed.unseal(batch.read_bytes())
    monkeypatch.setattr(sealed, "VERSION", sealed.VERSION + 1)
    batch.write_bytes(data := sealed.seal(content))

    agent = node.launch(loki={"url": loki.url})
    assert agent.process.wait(60) == 1
    assert "newer Podlight" in agent.output()
    assert batch.read_bytes() == data


def test_an_older_successor_never_turns_ready_beside_a_newer_agent(node, loki, monkeypatch):
    node.start(loki={"url": loki.url}).process.send_signal(signal.SIGSTOP)
    monkeypatch.setattr(sealed, "VERSION", sealed.VERSION + 1)
    (node.state_dir / "agent" / "checkpoint.synced").write_bytes(sealed.seal(b""))

    successor = node.launch(loki={"url": loki.url}, agent={"take_over": True})
    assert successor.process.wait(60) == 1
    assert "newer Podlight" in successor.output()


def test_a_second_agent_on_one_state_folder_stops(node, loki):
    node.start(loki={"url": loki.url})
    second = node.launch(loki={"url": loki.url})
    assert second.process.wait(60) == 1
    assert (
        second.output() == f"podlight: another agent is using the state folder {node.state_dir}\n"
    )


def test_a_successor_holds_the_logs_and_takes_over_without_loss_or_repeats(node, splunk):
    settings = {"splunk": {"url": splunk.url, "token": "hec-token"}, "agent": {"take_over": True}}
    old = node.start(**settings)
    done, going = node.task("done"), node.task("going")
    new = node.start(**settings)
    new.wait_until_held(done)
    done.print("done")
    node.delete(done)
    node.facts.delivered(attempt("done"))
    going.print("before")
    wait_for(lambda: len(splunk.entries) == 2 and not old.metric("spool_bytes"))

    old.process.send_signal(signal.SIGSTOP)  # Stopped, it keeps the lock but reads nothing.
    going.print("between")
    node.delete(going)
    old.kill()
    assert not node.facts.delivered(attempt("going")).gap
    assert splunk.lines() == ["done", "before", "between"]


def test_on_sigterm_it_drains_to_a_store_that_comes_back(node, loki):
    loki.outage = Fault(503)
    log = node.task("last")
    agent = node.start(loki={"url": loki.url}, agent={"flush_seconds": 30})
    log.print(*(printed := noise(9000)))
    agent.process.terminate()
    wait_for(lambda: loki.statuses)
    loki.outage = None
    assert agent.process.wait(60) == 0
    assert loki.lines() == printed


def test_on_sigterm_it_stops_in_time_though_the_store_hangs(node, loki):
    loki.hang = True
    node.task("last").print("kept")
    agent = node.start(loki={"url": loki.url, "timeout_seconds": 600}, agent={"drain_seconds": 1})
    wait_for(lambda: agent.metric("lines_read_total"))
    agent.stop()
    assert list((node.state_dir / "agent/spool/loki.airflow").iterdir())


def test_a_full_spool_drops_the_flood_and_keeps_the_quiet_pod(node, loki):
    loki.outage = Fault(503)
    quiet, flood = node.task("quiet"), node.task("flood")
    agent = node.start(loki={"url": loki.url}, agent={"spool_mib": 1})
    printed = []
    for turn in range(10):
        quiet.print(f"quiet {turn}")
        printed += (lines := noise(2000))
        flood.print(*lines)
        wait_for(lambda: agent.metric("lines_read_total") == len(printed) + turn + 1)  # noqa: B023
    assert wait_for(lambda: 0 < agent.metric("spool_bytes") <= 1 << 20)
    loki.outage = None
    node.finish(flood)

    lost = node.facts.delivered(attempt("flood")).lost["spool_full"]
    assert loki.lines(task_id="quiet") == [f"quiet {turn}" for turn in range(10)]
    assert len(loki.find(task_id="flood")) == len(printed) - lost
    assert loki.lines(task_id="flood")[-1] == printed[-1]
    assert agent.metric("lines_lost_total", reason="spool_full") == lost


def test_a_quiet_pod_overtakes_a_flood_that_waits_for_the_store(node, loki):
    loki.hang = True
    node.task("flood").print(*noise(10_000))
    agent = node.start(loki={"url": loki.url, "batch_bytes": 100_000})
    wait_for(lambda: agent.metric("lines_read_total") == 10_000)
    node.task("quiet").print("urgent")
    wait_for(lambda: agent.metric("lines_read_total") == 10_001)
    loki.hang = False
    wait_for(lambda: len(loki.entries) == 10_001)
    assert loki.lines().index("urgent") < 1000


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda node, port: {}, "no store is set"),
        (lambda node, port: {"loki": {"url": "loki:3100"}}, "loki: url must look like"),
        (
            lambda node, port: {"loki": {"url": "http://a", "token_file": "/none"}},
            "loki.token_file",
        ),
        (lambda node, port: {"local": {"path": "x"}, "state_dir": "/proc/none"}, "state folder"),
        (lambda node, port: {"local": {"path": "x"}, "agent": {"logs_dir": "/none"}}, "logs_dir"),
        (lambda node, port: {"local": {"path": "x"}, "agent": {"listen": port}}, "already in use"),
        (lambda node, port: {"local": {"path": "x"}, "agent": {"redact": ["a(?=b)"]}}, "'a(?=b)'"),
        (
            lambda node, port: {"prefix": ["sh", "-c", 'ulimit -n 20 && exec "$@"', "sh"]},
            "the limit of open files is 20",
        ),
    ],
)
def test_a_mistake_in_the_set_up_gives_one_clear_line(node, mistake, message):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        agent = node.launch(**mistake(node, f"127.0.0.1:{taken.getsockname()[1]}"))
        assert agent.process.wait(60) == 1
    (line,) = agent.output().splitlines()
    assert message in line
