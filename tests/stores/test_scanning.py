import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from podlight.stores import scanning

seeded = settings(derandomize=True, max_examples=100, deadline=None, database=None)
FRAGMENTS = [b"\n", b"x" * 31, b"x" * 16_383, "é".encode(), "😀".encode(), b"\xc3", b"\xa9"]
texts = st.lists(st.sampled_from(FRAGMENTS), max_size=60).map(lambda parts: b"".join(parts) + b"\n")


def padded(text):
    return np.frombuffer(text + bytes(-len(text) % scanning.GROUP), np.uint8)


@seeded
@given(texts)
def test_every_newline_is_found(text):
    assert scanning.find_byte(padded(text), 10).tolist() == np.where(padded(text) == 10)[0].tolist()


@seeded
@given(texts)
def test_every_line_that_is_not_utf8_is_suspect(text):
    suspects = {text.count(b"\n", 0, at) for at in scanning.find_suspects(padded(text))}
    lines = enumerate(text.split(b"\n"))
    broken = {number for number, line in lines if line.decode(errors="ignore").encode() != line}
    assert suspects >= broken
    assert broken or not suspects
