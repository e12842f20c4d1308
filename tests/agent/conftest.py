import pytest

from tests.support.node import Node


@pytest.fixture
def node(tmp_path):
    with Node(tmp_path / "node") as node:
        yield node
