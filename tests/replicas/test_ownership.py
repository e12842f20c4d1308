"""Two replicas in this process, stepped by hand: each piece of work is done once, by its owner."""

from contextlib import suppress
from functools import partial

import pytest

from podlight.exporter.jobs import run_job
from podlight.exporter.replica import merge_inbox
from podlight.exporter.sources.glue.client import GlueClient
from podlight.exporter.sources.glue.poller import GluePoller
from podlight.ledger.database import LedgerError, LedgerInUse
from podlight.ledger.ownership import LEADER, OwnershipChanged
from podlight.model.errors import PodlightError
from podlight.model.facts.glue import GlueRunFollowed
from tests.servers.glue import REGION, Glue
from tests.support.exporter import InProcessExporter
from tests.support.facts import NOON, PodFacts, make_attempt
from tests.support.spark import run_spark
from tests.tracker.helpers import UNUSED_URL, list_posted

servers = pytest.mark.servers
INSTALLS = "ads", "pay"
_NOT_STEPPED = "inbox", "lines_outbox", "notices_outbox"


class InProcessReplica(InProcessExporter):
    def __init__(self, folder, url, **settings):
        installs = {name: {} for name in INSTALLS}
        super().__init__(folder, url, {"shared_ledger": True}, installs=installs, **settings)

    def accept(self, *pods):
        self.process.replica._post([fact for pod in pods for fact in pod.facts])

    def step(self, seconds=0):
        """Run every job once, but deliver nothing."""
        self.now += seconds
        self.run_jobs("heartbeat", "rebalance")
        with suppress(OwnershipChanged):
            merge_inbox(self.ledger, self.stats, self.process.replica.commit)
        for job in self.process.jobs:
            if job.name not in _NOT_STEPPED:
                run_job(job, self.ingest)


class ReplicaPair(list):
    def step(self, *seconds):
        for one in seconds or (0, 100, 100):
            for replica in self:
                replica.step(one)

    def find(self, install, owns=True):
        return next(one for one in self if one.ledger.owned.has(install) == owns)

    def metric(self, name, **labels):
        """The value of the one replica that has such series."""
        self.beat()
        values = [one.metric(name, **labels) for one in self]
        (value,) = [one for one in values if one is not None]
        return value

    def beat(self):
        for replica in self:
            replica.run_jobs("heartbeat")


@pytest.fixture
def pair(tmp_path, postgres, monkeypatch, request):
    """A step may take any time on a busy machine, so only a free lock counts as a death."""
    monkeypatch.setattr("podlight.ledger.shared.LEASE_SECONDS", 3600)
    monkeypatch.setattr("podlight.ledger.shared._UNLOCKED_SECONDS", 3600)
    settings = getattr(request, "param", {})
    tracker = {"routes": {"all": {"url": UNUSED_URL}}, **settings.get("tracker", {})}
    url = postgres.url(postgres.create_database())
    replica = partial(InProcessReplica, tmp_path, url, **settings | {"tracker": tracker})
    with replica() as first, replica() as second:
        pair = ReplicaPair((first, second))
        pair.beat()
        for one in pair:
            one.run_jobs("rebalance")
        assert pair.find("ads") is not pair.find("pay")
        yield pair


def fence(pair, replica):
    with pair[0].ledger.write_unfenced() as connection:
        connection.exec_driver_sql(f"DELETE FROM exporters WHERE token = {replica.ledger.token}")


def start(install, task="load", **ids):
    return PodFacts(make_attempt(task, **ids), install=install, start=NOON + 20)


def test_replicas_need_postgresql(tmp_path):
    with pytest.raises(PodlightError, match="shared_ledger needs"), InProcessReplica(tmp_path, ""):
        pass


@servers
def test_facts_reach_their_owner_and_have_every_effect_once(pair):
    pods = [start(name).whole() for name in (*INSTALLS, "new")]
    pods += [start(name, "big").out_of_memory() for name in INSTALLS]
    for replica in pair:
        replica.accept(*pods)
    pair.step(0, 0, 100, 100, 100)

    for install in (*INSTALLS, "new"):
        assert pair.metric("attempts_total", install=install, state="success") == 1
        assert pair.metric("install_info", install=install) == 1
        assert pair[0].closing_lines(f"{install}/local").count("Succeeded.") == 1
    assert pair.metric("error_groups", install="pay") == 1
    assert pair.metric("outbox_messages", channel="notices") <= 2
    assert sorted(one.title.partition(":")[0] for one in list_posted(pair[0])) == list(INSTALLS)
    with pair[0].ledger.read() as connection:
        left = "SELECT (SELECT count(*) FROM events) + (SELECT count(*) FROM inbox)"
        assert connection.exec_driver_sql(left).scalar() == 0


