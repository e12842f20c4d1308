"""This module writes a few lines to a store, for a caller that keeps them until they are safe."""

import logging
import time
from collections.abc import Sequence

import numpy as np

from podlight.config.stores import Store
from podlight.model.errors import PodlightError
from podlight.model.origin import Origin
from podlight.stores.registry import open_codec, open_writer
from podlight.stores.writing import LineBlock, interpret

log = logging.getLogger(__name__)

Text = tuple[Origin, int, str]
"""A line's origin, its Unix nanoseconds and its text."""


class Appender:
    """One thread uses it. Readers show a line once, however often it is sent with the same time."""

    def __init__(self, store: Store, ack_seconds: float = 30) -> None:
        self._codec = open_codec(store)
        self._writer = open_writer(store)
        self._ack_seconds = ack_seconds

    def append(self, lines: Sequence[Text]) -> int:
        """Store *lines*, oldest first, and return how many the store refused for good.

        A `PodlightError` means that all of them should be sent again later.
        """
        limit = self._codec.max_line_bytes
        blocks = [
            LineBlock(origin, np.array([at]), [text.encode(errors="replace")]).fit(limit)
            for origin, at, text in lines
        ]
        return self._send([block[at : at + 1] for block in blocks for at in range(len(block))])

    def close(self) -> None:
        """Close the connections. A later `append` opens new ones."""
        self._writer.close()

    def _send(self, lines: list[LineBlock]) -> int:
        refused = 0
        while lines:
            result = self._writer.send(self._codec.encode(lines), len(lines))
            progress = interpret(result, len(lines), len({line.origin for line in lines}))
            if progress.retry:
                raise PodlightError(progress.retry.problem)
            if progress.refused:
                log.warning("a store refused %d lines: %s", progress.refused, result.problem)
            if progress.receipt is not None:
                self._await(progress.receipt)
            refused, lines = refused + progress.refused, lines[progress.done :]
            if progress.split:
                half = len(lines) // 2
                refused, lines = refused + self._send(lines[:half]), lines[half:]
        return refused

    def _await(self, receipt: int) -> None:
        deadline = time.monotonic() + self._ack_seconds
        while not self._writer.confirm([receipt]):
            if time.monotonic() > deadline:
                raise PodlightError("the store took the lines, but has not acknowledged them")
            time.sleep(0.25)
