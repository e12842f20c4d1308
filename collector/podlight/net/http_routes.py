"""What an HTTP handler is given and returns, and the threads in which each route's handlers run."""

import queue
import threading
from collections.abc import Callable, Mapping
from concurrent.futures import Future
from dataclasses import dataclass
from http import HTTPStatus
from typing import Any, NamedTuple

import msgspec

RETRY_HEADERS = {"Retry-After": "2"}


@dataclass
class Request:
    """One request. Header names are in lower case, and `peer` is the client's IP address."""

    params: dict[str, str]
    headers: dict[str, str]
    peer: str
    body: bytes = b""
    method: str = "GET"

    @property
    def token(self) -> str:
        """The bearer token, or the empty string."""
        scheme, _, token = self.headers.get("authorization", "").partition(" ")
        return token.strip() if scheme.lower() == "bearer" else ""


class Response(NamedTuple):
    """What a handler answers."""

    status: int = 200
    body: bytes = b""
    content_type: str = "application/json"
    headers: Mapping[str, str] = {}


class HttpError(Exception):
    """A handler raises this to refuse a request. The client is shown the description."""

    def __init__(self, status: int, description: str, headers: Mapping[str, str] = {}) -> None:
        super().__init__(description)
        body = {"title": f"{status} {HTTPStatus(status).phrase}", "description": description}
        self.response = Response(status, msgspec.json.encode(body), headers=headers)


class HttpRoute(NamedTuple):
    """How one path is served, and how much it may hold before it answers 503."""

    handle: Callable[[Request], Response | Future[Response]]
    """If this returns a future, the request waits for it without a thread."""
    method: str = "GET"
    """One, or several as in an `Allow` header."""
    threads: int = 1
    """With 0, the handler runs in the I/O thread, and must return at once."""
    max_waiting: int = 16
    """The most requests that are not yet answered."""
    authorize: Callable[[Request], object] | None = None
    """This runs before the body is read, and raises to refuse."""
    max_body_bytes: int = 0
    max_held_bytes: int = 0
    """The most that the bodies of unanswered requests may add up to."""


def probe_route(check: Callable[[], bool] = lambda: True) -> HttpRoute:
    """Return a liveness or readiness probe, which no other request can hold up."""
    passed, failed = Response(200, b"ok\n", "text/plain"), Response(503, b"failing\n", "text/plain")
    return HttpRoute(lambda _: passed if check() else failed, threads=0)


class RouteQueue:
    """Runs one route's calls in its threads, and counts what its requests hold."""

    def __init__(self, route: HttpRoute) -> None:
        self.route = route
        self._calls: queue.SimpleQueue[Callable[[], None] | None] = queue.SimpleQueue()
        self._held: dict[Future[Any], int] = {}
        for _ in range(route.threads):
            threading.Thread(target=self._work, name="handler", daemon=True).start()

    def reserve(self, size: int) -> Future[Any]:
        """Return a future that holds a place, and *size* bytes, until it is done."""
        held = list(self._held.values())
        most = max(self.route.max_held_bytes, self.route.max_body_bytes)
        if len(held) >= self.route.max_waiting or sum(held) + size > most:
            raise HttpError(503, "too many requests are waiting", RETRY_HEADERS)
        result: Future[Any] = Future()
        self._held[result] = size
        result.add_done_callback(self._held.pop)
        return result

    def submit(self, call: Callable[[Request], Any], request: Request, result: Future[Any]) -> None:
        def finish(done: Future[Any]) -> None:
            try:
                result.set_result(done.result())
            except Exception as error:
                result.set_exception(error)

        def run() -> None:
            try:
                value = call(request)
            except Exception as error:
                result.set_exception(error)
            else:
                if isinstance(value, Future):
                    value.add_done_callback(finish)
                else:
                    result.set_result(value)

        # From here on it cannot be cancelled, so its place is held even if the client leaves.
        result.set_running_or_notify_cancel()
        self._calls.put(run) if self.route.threads else run()

    def stop(self) -> None:
        for _ in range(self.route.threads):
            self._calls.put(None)

    def _work(self) -> None:
        while run := self._calls.get():
            run()
            del run  # Or the last request's body would stay in memory.
