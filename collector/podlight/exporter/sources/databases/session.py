"""Holds one read-only connection to a database or a pooler's console."""

import math
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

import psycopg
import pymysql
from sqlalchemy import URL, make_url
from sqlalchemy.exc import ArgumentError

from podlight.config.base import read_secret
from podlight.config.databases import Login
from podlight.model.errors import PodlightError

NAME = "podlight-exporter"
Row = dict[str, Any]

_DRIVERS = {
    "postgres": "postgresql+psycopg",
    "postgresql": "postgresql+psycopg",
    "mysql": "mysql+pymysql",
    "mariadb": "mysql+pymysql",
}
_REFUSALS = (
    (r"permission denied for (?:table|view) (\w+)", r"GRANT SELECT ON \1 TO {user}"),
    (r"SELECT command denied .* for table '(\w+)'", r"GRANT SELECT ON \1 TO {user}"),
    (r"SELECT command denied .* for table `(\w+)`.`(\w+)`", r"GRANT SELECT ON \1.\2 TO {user}"),
    (r"you need .* the PROCESS privilege", r"GRANT PROCESS ON *.* TO {user}"),
    (r"FATAL: +not allowed", r"add {user} to PgBouncer's stats_users"),
)


def parse_url(login: Login) -> URL:
    """Accepts Airflow's own `sql_alchemy_conn`, whatever driver that names."""
    try:
        url = make_url(read_secret(login.url, login.url_file))
        if "@" in (url.host or ""):  # Part of the password, which an error would then print.
            raise ValueError
        return url.set(drivername=_DRIVERS[url.get_backend_name()])
    except (ArgumentError, KeyError, ValueError):
        raise PodlightError(
            "the URL must look like postgresql://user:password@host:port/database, or the same "
            "with mysql://; write an @ in the password as %40"
        ) from None


class Session:
    """Keeps its connection open, so that a server which refuses new ones can still be read."""

    def __init__(self, login: Login, timeout_seconds: float, *, console: bool = False) -> None:
        self.login = login
        self._timeout = timeout_seconds
        self._console = console
        self._connection: Any = None
        self.url = URL.create("unread")

    @property
    def is_postgres(self) -> bool:
        return self.url.get_backend_name() == "postgresql"

    @contextmanager
    def reading(self) -> Iterator[None]:
        """One snapshot, in which each query has a time-out. Failures become `PodlightError`."""
        try:
            if self._connection is None:
                self._connection = self._connect()
            if self._console:
                yield
            else:
                self._begin()
                try:
                    yield
                finally:
                    self._end()
        except (psycopg.Error, pymysql.Error) as error:
            if self._console:
                self.close()
            raise PodlightError(self._explain(error)) from None

    def query(self, sql: str, values: Sequence[Any] | None = None) -> list[Row]:
        """Rows by column name, in lower case."""
        with self._connection.cursor() as cursor:
            cursor.execute(sql, values)
            names = [column[0].lower() for column in cursor.description or ()]
            return (
                [dict(zip(names, row, strict=True)) for row in cursor.fetchall()] if names else []
            )

    def list_columns(self, table: str) -> frozenset[str]:
        with self._connection.cursor() as cursor:
            cursor.execute(f"SELECT * FROM {table} LIMIT 0")
            return frozenset(column[0] for column in cursor.description)

    def close(self) -> None:
        connection, self._connection = self._connection, None
        if connection is not None:
            with suppress(pymysql.Error):  # It objects to closing what the server has closed.
                connection.close()

    def _connect(self) -> Any:
        self.url = parse_url(self.login)
        _, options = self.url.get_dialect()().create_connect_args(self.url)
        seconds = math.ceil(self._timeout)
        if self.is_postgres:
            # A client-side cursor speaks the simple protocol, which any pooler passes on.
            return psycopg.connect(
                **{**options, "application_name": NAME, "connect_timeout": seconds},
                autocommit=True,
                cursor_factory=psycopg.ClientCursor,
                keepalives_idle=seconds,
                tcp_user_timeout=seconds * 2000,
            )
        try:
            return pymysql.connect(
                **{**options, "program_name": NAME, "connect_timeout": seconds},
                autocommit=None if self._console else True,
                read_timeout=seconds * 2,
                write_timeout=seconds * 2,
            )
        except (OSError, RuntimeError, TypeError) as error:
            raise PodlightError(f"the URL's options cannot be used: {error}") from None

    def _begin(self) -> None:
        milliseconds = math.ceil(self._timeout * 1000)
        try:
            if self.is_postgres:
                # Stale statistics must not tempt the planner into a scan of a whole table.
                self.query(
                    "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY; "
                    f"SET LOCAL statement_timeout = {milliseconds}; "
                    "SET LOCAL enable_seqscan = off; SET LOCAL jit = off; "
                    "SET LOCAL max_parallel_workers_per_gather = 0"
                )
            else:
                limit = f"max_execution_time = {milliseconds}"
                if "MariaDB" in self._connection.get_server_info():
                    limit = f"max_statement_time = {self._timeout}"
                self.query(f"SET time_zone = '+00:00', {limit}")
                self.query("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ")
                self.query("START TRANSACTION READ ONLY")
        except (psycopg.Error, pymysql.Error):
            self.close()
            raise

    def _end(self) -> None:
        try:
            self.query("ROLLBACK")
        except (psycopg.Error, pymysql.Error):
            self.close()

    def _explain(self, error: Exception) -> str:
        text = str(error.args[-1] if error.args else error).partition("\n")[0]
        for pattern, remedy in _REFUSALS:
            if found := re.search(pattern, text):
                return "too few privileges: " + found.expand(remedy).format(user=self.url.username)
        return text
