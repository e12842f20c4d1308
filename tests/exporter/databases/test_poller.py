import threading
import time
from contextlib import ExitStack, closing
from types import SimpleNamespace

import psycopg
import pytest

from podlight.config.databases import Database, Login
from podlight.exporter.sources.databases import poller
from podlight.exporter.sources.databases.holders import Addresses, Holder
from podlight.exporter.sources.databases.poller import DatabasePoller
from podlight.model.attempt import AttemptId
from podlight.model.connection_tag import format_tag
from podlight.model.facts.pod import PodState
from podlight.model.metrics import databases as metrics
from tests.exporter.databases.recorder import Recorder, pick
from tests.servers.databases import run_pgbouncer
from tests.support.waiting import wait_for

pytestmark = [pytest.mark.servers, pytest.mark.xdist_group("databases")]
LEAKY = AttemptId("etl", "leaky", "run", -1, 1)
TASK, SCHEDULER = ("task", "etl", "leaky"), ("scheduler", "", "")


@pytest.fixture
def cleanup():
    with ExitStack() as stack:
        yield stack


class Rig:
    """The pods here are told apart by their loopback addresses."""

    def __init__(self, cleanup, server, user="monitor", poolers=(), **settings):
        self.cleanup, self.ledger, self.addresses = cleanup, Recorder(), Addresses()
        url = server.url("information_schema" if server.scheme == "mysql" else None, user)
        settings = Database(url=url, poolers=tuple(Login(url=one) for one in poolers), **settings)
        self.poller = DatabasePoller("pay", "main", settings, self.addresses, self.ledger)
        cleanup.callback(self.poller.close)

    def add_pod(self, ip, component, attempt=None):
        state = PodState(phase="Running", ip=ip, scheduled_at=time.time() - 5)
        self.addresses.update(ip, Holder("pay", component, attempt), state, time.time())

    def connect(self, server, count, database=None, **options):
        return [
            self.cleanup.enter_context(closing(server.connect(database, **options)))
            for _ in range(count)
        ]

    def read(self, metric):
        self.poller.poll()
        return pick(self.poller.samples(), metric, skip=2)


def tag(server, attempt):
    return {"program_name" if server.scheme == "mysql" else "application_name": format_tag(attempt)}


def test_a_task_on_a_shared_worker_that_leaks_eight_is_named_with_eight(cleanup, server):
    rig, neighbour = Rig(cleanup, server), AttemptId("etl", "tidy", "run", -1, 1)
    rig.ledger.running = [LEAKY, neighbour]
    rig.connect(server, 8, **tag(server, LEAKY))
    rig.connect(server, 1, **tag(server, neighbour))

    held = rig.read(metrics.DATABASE_HELD)

    assert (held[TASK], held["task", "etl", "tidy"]) == (8, 1)
    rig.poller.poll()
    peaks = [(fact.attempt, fact.body.peak_connections) for fact in rig.ledger.facts]
    assert sorted(peaks) == [(LEAKY, 8), (neighbour, 1)]


def test_pods_that_leak_eight_are_named_by_their_addresses(cleanup, server):
    rig = Rig(cleanup, server)
    rig.add_pod("127.0.0.2", "scheduler")
    rig.add_pod("127.0.0.3", "task", LEAKY)
    for ip in ("127.0.0.2", "127.0.0.3"):
        rig.connect(server, 8, user="monitor", source=ip)

    held = rig.read(metrics.DATABASE_HELD)

    assert (held[SCHEDULER], held[TASK]) == (8, 8)


def test_states_are_counted_against_the_limit(cleanup, server):
    rig, database = Rig(cleanup, server), server.create_database()
    server.execute("CREATE TABLE t (n int)", "INSERT INTO t VALUES (1)", database=database)
    holder, waiter = (one.cursor() for one in rig.connect(server, 2, database))
    holder.execute("BEGIN")
    holder.execute("UPDATE t SET n = 2")
    blocked = threading.Thread(target=waiter.execute, args=("UPDATE t SET n = 3",))
    blocked.start()

    def read():
        time.sleep(0.11)  # InnoDB renews its list of transactions only if left unread this long.
        return rig.read(metrics.DATABASE_CONNECTIONS)

    try:
        wait_for(lambda: read()["blocked",] == 1, "the update to block")
        assert read()["idle_in_transaction",] == 1
        assert rig.read(metrics.DATABASE_LIMIT) == {(): 151 if server.scheme == "mysql" else 97}
    finally:
        holder.execute("ROLLBACK")
        blocked.join()


def test_too_few_privileges_name_the_grant_and_give_no_count(cleanup, server, caplog):
    server.execute("CREATE USER nosy")
    rig = Rig(cleanup, server, "nosy")

    assert rig.read(metrics.DATABASE_UP) == {("connections",): 0}
    assert rig.read(metrics.DATABASE_CONNECTIONS) == {}
    grant = "PROCESS ON *.*" if server.scheme == "mysql" else "pg_read_all_stats"
    assert [f"GRANT {grant} TO nosy" in message for message in caplog.messages] == [True]


