"""Keeps the agent's timers and timestamps right when the node's clock is wrong or is set."""

import math
import time
from collections.abc import Callable

_STEP_SECONDS = 1
_CONFIRM_SECONDS = 10


class SteadyClock:
    """Gives timers a time that never steps. Timestamps follow a step only once it has lasted."""

    def __init__(
        self, wall: Callable[[], float] = time.time, monotonic: Callable[[], float] = time.monotonic
    ) -> None:
        self._wall = wall
        self._monotonic = monotonic
        self._epoch = wall() - monotonic()
        self._offset = 0.0
        self._stepped_at = math.inf

    def now(self) -> float:
        """Return the Unix time at the agent's start, plus the time that has passed since."""
        return self._epoch + self._monotonic()

    def to_wall(self, now: float) -> float:
        """Return the Unix time that stands for *now* in a fact or beside a line's time."""
        return now + self._offset

    def follow_wall(self) -> None:
        """Compare with the node's clock. One thread calls this, every few seconds at least."""
        offset = self._wall() - (now := self.now())
        if abs(offset - self._offset) < _STEP_SECONDS or now - self._stepped_at >= _CONFIRM_SECONDS:
            # The two clocks are not read at one instant, and that must not reorder facts.
            if abs(offset - self._offset) > 0.05:
                self._offset = offset
            self._stepped_at = math.inf
        else:
            self._stepped_at = min(self._stepped_at, now)
