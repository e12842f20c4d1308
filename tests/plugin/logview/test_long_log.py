import pytest

from tests.benchmarks.reading import measure
from tests.stores.sample import KINDS


@pytest.mark.servers  # It needs none, but is too long for `make test`.
@pytest.mark.timeout(900)
@pytest.mark.parametrize("kind", KINDS)
def test_half_a_million_lines_come_back_in_order_in_flat_memory(kind, tmp_path):
    found = measure(kind, 500_000, tmp_path)
    assert found["in_order"] == [500_000, 500_000]
    assert found["growth_mib"] < 30  # The lines alone are over 50 MiB.
    assert kind == "local" or found["fetched_again"] < 1000