def test_a_server_that_refuses_new_connections_is_still_read(cleanup, postgres):
    rig = Rig(cleanup, postgres)
    rig.poller.poll()
    with pytest.raises(psycopg.OperationalError, match="connection slots"):
        rig.connect(postgres, 100, user="monitor")

    assert sum(rig.read(metrics.DATABASE_CONNECTIONS).values()) >= 96


def test_a_lost_connection_is_opened_again(cleanup, postgres):
    rig = Rig(cleanup, postgres)
    rig.poller.poll()
    postgres.execute(
        "SELECT pg_terminate_backend(pid, 5000) FROM pg_stat_activity WHERE usename = 'monitor'"
    )

    assert [rig.read(metrics.DATABASE_UP)["connections",] for _ in range(2)] == [0, 1]


def test_a_poll_that_never_returns_counts_as_failed(cleanup, postgres, monkeypatch):
    rig = Rig(cleanup, postgres)
    assert rig.read(metrics.DATABASE_CONNECTIONS)
    later = time.monotonic() + 120
    monkeypatch.setattr(poller, "time", SimpleNamespace(monotonic=lambda: later))

    assert list(rig.poller.samples()) == [(metrics.DATABASE_UP, ("pay", "main", "connections"), 0)]


@pytest.fixture
def pgbouncer(cleanup, postgres):
    return cleanup.enter_context(run_pgbouncer(postgres, pool_size=3))


def test_nothing_is_counted_twice_behind_pgbouncer(cleanup, postgres, pgbouncer):
    rig = Rig(cleanup, postgres, poolers=[pgbouncer.url(user="monitor")])
    rig.ledger.running = [LEAKY]
    rig.add_pod("127.0.0.2", "scheduler")
    rig.connect(pgbouncer, 8, "postgres", source="127.0.0.2")
    leaked = rig.connect(pgbouncer, 8, "postgres", **tag(postgres, LEAKY))
    for connection in leaked[:3]:
        connection.execute("BEGIN")  # Each now has a server connection, which bears its tag.
    leaked[3].pgconn.send_query(b"SELECT 1")

    wait_for(lambda: rig.read(metrics.POOLER_CLIENTS) == {("connected",): 15, ("waiting",): 1})
    assert rig.read(metrics.POOLER_WAIT)[()] > 0
    assert rig.read(metrics.POOLER_LIMIT) == {(): 50}
    ours = {("other", "", ""): 1}
    wait_for(lambda: rig.read(metrics.DATABASE_HELD) == {TASK: 8, SCHEDULER: 8, **ours}, seconds=10)


def test_a_pooler_that_cannot_be_read_leaves_the_holders_unknown(
    cleanup, postgres, pgbouncer, caplog
):
    rig = Rig(cleanup, postgres, poolers=[pgbouncer.url(user="stranger")])

    assert rig.read(metrics.DATABASE_UP) == {("connections",): 1, ("pooler",): 0}
    assert rig.read(metrics.DATABASE_HELD) == {}
    assert "add stranger to PgBouncer's stats_users" in caplog.text


def test_proxysql_is_read_from_its_documented_tables(cleanup, mariadb):
    """MariaDB holds the tables here. Like ProxySQL's console, it gives every value as text."""
    console = mariadb.create_database()
    sessions = [f"({n}, '127.0.0.3', NULL, 'Sleep', '40')" for n in range(6)]
    sessions += ["(6, '127.0.0.3', '127.0.0.9', 'Query', '9')"]
    sessions += ["(7, '127.0.0.3', NULL, 'Connect', '2500')"]
    mariadb.execute(
        "CREATE TABLE stats_mysql_processlist "
        "(SessionID text, cli_host text, l_srv_host text, command text, time_ms text)",
        f"INSERT INTO stats_mysql_processlist VALUES {', '.join(sessions)}",
        "CREATE TABLE global_variables (variable_name text, variable_value text)",
        "INSERT INTO global_variables VALUES ('mysql-max_connections', '2048')",
        database=console,
    )
    rig = Rig(cleanup, mariadb, poolers=[mariadb.url(console)])
    rig.add_pod("127.0.0.3", "task", LEAKY)
    rig.connect(mariadb, 4, user="monitor", source="127.0.0.9")
    rig.connect(mariadb, 2, program_name="proxysql")

    ours = {("other", "", ""): 2}
    wait_for(lambda: rig.read(metrics.DATABASE_HELD) == {TASK: 8, **ours}, seconds=10)
    assert rig.read(metrics.POOLER_CLIENTS) == {("connected",): 7, ("waiting",): 1}
    assert (rig.read(metrics.POOLER_WAIT), rig.read(metrics.POOLER_LIMIT)) == (
        {(): 2.5},
        {(): 2048},
    )
