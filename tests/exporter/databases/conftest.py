import pytest

from tests.servers.databases import run_mariadb, run_postgres


@pytest.fixture(scope="session")
def postgres():
    with run_postgres() as server:
        server.execute("CREATE ROLE monitor LOGIN IN ROLE pg_read_all_stats")
        yield server


@pytest.fixture(scope="session")
def mariadb():
    with run_mariadb() as server:
        server.execute(
            "CREATE USER monitor",
            "GRANT PROCESS ON *.* TO monitor",
            "GRANT SELECT ON performance_schema.session_connect_attrs TO monitor",
        )
        yield server


@pytest.fixture(params=["postgres", "mariadb"])
def server(request):
    """Its user `monitor` has the grants that the docs give for reading connections."""
    return request.getfixturevalue(request.param)
