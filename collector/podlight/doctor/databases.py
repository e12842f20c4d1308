"""Checks each install's databases and poolers, with the exporter's own queries."""

from collections.abc import Iterator
from contextlib import closing
from typing import NamedTuple

from podlight.config.databases import Database
from podlight.config.settings import Settings
from podlight.doctor.findings import Finding, failed, map_concurrently, passed, warned
from podlight.exporter.sources.databases.connections import read_server
from podlight.exporter.sources.databases.poolers import PoolerView, read_pooler
from podlight.exporter.sources.databases.scheduler.tables import Tables
from podlight.exporter.sources.databases.session import Session
from podlight.model.errors import PodlightError
from podlight.model.units import format_count

_TOO_FEW = "too few privileges"
_CONNECT = "Check its URL, the account's password, and that the server admits this pod."


class _NamedDatabase(NamedTuple):
    """Names one database to check, as `install/database`."""

    name: str
    settings: Database
    is_metadata: bool


def check_databases(settings: Settings) -> Iterator[Finding]:
    databases = []
    for name, install in settings.installs.items():
        if install.metadata_database:
            databases.append(_NamedDatabase(f"{name}/metadata", install.metadata_database, True))
        databases += [
            _NamedDatabase(f"{name}/{key}", one, False) for key, one in install.databases.items()
        ]
    if not databases:
        yield passed(
            "databases", "none is set, so there is no scheduler's view or connection count"
        )
    for findings in map_concurrently(_check_database, databases):
        yield from findings


def _check_database(named: _NamedDatabase) -> list[Finding]:
    name, database = named.name, named.settings
    findings = []
    with closing(Session(database, database.timeout_seconds)) as session:
        try:
            server = read_server(session)
            used = (
                f"{len(server.connections):,} of {format_count(server.limit, 'connection')} in use"
            )
            findings.append(passed("database", f"{name}: {used}"))
        except PodlightError as error:
            findings.append(_fail("database", name, error, _CONNECT))
        if named.is_metadata and findings[0].remedy != _CONNECT:
            findings.append(_check_tables(name, session))
    for login in database.poolers:
        with closing(Session(login, database.timeout_seconds, console=True)) as console:
            try:
                findings.append(_describe_pooler(name, read_pooler(console)))
            except PodlightError as error:
                remedy = (
                    "Give the URL of PgBouncer's database `pgbouncer` or ProxySQL's admin port."
                )
                findings.append(_fail("pooler", name, error, remedy))
    return findings


def _describe_pooler(name: str, pooler: PoolerView) -> Finding:
    detail = f"{name}: {format_count(len(pooler.clients), 'client')}"
    if pooler.limit:
        return passed("pooler", f"{detail} of {pooler.limit:,}")
    remedy = "Set the pooler's max_connections: ProxySQL hides its own from a stats account."
    return warned("pooler", f"{detail}, but no limit is known, so no alert warns of it", remedy)


def _check_tables(name: str, session: Session) -> Finding:
    try:
        with session.reading():
            tables = Tables(session)
            tables.check_access()
            dags = tables.list_dags()
    except PodlightError as error:
        return _fail("scheduler", name, error, "The URL must name Airflow's metadata database.")
    return passed(
        "scheduler", f"{name}: Airflow's tables can be read, with {format_count(len(dags), 'DAG')}"
    )


def _fail(check: str, name: str, error: PodlightError, remedy: str) -> Finding:
    problem, _, grant = str(error).partition(": ")
    if problem == _TOO_FEW:
        return failed(check, f"{name}: {problem}", grant)
    return failed(check, f"{name}: {error}", remedy)
