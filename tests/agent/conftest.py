import pytest

from tests.servers.loki import Loki
from tests.servers.splunk import Splunk
from tests.support.node import Node


@pytest.fixture
def loki():
    with Loki() as server:
        yield server


@pytest.fixture
def splunk():
    with Splunk() as server:
        yield server


@pytest.fixture
def node(tmp_path):
    with Node(tmp_path / "node") as node:
        yield node
