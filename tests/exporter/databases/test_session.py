from contextlib import closing

import pytest

from podlight.config.databases import Login
from podlight.exporter.sources.databases.session import Session, parse_url
from podlight.model.errors import PodlightError


@pytest.mark.parametrize(
    ("scheme", "driver"),
    [
        ("postgres", "postgresql+psycopg"),
        ("postgresql+psycopg2", "postgresql+psycopg"),
        ("mysql+mysqldb", "mysql+pymysql"),
    ],
)
def test_airflows_own_urls_are_accepted(scheme, driver):
    assert parse_url(Login(url=f"{scheme}://me:secret@127.0.0.1/airflow")).drivername == driver


@pytest.mark.parametrize(
    "url",
    ["hunter2", "sqlite:///hunter2", "mysql://me:a@hunter2@127.0.0.1/x", "mysql://me:hunter2/x"],
)
def test_a_wrong_url_is_refused_without_its_password(tmp_path, url):
    (file := tmp_path / "url").write_text(url)

    with pytest.raises(PodlightError, match="must look like") as refusal:
        parse_url(Login(url_file=str(file)))
    assert "hunter2" not in str(refusal.value)


@pytest.mark.servers
@pytest.mark.xdist_group("databases")
class TestOnRealServers:
    def test_a_slow_query_is_ended_and_the_session_goes_on(self, server):
        sleep = (
            "pg_sleep(60)" if server.scheme == "postgresql" else "1 FROM seq_1_to_9 WHERE sleep(9)"
        )
        with closing(Session(Login(url=server.url()), 1)) as session:
            with (
                pytest.raises(PodlightError, match=r"timeout|max_statement_time"),
                session.reading(),
            ):
                session.query(f"SELECT {sleep}")
            with session.reading():
                assert session.query("SELECT 1 AS one") == [{"one": 1}]

    def test_it_cannot_write_whatever_its_grants(self, server):
        database = server.create_database()
        server.execute("CREATE TABLE t (n int)", database=database)
        with (
            closing(Session(Login(url=server.url(database)), 30)) as session,
            pytest.raises(PodlightError, match=r"(?i)read.only"),
            session.reading(),
        ):
            session.query("INSERT INTO t VALUES (1)")
