"""`lay_out` against a plain loop, in whichever order NumPy performs an assignment's writes."""

import random

import numpy as np
import pytest

from podlight.stores import copying


class Backwards(np.ndarray):
    """It performs an assignment's writes last to first, as NumPy is free to."""

    def __setitem__(self, places, values):
        np.asarray(self)[places[::-1].copy()] = np.asarray(values)[::-1]


@pytest.mark.parametrize("view", [np.ndarray, Backwards])
@pytest.mark.parametrize("gap", [0, 1, 21, 200])
@pytest.mark.parametrize("longest", [400, 1500])
def test_every_text_arrives_whole_in_any_order_of_writes(monkeypatch, view, gap, longest):
    plain = copying.at_every_byte
    monkeypatch.setattr(copying, "at_every_byte", lambda *args: plain(*args).view(view))
    chance = random.Random(gap)
    texts = [chance.randbytes(size) for size in [*chance.sample(range(longest), 400), 0, 0, 1]]
    sizes = np.array([len(text) for text in texts])
    data = b"".join(texts) + bytes(copying.BLOCK)
    ends = (sizes + gap).cumsum()
    body = copying.lay_out(data, sizes.cumsum() - sizes, sizes, ends - sizes, int(ends[-1]))
    assert [
        body[end - size : end].tobytes() for end, size in zip(ends, sizes, strict=True)
    ] == texts
