import pytest

from tests.stores.sample import KINDS, open_store


@pytest.fixture(params=KINDS)
def store(request, tmp_path):
    """The settings of each kind of store in turn, with its stand-in running."""
    with open_store(request.param, tmp_path) as (settings, _):
        yield settings
