"""Declares the settings of the databases that the exporter reads for an install."""

import re

from podlight.config.base import Positive, Seconds, Section


class Login(Section, frozen=True, kw_only=True):
    """This names a server, and the account that reads it."""

    url: str = ""
    """`postgresql://user:password@host:port/database`, or the same with `mysql://`. Set it from
    the environment, or use `url_file`."""
    url_file: str = ""
    """A file that holds the URL. It is read for each connection, so the password can rotate."""

    def __post_init__(self) -> None:
        if not (self.url or self.url_file):
            raise ValueError("a database needs url or url_file")
        if self.url and not re.match(r"(postgres|postgresql|mysql|mariadb)(\+\w+)?://", self.url):
            raise ValueError("url must begin with postgresql:// or mysql://")


class PoolerLogin(Login, frozen=True, kw_only=True):
    """This names a PgBouncer or a ProxySQL, and the account that reads it."""

    max_connections: Positive | None = None
    """ProxySQL's `mysql-max_connections`, which it does not show to a stats account."""


class Database(Login, frozen=True, kw_only=True):
    """This names a PostgreSQL, MySQL or MariaDB server."""

    poolers: tuple[PoolerLogin, ...] = ()
    """The console of each PgBouncer, or the admin port of each ProxySQL, in front of it."""
    interval_seconds: Seconds = 15
    """The time between two polls."""
    timeout_seconds: Seconds = 5
    """How long a query, or opening a connection, may take."""
