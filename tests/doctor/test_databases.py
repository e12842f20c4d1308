import re

import pytest

from podlight.doctor.databases import check_databases
from tests.docs.references import DOCS
from tests.doctor.support import make_settings
from tests.exporter.databases.airflow_tables import Metadata
from tests.exporter.databases.conftest import mariadb, postgres, server  # noqa: F401
from tests.servers.databases import run_pgbouncer
from tests.support.waiting import free_port

# ruff: noqa: F811  (A fixture's import and its use have one name.)
pytestmark = [pytest.mark.servers, pytest.mark.xdist_group("doctor")]


def check(**database):
    return list(check_databases(make_settings(installs={"pay": {"metadata_database": database}})))


@pytest.mark.parametrize("version", ["2.11", "3.4"])
def test_an_account_with_its_grants_passes(server, version):
    airflow = Metadata(server, version)
    airflow.add_dag()
    connections, tables = check(url=airflow.url)
    assert (connections.status, tables.status) == ("ok", "ok")
    assert tables.detail.endswith("with 1 DAG")


@pytest.mark.parametrize(
    ("version", "table"),
    [
        ("2.11", "task_instance_history"),
        ("3.4", "dynamic_region"),
        ("3.1", "log"),
        ("3.1", "dag_run"),
    ],
)
def test_the_remedy_for_a_missing_grant_fixes_it(server, version, table):
    airflow = Metadata(server, version)
    server.execute(f"REVOKE SELECT ON {table} FROM monitor", database=airflow.name)
    _, finding = check(url=airflow.url)
    assert finding.status == "failed"
    server.execute(finding.remedy, database=airflow.name)
    assert check(url=airflow.url)[1].status == "ok"


def test_a_database_that_is_not_airflows_fails(postgres):
    _, finding = check(url=postgres.url(user="monitor"))
    assert (finding.status, "metadata database" in finding.remedy) == ("failed", True)


def test_a_dead_server_fails_once_and_shows_no_password():
    (finding,) = check(url=f"postgresql://me:hunter2@127.0.0.1:{free_port()}/airflow")
    assert (finding.status, "hunter2" in str(finding)) == ("failed", False)


def test_each_pooler_is_checked(postgres):
    with run_pgbouncer(postgres) as pooler:
        poolers = [{"url": pooler.url(user=user)} for user in ("monitor", "stranger")]
        *_, good, bad = check(url=Metadata(postgres, "3.4").url, poolers=poolers)
    assert (good.status, bad.remedy) == ("ok", "add stranger to PgBouncer's stats_users")


@pytest.mark.parametrize("version", ["2.11", "3.1", "3.4"])
def test_the_manuals_grants_work_as_pasted(postgres, version):
    airflow, role = Metadata(postgres, version), f"podlight_{version[::2]}"
    grants = re.search(r"```sql\n(.*?)```", (DOCS / "databases.md").read_text(), re.S)[1]
    postgres.execute(grants.replace("podlight", role), database=airflow.name)

    findings = check(url=postgres.url(airflow.name, role))
    assert [finding.status for finding in findings] == ["ok", "ok"]


def test_proxysqls_limit_is_a_setting_where_a_stats_account_cannot_see_it(mariadb):
    """MariaDB holds the tables, with the one variable that ProxySQL shows such an account."""
    console = mariadb.create_database()
    mariadb.execute(
        "CREATE TABLE stats_mysql_processlist "
        "(SessionID text, cli_host text, l_srv_host text, command text, time_ms text)",
        "CREATE TABLE global_variables (variable_name text, variable_value text)",
        "INSERT INTO global_variables VALUES ('mysql-max_allowed_packet', '4194304')",
        database=console,
    )
    pooler = {"url": mariadb.url(console)}

    *_, unknown, known = check(
        url=mariadb.url(), poolers=[pooler, pooler | {"max_connections": 99}]
    )
    assert (unknown.status, "max_connections" in unknown.remedy) == ("warning", True)
    assert (known.status, known.detail) == ("ok", "pay/metadata: 0 clients of 99")
