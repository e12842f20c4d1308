"""Fetches the exporter's answers in the background, so that a page never waits long for one."""

import threading
import time
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any, TypeVar

from podlight.model.errors import PodlightError
from podlight.tracker.requests import ApiRequest

T = TypeVar("T")
Fetch = Callable[[ApiRequest, type[Any]], Any]

FRESH_SECONDS = 2.0
"""How long an answer or a failure is reused by default. A page that waited asks again sooner."""
SLOW_SECONDS = 120.0
"""The same for an answer that is costly to work out and changes slowly, such as a week's cost."""
MAX_ANSWERS = 128
MAX_SLOW_ANSWERS = 16
MAX_PENDING = 48
_UNREAD_SECONDS = 30.0
_STALE_SECONDS = 3600.0
_MOST_BUSY = 0.02
"""An open page keeps the exporter at one slow answer for at most this share of the time."""


@dataclass
class _CachedAnswer:
    future: Future[Any]
    asked_at: float
    earlier: Future[Any] | None = None
    done_at: float | None = None
    is_read: bool = False


class AnswerCache:
    """Shares each answer among equal requests. A request includes the DAGs that it may name."""

    def __init__(self, fetch: Fetch, slow: bool, clock: Callable[[], float] = time.monotonic):
        """A *slow* cache asks two requests at a time, and gives the earlier answer meanwhile."""
        self._fetch, self._slow, self._clock = fetch, slow, clock
        self._threads = ThreadPoolExecutor(2 if slow else 4, "podlight")
        self._lock = threading.Lock()
        self._answers: dict[ApiRequest, _CachedAnswer] = {}

    def start(self, request: ApiRequest, kind: type[T]) -> Future[T]:
        """Return the answer as it is on its way, or as it was a moment ago."""
        with self._lock:
            cached = self._answers.get(request)
            if not cached or self._has_expired(cached):
                cached = self._ask(request, kind, cached)
            self._answers.pop(request, None)
            self._answers[request] = cached
            done = [key for key, one in self._answers.items() if one.done_at is not None]
            for key in done[: -(MAX_SLOW_ANSWERS if self._slow else MAX_ANSWERS)]:
                del self._answers[key]
            if cached.future.done():
                cached.is_read, cached.earlier = True, None
            return cached.earlier or cached.future

    def mark_read(self, request: ApiRequest) -> None:
        """An answer that no page has shown yet is kept longer, for the page that waits for it."""
        if cached := self._answers.get(request):
            cached.is_read = cached.future.done()

    def _has_expired(self, cached: _CachedAnswer) -> bool:
        if cached.done_at is None:
            return False
        seconds = FRESH_SECONDS if cached.is_read else _UNREAD_SECONDS
        if self._slow and not cached.future.exception():
            seconds = max(SLOW_SECONDS, (cached.done_at - cached.asked_at) / _MOST_BUSY)
        return self._clock() > cached.done_at + seconds

    def _ask(self, request: ApiRequest, kind: type[T], old: _CachedAnswer | None) -> _CachedAnswer:
        if sum(one.done_at is None for one in self._answers.values()) >= MAX_PENDING:
            raise PodlightError("too many requests are waiting for the exporter")
        cached = _CachedAnswer(self._threads.submit(self._fetch, request, kind), self._clock())
        cached.future.add_done_callback(lambda _: setattr(cached, "done_at", self._clock()))
        is_recent = old and self._clock() < (old.done_at or 0) + _STALE_SECONDS
        if self._slow and old and is_recent and not old.future.exception():
            cached.earlier = old.future
        return cached
