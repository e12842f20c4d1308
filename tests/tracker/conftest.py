import pytest

from tests.support.desks import desk, ledger_url, postgres  # noqa: F401
from tests.tracker.receivers import Mailbox, Webhook


@pytest.fixture
def mailbox():
    with Mailbox() as server:
        yield server


@pytest.fixture
def webhook():
    with Webhook() as server:
        yield server