@servers
def test_a_fenced_replica_writes_nothing_and_joins_again(pair):
    old, other = pair.find("pay"), pair.find("ads")
    old.accept(start("pay").whole(), start("pay", "open").up())
    pair.step()
    fence(pair, old)
    with pytest.raises(LedgerError, match="taken over"):
        old.ingest.commit(start("pay", "late").whole().facts)
    other.step()
    assert pair.metric("open_attempts", install="pay") == 1
    assert (
        other.metric("attempts_total", install="pay") == len(other.attempts(state="success")) == 1
    )

    pair.step()
    assert pair.find("ads") is not pair.find("pay")
    assert pair.metric("attempts_total", install="pay") == 1


@servers
def test_work_that_was_read_before_installs_moved_is_not_written(pair):
    with pair[0].ingest.pin():
        pair[0].ledger.adopt([])
        with pytest.raises(OwnershipChanged), pair[0].ledger.write():
            pass


@servers
def test_a_pod_launched_in_another_replicas_install_brings_the_two_together(pair):
    task, *launched = run_spark(start("pay"), 3, killed=1, install="ads")
    pair[0].accept(*launched)
    pair.step(0)
    pair[1].accept(task)
    pair.step(0, 0, 0, 0, 1000, 100)

    (summary,) = pair[0].attempts()
    assert (summary.install, [one.pods for one in summary.roles]) == ("pay", [1, 3])
    assert pair.find("ads") is pair.find("pay")
    assert pair.metric("attempts_total", install="pay") == 1


@servers
@pytest.mark.parametrize("pair", [{"glue": {"main": {"region": REGION}}}], indirect=True)
def test_a_glue_run_that_the_leader_reads_reaches_another_replicas_attempt(pair, monkeypatch):
    leader, other = pair.find(LEADER), pair.find(LEADER, owns=False)
    (install,) = other.ledger.owned.terms
    with Glue() as glue:
        monkeypatch.setenv("AWS_ENDPOINT_URL", glue.url)
        glue.clock = lambda: leader.now
        run = glue.add_run("sales", "RUNNING", seconds=0)
        task = start(install).up().started()
        task.say(10, GlueRunFollowed(job="sales", run_id=run["Id"]))
        other.accept(task.ended().exited().used().shipped().deleted(23))
        pair.step(0, 100, 100)
        glue.end_run(run, "SUCCEEDED", ExecutionTime=180)
        account, parts = leader.settings.glue["main"], (leader.ledger, leader.ingest, leader.stats)
        poller = GluePoller(leader.settings, "main", GlueClient(account), *parts)
        while poller.step():
            pass
    pair.step(0, 100, 100)

    assert pair.metric("glue_runs_total") == other.metric("glue_runs_total", install=install) == 1
    lines = other.closing_lines(f"{install}/local")
    assert sum("Glue job sales succeeded" in line for line in lines) == 1


@servers
@pytest.mark.parametrize(
    "pair", [{"tracker": {"deadlines": [{"dag": "etl", "by": "12:10"}]}}], indirect=True
)
def test_a_deadline_is_missed_once_in_each_install(pair):
    pair[0].accept(*(start(name).up().started(owner="ann") for name in INSTALLS))
    pair.step(0, 10, 200, 500, 100, 100)
    for install in INSTALLS:
        assert pair.metric("deadlines_total", install=install, outcome="missed") == 1
    assert sum("missed its deadline" in one.title for one in list_posted(pair[0])) == 2


@servers
def test_an_install_of_which_nothing_is_left_has_no_owner_until_it_returns(pair):
    pair[0].accept(start("gone").whole())
    pair.step(0, 0, 100, 100)
    pair.step(20 * 86400, 0)
    assert pair.find("gone")
    pair.step(20 * 86400, 0, 0)
    assert not any(one.ledger.owned.has("gone") for one in pair)

    pod = PodFacts(make_attempt("again"), install="gone", start=pair[0].now - 30)
    pair[0].accept(pod.whole())
    pair.step(0, 0, 100, 100)
    assert pair.metric("attempts_total", install="gone") == 1


@servers
def test_a_full_inbox_refuses_facts_until_it_is_drained(pair, monkeypatch):
    monkeypatch.setattr("podlight.exporter.replica.MAX_INBOX_FACTS", 5)
    pair[0].accept(start("pay").whole())
    pair[0].run_jobs("rebalance")
    with pytest.raises(LedgerError, match="facts wait"):
        pair[0].accept(start("pay", "next").whole())
    pair.step(0, 0)
    pair[0].accept(start("pay", "next").whole())


@servers
def test_a_lone_exporter_takes_over_only_once_the_replicas_have_stopped(pair, tmp_path):
    lone = InProcessExporter(tmp_path, pair[0].settings.exporter.ledger_url)
    pair[0].accept(start("pay").whole())
    pair.step()
    pair[0].accept(start("ads").whole())
    with pytest.raises(LedgerInUse), lone:
        pass
    for replica in pair:
        replica.ledger.close()
    lone.now = pair[0].now
    with lone:
        lone.wait(100)
        lone.wait(100)
        for install in INSTALLS:
            assert lone.metric("attempts_total", install=install) == 1
            assert lone.closing_lines(f"{install}/local").count("Succeeded.") == 1
