"""The HTTP server of the agent and the exporter, which bounds what a client can take.

One thread does all the I/O, so a slow or idle client costs a socket and at most one request's
head. `h11` parses. Handlers run in their route's own threads, so one that stalls holds up no other
route. General servers give a slow client a thread, or read the body before authentication, or stop
accepting at their connection limit, which lets any pod fail the liveness probe.
"""

import logging
import os
import queue
import selectors
import socket
import threading
import time
from collections import Counter
from collections.abc import Callable, Generator, Iterator, Mapping
from concurrent.futures import Future
from contextlib import contextmanager, suppress
from http import HTTPStatus
from typing import Any, TypeVar
from urllib.parse import parse_qsl

import h11

from podlight.config.base import parse_address
from podlight.model.errors import PodlightError
from podlight.net.http_routes import (
    RETRY_HEADERS,
    HttpError,
    HttpRoute,
    Request,
    Response,
    RouteQueue,
)

log = logging.getLogger(__name__)

MAX_HEAD_BYTES = 32 << 10
MAX_UNSENT_BYTES = 64 << 20
HEAD_SECONDS = 10.0
"""How long a client may take to begin and finish a request's head."""
TRANSFER_SECONDS = 60.0
"""How long a client may take to send a body, or to read a response."""
HANDLER_SECONDS = 300.0


@contextmanager
def serve(
    routes: Mapping[str, HttpRoute],
    address: str,
    max_connections: int = 1024,
    report: Callable[[Exception], None] | None = None,
) -> Iterator[None]:
    """Listen on *address* while the block runs. *report* is told of handlers' failures."""
    host, port = parse_address(address)
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server(
            (host, port), family=family, backlog=1024, dualstack_ipv6=host == "::"
        )
    except OSError as error:
        cause = os.strerror(error.errno) if error.errno and error.errno > 0 else error
        raise PodlightError(f"cannot listen on {address}: {cause}") from None
    server = _HttpServer(listener, routes, max_connections, report or _log_failure)
    thread = threading.Thread(target=server.run, name="http", daemon=True)
    thread.start()
    try:
        yield
    finally:
        server.stop()
        thread.join()


def _log_failure(error: Exception) -> None:
    log.error("a request failed: %s", error, exc_info=error)


T = TypeVar("T")
_Steps = Generator[int | Future[Any], None, T]
"""A coroutine. It yields the selector event or the future that it waits for."""


