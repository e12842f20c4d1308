"""Lists the connections of PostgreSQL, MySQL and MariaDB. No SQL text is ever read."""

from typing import NamedTuple

from podlight.exporter.sources.databases.session import Row, Session
from podlight.model.errors import PodlightError

STATES = ("active", "blocked", "idle", "idle_in_transaction")


class Connection(NamedTuple):
    """Describes one client of a server or a pooler."""

    key: str
    """Unique within that server while the connection lasts."""
    address: str
    name: str
    age_seconds: float
    """The client was there this long ago. As an age, it needs no agreement between clocks."""
    state: str


class ServerView(NamedTuple):
    """Holds what one poll of a database server found."""

    connections: list[Connection]
    limit: int


def read_server(session: Session) -> ServerView:
    """Raises `PodlightError`, rather than count low, if others' connections are hidden from us."""
    with session.reading():
        return _read_postgres(session) if session.is_postgres else _read_mysql(session)


def plain_address(address: str | None) -> str:
    """An address as Kubernetes writes it. A dual-stack listener shows IPv4 as mapped IPv6."""
    return (address or "").strip("[]").removeprefix("::ffff:")


def _read_postgres(session: Session) -> ServerView:
    (server,) = session.query(
        "SELECT pg_has_role('pg_read_all_stats', 'USAGE') AS sees_all, current_user AS who, "
        "current_setting('max_connections')::int"
        " - current_setting('superuser_reserved_connections')::int"
        " - coalesce(current_setting('reserved_connections', true)::int, 0) AS slots"
    )
    if not server["sees_all"]:
        raise PodlightError(f"too few privileges: GRANT pg_read_all_stats TO {server['who']}")
    rows = session.query(
        "SELECT pid, host(client_addr) AS address, application_name, state, wait_event_type, "
        "extract(epoch FROM clock_timestamp() - backend_start)::float8 AS age "
        "FROM pg_stat_activity WHERE backend_type = 'client backend'"
    )
    connections = [
        Connection(
            str(row["pid"]),
            plain_address(row["address"]),
            row["application_name"] or "",
            row["age"] or 0,
            _postgres_state(row),
        )
        for row in rows
    ]
    return ServerView(connections, server["slots"])


def _postgres_state(row: Row) -> str:
    state = row["state"] or ""
    if state.startswith("idle"):
        return "idle" if state == "idle" else "idle_in_transaction"
    return "blocked" if row["wait_event_type"] == "Lock" else "active"


def _read_mysql(session: Session) -> ServerView:
    # Without PROCESS this is refused, whereas the process list would quietly show only our own.
    transactions = {
        row["trx_mysql_thread_id"]: row["trx_state"]
        for row in session.query(
            "SELECT trx_mysql_thread_id, trx_state FROM information_schema.innodb_trx"
        )
    }
    names = {
        row["processlist_id"]: row["attr_value"]
        for row in session.query(
            "SELECT processlist_id, attr_value FROM performance_schema.session_connect_attrs "
            "WHERE attr_name = 'program_name'"
        )
    }
    rows = session.query(
        "SELECT id, host, command, state, time FROM information_schema.processlist "
        "WHERE command <> 'Daemon' AND user <> 'system user'"
    )
    connections = [
        Connection(
            str(row["id"]),
            plain_address(row["host"].rpartition(":")[0]),
            names.get(row["id"]) or "",
            row["time"] or 0,
            _mysql_state(row, transactions.get(row["id"])),
        )
        for row in rows
    ]
    (server,) = session.query("SELECT @@max_connections AS slots")
    return ServerView(connections, server["slots"])


def _mysql_state(row: Row, transaction: str | None) -> str:
    if row["command"] == "Sleep":
        return "idle_in_transaction" if transaction else "idle"
    waits = transaction == "LOCK WAIT" or (row["state"] or "").endswith(" lock")
    return "blocked" if waits else "active"
