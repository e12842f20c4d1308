import os
import signal

import pytest

from tests.servers.loki import Loki
from tests.servers.splunk import Splunk
from tests.stores.sample import KINDS, open_store
from tests.support.node import Node


def pytest_configure():
    # A shell starts a background job with SIGINT ignored, which commands under test would inherit.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    # They would inherit the settings of whoever has just tried the demo, too.
    for name in [name for name in os.environ if name.startswith(("PODLIGHT_", "AWS_"))]:
        del os.environ[name]
    # boto3 finds no real credentials, and reaches neither AWS nor a metadata address.
    os.environ.update(
        AWS_ACCESS_KEY_ID="testing",
        AWS_SECRET_ACCESS_KEY="testing",
        AWS_ENDPOINT_URL="http://127.0.0.1:0",
        AWS_EC2_METADATA_DISABLED="true",
        AWS_CONFIG_FILE=os.devnull,
        AWS_SHARED_CREDENTIALS_FILE=os.devnull,
    )


@pytest.fixture
def loki():
    with Loki() as server:
        yield server


@pytest.fixture
def splunk():
    with Splunk() as server:
        yield server


@pytest.fixture(params=KINDS)
def store(request, tmp_path):
    """The settings of each kind of store in turn, with its stand-in running."""
    with open_store(request.param, tmp_path) as (settings, _):
        yield settings


@pytest.fixture
def node(tmp_path):
    with Node(tmp_path / "node") as node:
        yield node
