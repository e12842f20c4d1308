"""This module writes a few lines to a store, for a caller that keeps them until they are safe."""

import logging
import time
from collections.abc import Sequence
from itertools import groupby
from operator import itemgetter

import numpy as np

from podlight.config.stores import Store
from podlight.model.errors import PodlightError
from podlight.model.origin import Origin
from podlight.stores.block import LineBlock, slice_lines
from podlight.stores.registry import open_codec, open_writer
from podlight.stores.writing import interpret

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
        blocks = []
        for origin, group in groupby(lines, itemgetter(0)):
            _, times, texts = zip(*group, strict=True)
            encoded = [text.encode(errors="replace") for text in texts]
            block = LineBlock(origin, np.array(times), encoded)
            blocks.append(block.fit(self._codec.max_line_bytes))
        return self._send(blocks)

    def close(self) -> None:
        """Close the connections. A later `append` opens new ones."""
        self._writer.close()

    def _send(self, blocks: list[LineBlock]) -> int:
        refused = 0
        while count := sum(map(len, blocks)):
            result = self._writer.send(self._codec.encode(blocks), count)
            progress = interpret(result, count, len({block.origin for block in blocks}))
            if progress.retry:
                raise PodlightError(progress.retry.problem)
            if progress.refused:
                log.warning("a store refused %d lines: %s", progress.refused, result.problem)
            if progress.receipt is not None:
                self._await(progress.receipt)
            refused, done = refused + progress.refused, progress.done
            if progress.split:
                half = (done + count) // 2
                refused, done = refused + self._send(slice_lines(blocks, done, half)), half
            blocks = slice_lines(blocks, done, count) if done < count else []
        return refused

    def _await(self, receipt: int) -> None:
        deadline = time.monotonic() + self._ack_seconds
        while not self._writer.confirm([receipt]):
            if time.monotonic() > deadline:
                raise PodlightError("the store took the lines, but has not acknowledged them")
            time.sleep(0.25)
