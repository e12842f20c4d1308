import os
import signal

import pytest

from tests.servers.loki import Loki
from tests.servers.splunk import Splunk


def pytest_configure():
    # A shell starts a background job with SIGINT ignored, which commands under test would inherit.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    # They would inherit the settings of whoever has just tried the demo, too.
    for name in [name for name in os.environ if name.startswith("PODLIGHT_")]:
        del os.environ[name]


@pytest.fixture
def loki():
    with Loki() as server:
        yield server


@pytest.fixture
def splunk():
    with Splunk() as server:
        yield server
