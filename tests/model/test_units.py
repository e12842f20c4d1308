import pytest

from podlight.model.units import format_bytes, format_seconds


@pytest.mark.parametrize(
    ("size", "text"), [(0, "0 B"), (100, "100 B"), (1536, "1.5 KiB"), (512 << 20, "512 MiB")]
)
def test_bytes(size, text):
    assert format_bytes(size) == text


@pytest.mark.parametrize(
    ("seconds", "text"),
    [
        (0.004, "4 ms"),
        (0.5, "0.5 s"),
        (10, "10 s"),
        (59.99, "1 min"),
        (3725, "1 h 2 min"),
        (200_000, "2 d 7 h"),
    ],
)
def test_seconds(seconds, text):
    assert format_seconds(seconds) == text
