"""Writes a small field of every line into a body at once, which is what makes encoding fast."""

import numpy as np
from numpy.typing import NDArray


def scatter(body: bytearray, offsets: NDArray[np.int64], rows: NDArray[np.uint8]) -> None:
    """Copy each of *rows* over *body*, at its offset."""
    row = np.dtype((np.void, rows.shape[1]))
    anywhere = np.ndarray((len(body) - row.itemsize + 1,), row, body, strides=(1,))
    anywhere[offsets] = rows.view(row)[:, 0]