class _HttpConnection:
    """One client's requests, as a coroutine. Past `deadline`, it is thrown a `TimeoutError`."""

    def __init__(self, sock: socket.socket, peer: str, server: "_HttpServer") -> None:
        self.socket = sock
        self.peer = peer
        self.deadline = self.active_at = 0.0
        self.unsent_bytes = 0
        self.waits_for: int | Future[Any] = 0
        self.admitted = False
        """A request has passed its route's checks, and is not yet answered."""
        self._server = server
        self._http = h11.Connection(h11.SERVER, max_incomplete_event_size=MAX_HEAD_BYTES)
        self.steps = self._run()

    def _run(self) -> _Steps[None]:
        while True:
            self._allow(HEAD_SECONDS)
            try:
                head = yield from self._receive()
                if not isinstance(head, h11.Request):
                    return
                response = yield from self._answer(head)
            except h11.RemoteProtocolError as error:
                too_large = error.error_status_hint == 431
                why = f"the headers are over {MAX_HEAD_BYTES} bytes" if too_large else "bad HTTP"
                response = HttpError(error.error_status_hint, why).response
            self.admitted = False
            yield from self._send(response)
            del response
            if self._http.states != {h11.CLIENT: h11.DONE, h11.SERVER: h11.DONE}:
                break
            self._http.start_next_cycle()
        # To close with unread input resets the connection, and the client may miss the response.
        self.socket.shutdown(socket.SHUT_WR)
        self._allow(HEAD_SECONDS)
        for _ in range(1024):
            yield selectors.EVENT_READ
            if not self.socket.recv(1 << 16):
                return

    def _answer(self, head: h11.Request) -> _Steps[Response]:
        path, _, query = head.target.decode("latin-1").partition("?")
        headers = {name.decode(): value.decode("latin-1") for name, value in head.headers}
        params = parse_qsl(query, keep_blank_values=True)
        request = Request(dict(params), headers, self.peer, method=head.method.decode())
        size, chunked = int(headers.get("content-length", 0)), "transfer-encoding" in headers
        if not (size or chunked):
            self._http.next_event()  # The end of the request, so that a refusal keeps it alive.
        try:
            if not (calls := self._server.queues.get(path)):
                raise HttpError(404, "no such path")
            route = calls.route
            if request.method not in route.method.split(", "):
                raise HttpError(405, f"use {route.method}", {"Allow": route.method})
            if route.authorize:
                yield from self._call(calls, route.authorize, request, calls.reserve(0))
            if len(request.params) < len(params):
                name = Counter(name for name, _ in params).most_common(1)[0][0]
                raise HttpError(400, f"the parameter {name} is given twice")
            if chunked:
                raise HttpError(411, "the request needs a Content-Length")
            if size > route.max_body_bytes:
                raise HttpError(413, f"the body is over {route.max_body_bytes} bytes")
            result = calls.reserve(size)
            self.admitted = True
            try:
                request.body = (yield from self._receive_body()) if size else b""
                response: Response = yield from self._call(calls, route.handle, request, result)
            finally:
                result.cancel()
        except HttpError as error:
            return error.response
        return response

    def _call(
        self,
        calls: RouteQueue,
        call: Callable[[Request], object],
        request: Request,
        result: Future[Any],
    ) -> _Steps[Any]:
        self._allow(HANDLER_SECONDS)
        calls.submit(call, request, result)
        with suppress(TimeoutError):
            while not result.done():
                yield result
        if not result.done():
            raise HttpError(503, f"no answer in {HANDLER_SECONDS:g} s", RETRY_HEADERS)
        error = result.exception()
        if isinstance(error, Exception) and not isinstance(error, HttpError):
            self._server.report(error)
            status = 503 if isinstance(error, PodlightError) else 500
            # A client that connects again may reach a replica that works.
            raise HttpError(status, "see the server's log", RETRY_HEADERS | {"Connection": "close"})
        return result.result()

    def _receive(self) -> _Steps[object]:
        while (event := self._http.next_event()) is h11.NEED_DATA:
            yield selectors.EVENT_READ
            self._http.receive_data(self.socket.recv(1 << (18 if self.admitted else 13)))
        return event

    def _receive_body(self) -> _Steps[bytes]:
        self._allow(TRANSFER_SECONDS)
        if self._http.they_are_waiting_for_100_continue:
            yield from self._write(h11.InformationalResponse(status_code=100, headers=[]))
        parts = []
        try:
            while isinstance(event := (yield from self._receive()), h11.Data):
                parts.append(event.data)
        except (TimeoutError, h11.RemoteProtocolError):
            raise HttpError(408, "the body was cut short") from None
        return b"".join(parts)

    def _send(self, response: Response) -> _Steps[None]:
        status, body, content_type, extra = response
        headers = dict(extra)
        if status != 204:
            headers |= {"Content-Type": content_type, "Content-Length": str(len(body))}
        if self._http.their_state is not h11.DONE:
            headers["Connection"] = "close"
        self._allow(TRANSFER_SECONDS)
        self.unsent_bytes = len(body)
        reason = HTTPStatus(status).phrase
        head = h11.Response(status_code=status, reason=reason, headers=list(headers.items()))
        # h11 refuses a body in answer to HEAD, which no route takes. The connection then closes.
        yield from self._write(head, h11.Data(body), h11.EndOfMessage())
        self.unsent_bytes = 0

    def _write(self, *events: h11.Event) -> _Steps[None]:
        for event in events:
            for part in self._http.send_with_data_passthrough(event) or ():
                rest = memoryview(part)
                while rest:
                    try:
                        rest = rest[self.socket.send(rest) :]
                    except BlockingIOError:
                        yield selectors.EVENT_WRITE

    def _allow(self, seconds: float) -> None:
        self.active_at = time.monotonic()
        self.deadline = self.active_at + seconds


