"""Lists the clients of PgBouncer and ProxySQL."""

from datetime import datetime
from typing import NamedTuple

from podlight.config.databases import PoolerLogin
from podlight.exporter.sources.databases.connections import Connection, plain_address
from podlight.exporter.sources.databases.session import Session


class PoolerView(NamedTuple):
    """Holds what one poll of a pooler found."""

    clients: list[Connection]
    """Each is `connected` or `waiting`."""
    limit: int | None
    longest_wait_seconds: float
    server_keys: frozenset[str] = frozenset()
    """Its own connections to the server, by the server's keys."""
    server_addresses: frozenset[str] = frozenset()
    """The addresses that those come from, if it does not know their keys."""
    server_name: str | None = None
    """The name that it gives them."""

    def owns(self, connection: Connection) -> bool:
        """Whether a connection that the server lists is this pooler's."""
        return (
            connection.key in self.server_keys
            or connection.address in self.server_addresses
            or connection.name == self.server_name
        )


def read_pooler(session: Session) -> PoolerView:
    with session.reading():
        return _read_pgbouncer(session) if session.is_postgres else _read_proxysql(session)


def _read_pgbouncer(session: Session) -> PoolerView:
    servers = session.query("SHOW SERVERS")
    rows = session.query("SHOW CLIENTS")
    settings = {row["key"]: row["value"] for row in session.query("SHOW CONFIG")}
    # Its times are in its own zone. The latest request is ours, so that tells its clock.
    now = _parse_time(max(row["request_time"] for row in rows))
    rows = [row for row in rows if row["database"] != "pgbouncer"]
    clients = [
        Connection(
            f"{row['port']} {row['connect_time']}",
            plain_address(row["addr"]),
            row.get("application_name") or "",
            (now - _parse_time(row["connect_time"])).total_seconds(),
            "waiting" if row["state"].startswith("waiting") else "connected",
        )
        for row in rows
    ]
    waits = [
        row["wait"] + row["wait_us"] / 1e6 for row in rows if row["state"].startswith("waiting")
    ]
    return PoolerView(
        clients,
        int(settings["max_client_conn"]),
        max(waits, default=0),
        server_keys=frozenset(str(row["remote_pid"]) for row in servers),
    )


def _parse_time(text: str) -> datetime:
    return datetime.fromisoformat(text[:19])


def _read_proxysql(session: Session) -> PoolerView:
    rows = session.query(
        "SELECT SessionID, cli_host, l_srv_host, command, time_ms FROM stats_mysql_processlist"
    )
    limits = session.query(
        "SELECT variable_value FROM global_variables WHERE variable_name = 'mysql-max_connections'"
    )
    # A stats account sees that table without this row.
    configured = session.login.max_connections if isinstance(session.login, PoolerLogin) else None
    clients = [
        Connection(
            str(row["sessionid"]),
            plain_address(row["cli_host"]),
            "",
            int(row["time_ms"]) / 1000,  # Its console sends every value as text.
            "waiting" if row["command"] == "Connect" else "connected",
        )
        for row in rows
    ]
    return PoolerView(
        clients,
        int(limits[0]["variable_value"]) if limits else configured,
        max((client.age_seconds for client in clients if client.state == "waiting"), default=0),
        server_addresses=frozenset(
            plain_address(row["l_srv_host"]) for row in rows if row["l_srv_host"]
        ),
        server_name="proxysql",
    )
