"""Fixtures that run a test once on SQLite and, among the `servers` tests, once on PostgreSQL."""

import pytest

from tests.servers.databases import run_postgres
from tests.support.exporter import InProcessExporter


@pytest.fixture(scope="session")
def postgres():
    with run_postgres() as server:
        yield server


@pytest.fixture(params=["sqlite", pytest.param("postgresql", marks=pytest.mark.servers)])
def ledger_url(request):
    if request.param == "sqlite":
        return ""
    server = request.getfixturevalue("postgres")
    return server.url(server.create_database())


@pytest.fixture
def in_process(tmp_path, ledger_url):
    with InProcessExporter(tmp_path, ledger_url) as in_process:
        yield in_process
