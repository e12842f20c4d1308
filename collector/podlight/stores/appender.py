"""Writes a few lines to a store at once, for a caller that keeps them until they are safe."""

import time
from collections.abc import Sequence

import numpy as np

from podlight.config.stores import Store
from podlight.model.errors import PodlightError
from podlight.model.origin import Origin
from podlight.stores.writers import open_codec, open_sender
from podlight.stores.writing import Accepted, LineBlock, Retry, Stopped

Text = tuple[Origin, int, str]
"""A line's origin, its Unix nanoseconds and its text."""


class Appender:
    """One thread uses it. Readers show a line once, however often it is sent with the same time."""

    def __init__(self, store: Store, ack_seconds: float = 30) -> None:
        self._codec = open_codec(store)
        self._sender = open_sender(store)
        self._ack_seconds = ack_seconds

    def append(self, lines: Sequence[Text]) -> int:
        """Store *lines*, oldest first, and return how many the store refused for good.

        A `PodlightError` means that all of them should be sent again later.
        """
        runs = [
            LineBlock(origin, np.array([at]), [text.encode(errors="replace")])
            for origin, at, text in lines
        ]
        fitted = [run.fit(self._codec.max_line_bytes) for run in runs]
        return self._send([run[at : at + 1] for run in fitted for at in range(len(run))])

    def _send(self, lines: list[LineBlock]) -> int:
        refused = 0
        while lines:
            outcome = self._sender.send(self._codec.encode(lines), len(lines))
            if isinstance(outcome, Accepted):
                if outcome.receipt is not None:
                    self._await(outcome.receipt)
                return refused + outcome.refused
            if isinstance(outcome, Stopped) and outcome.hopeless:
                refused, lines = refused + 1, lines[outcome.taken + 1 :]
            elif isinstance(outcome, Retry | Stopped):
                raise PodlightError(outcome.problem)
            elif half := len(lines) // 2:
                refused, lines = refused + self._send(lines[:half]), lines[half:]
            else:
                return refused + 1
        return refused

    def _await(self, receipt: int) -> None:
        deadline = time.monotonic() + self._ack_seconds
        while not self._sender.confirm([receipt]):
            if time.monotonic() > deadline:
                raise PodlightError("the store took the lines, but has not acknowledged them")
            time.sleep(0.25)
