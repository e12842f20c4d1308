from contextlib import ExitStack

import pytest

from tests.glue.tracking import GlueExporter
from tests.servers.glue import Glue
from tests.support.ledgers import ledger_url, postgres  # noqa: F401


@pytest.fixture
def glue(monkeypatch):
    """The stand-in, as boto3's endpoint. `tests/conftest.py` sets the rest of its environment."""
    with Glue() as server:
        monkeypatch.setenv("AWS_ENDPOINT_URL", server.url)
        yield server


@pytest.fixture
def track(glue, tmp_path):
    """Starts a `GlueExporter`, and gives the stand-in its clock."""
    with ExitStack() as stack:

        def start(ledger_url="", account=None, **settings):
            exporter = GlueExporter(tmp_path, ledger_url, account, **settings)
            glue.clock = lambda: exporter.now
            return stack.enter_context(exporter)

        yield start