class _HttpServer:
    """Accepts connections, resumes each when it can go on, and closes some to stay in bounds."""

    def __init__(
        self,
        listener: socket.socket,
        routes: Mapping[str, HttpRoute],
        max_connections: int,
        report: Callable[[Exception], None],
    ) -> None:
        self.queues = {path: RouteQueue(route) for path, route in routes.items()}
        self.report = report
        self._listener = listener
        self._max_connections = max_connections
        self._connections: set[_HttpConnection] = set()
        self._answered: queue.SimpleQueue[_HttpConnection] = queue.SimpleQueue()
        self._woken, self._waker = socket.socketpair()
        self._selector = selectors.DefaultSelector()
        for sock in (listener, self._woken, self._waker):
            sock.setblocking(False)
            self._selector.register(sock, selectors.EVENT_READ)
        self._stop_at = float("inf")

    def stop(self) -> None:
        """Give the requests that are being handled two seconds to finish."""
        self._stop_at = time.monotonic() + 2
        self._wake()

    def run(self) -> None:
        checked_at = 0.0
        while (now := time.monotonic()) < self._stop_at:
            if self._stop_at < float("inf") and not any(
                one.admitted or one.unsent_bytes for one in self._connections
            ):
                break
            if now > checked_at + 0.5:
                checked_at = now
                for late in [one for one in self._connections if one.deadline < now]:
                    self._resume(late, timed_out=True)
            for key, _ in self._selector.select(1 if self._connections else None):
                if key.data:
                    self._resume(key.data)
                elif key.fileobj is self._listener:
                    self._accept()
                else:
                    self._woken.recv(1 << 16)
            while not self._answered.empty():
                connection = self._answered.get()
                if isinstance(connection.waits_for, Future) and connection.waits_for.done():
                    self._resume(connection)
        for connection in list(self._connections):
            self._close(connection)
        for calls in self.queues.values():
            calls.stop()
        for resource in (self._selector, self._listener, self._woken, self._waker):
            resource.close()

    def _accept(self) -> None:
        try:
            sock, (peer, *_) = self._listener.accept()
        except (BlockingIOError, ConnectionError):
            return
        except OSError:  # There is no file descriptor left.
            self._evict() if self._connections else time.sleep(0.1)
            return
        if len(self._connections) >= self._max_connections:
            self._evict()
        sock.setblocking(False)
        sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._connections.add(
            connection := _HttpConnection(sock, peer.removeprefix("::ffff:"), self)
        )
        self._resume(connection)

    def _evict(self) -> None:
        """Close the longest-waiting connection of the client that has most, sparing requests."""
        spare = [one for one in self._connections if not one.admitted] or self._connections
        counts = Counter(one.peer for one in spare)
        self._close(min(spare, key=lambda one: (-counts[one.peer], one.active_at)))

    def _resume(self, connection: _HttpConnection, timed_out: bool = False) -> None:
        if connection not in self._connections:
            return
        try:
            wanted = connection.steps.throw(TimeoutError()) if timed_out else next(connection.steps)
        except Exception as error:
            if not isinstance(error, StopIteration | OSError | h11.ProtocolError):
                self.report(error)
            self._close(connection)
            return
        self._wait(connection, wanted)
        if connection.unsent_bytes:
            others = [one for one in self._connections - {connection} if one.unsent_bytes]
            if sum(one.unsent_bytes for one in others) > MAX_UNSENT_BYTES:
                self._close(min(others, key=lambda one: one.active_at))

    def _wait(self, connection: _HttpConnection, wanted: int | Future[Any]) -> None:
        if wanted == connection.waits_for:
            return
        if connection.waits_for in (selectors.EVENT_READ, selectors.EVENT_WRITE):
            self._selector.unregister(connection.socket)
        connection.waits_for = wanted
        if isinstance(wanted, Future):
            wanted.add_done_callback(lambda _: self._wake(connection))
        elif wanted:
            self._selector.register(connection.socket, wanted, connection)

    def _close(self, connection: _HttpConnection) -> None:
        self._wait(connection, 0)
        self._connections.remove(connection)
        connection.steps.close()
        connection.socket.close()

    def _wake(self, answered: _HttpConnection | None = None) -> None:
        if answered:
            self._answered.put(answered)
        with suppress(OSError):
            self._waker.send(b"\0")
