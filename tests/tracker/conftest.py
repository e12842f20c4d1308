import pytest

from tests.support.exporter import InProcessExporter
from tests.support.ledgers import in_process, ledger_url, postgres  # noqa: F401
from tests.tracker.receivers import Mailbox, Webhook


@pytest.fixture
def mailbox():
    with Mailbox() as server:
        yield server


@pytest.fixture
def webhook():
    with Webhook() as server:
        yield server


@pytest.fixture
def sqlite_exporter(tmp_path):
    """For tests whose statements other tests already run on PostgreSQL."""
    with InProcessExporter(tmp_path) as opened:
        yield opened
