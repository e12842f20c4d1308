import pytest

from podlight.model.units import format_money


@pytest.mark.parametrize(
    ("amount", "text"),
    [
        (1234.567, "1,234.57 USD"),
        (0.06, "0.06 USD"),
        (0.0043, "<0.01 USD (4.30 USD per thousand attempts)"),
        (0.0000043, "<0.01 USD (4.30 USD per million attempts)"),
        (-1e-12, "0.00 USD"),
    ],
)
def test_money_has_two_decimals_at_a_scale_that_can_be_read(amount, text):
    assert format_money(amount, "USD", per="attempt") == text
