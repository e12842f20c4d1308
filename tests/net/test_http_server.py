"""The server against clients and handlers that misbehave, all on its own loopback port."""

import gzip
import http.client
import json
import socket
import threading
import tracemalloc
from concurrent.futures import Future
from contextlib import ExitStack, suppress

import pytest

from podlight.model.errors import PodlightError
from podlight.net import http_server
from podlight.net.exposition import metrics_route
from podlight.net.http_routes import HttpError, HttpRoute, Response, probe_route
from podlight.net.http_server import serve
from tests.support.waiting import free_port, wait_for

MIB = 1 << 20
POST = b"POST /facts HTTP/1.1\r\nHost: a\r\nAuthorization: Bearer %s\r\nContent-Length: %d\r\n\r\n"


class Server:
    """Its `/facts` waits for the test to commit, and its `/stalled` for the test to end."""

    def __init__(self, stack, max_connections=1024, max_waiting=400):
        self.port, self._stack = free_port(), stack
        self.commits, self.errors, self.stalled = [], [], []
        self._released = threading.Event()
        routes = {
            "/healthz": probe_route(),
            "/readyz": probe_route(lambda: False),
            "/metrics": metrics_route(lambda: b"up 1\n"),
            "/echo": HttpRoute(lambda request: Response(body=json.dumps(request.params).encode())),
            "/large": HttpRoute(lambda _: Response(body=bytes(30 * MIB))),
            "/outage": HttpRoute(lambda _: fail(PodlightError("the secret cause"))),
            "/bug": HttpRoute(lambda _: fail(KeyError("the secret cause"))),
            "/stalled": HttpRoute(self._stall, max_waiting=4),
            "/facts": HttpRoute(self._submit, "POST", 2, max_waiting, authorize, MIB, 2 * MIB),
        }
        address = f"127.0.0.1:{self.port}"
        stack.enter_context(serve(routes, address, max_connections, self.errors.append))
        stack.callback(self._released.set)
        stack.callback(self.commit)

    def _stall(self, request):
        self.stalled.append(request)
        self._released.wait()
        return Response()

    def _submit(self, request):
        self.commits.append((request.body, done := Future()))
        return done

    def commit(self):
        while self.commits:
            self.commits.pop()[1].set_result(Response(204))

    def send(self, data=b"", source="127.0.0.1"):
        sock = socket.create_connection(("127.0.0.1", self.port), 30, (source, 0))
        self._stack.enter_context(sock).sendall(data)
        return sock

    def get(self, path, headers=b""):
        return read(self.send(b"GET %s HTTP/1.1\r\nHost: a\r\n%s\r\n" % (path.encode(), headers)))

    def assert_serving(self):
        assert self.get("/healthz").status == 200
        assert self.get("/metrics").body == b"up 1\n"


def fail(error):
    raise error


def authorize(request):
    if request.token != "good":
        raise HttpError(401, "only agents")


def read(sock):
    response = http.client.HTTPResponse(sock)
    response.begin()
    response.body = response.read()
    return response


@pytest.fixture
def stack():
    with ExitStack() as stack:
        yield stack


@pytest.fixture
def server(stack):
    return Server(stack)


@pytest.fixture
def peak_bytes():
    tracemalloc.start()
    yield lambda: tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()


def test_ordinary_requests_share_a_connection(server):
    sock = server.send()
    for path, status in (("/nowhere", 404), ("/facts", 405), ("/readyz", 503), ("/healthz", 200)):
        sock.sendall(f"GET {path} HTTP/1.1\r\nHost: a\r\n\r\n".encode())
        assert read(sock).status == status
    assert json.loads(server.get("/echo?dag=a+%C3%A9&run=").body) == {"dag": "a é", "run": ""}
    assert b"parameter a is given twice" in server.get("/echo?b=0&a=1&a=2").body
    assert gzip.decompress(server.get("/metrics", b"Accept-Encoding: gzip\r\n").body) == b"up 1\n"
    assert read(server.send(b"GET /healthz HTTP/1.0\r\n\r\n")).body == b"ok\n"


@pytest.mark.parametrize(
    ("head", "status"),
    [
        (b"GET /healthz HTTP/1.1\r\nHost: a\r\nX: ", 431),
        (POST % (b"bad", 300 * MIB), 401),
        (POST % (b"good", 300 * MIB), 413),
        (b"GET /metrics HTTP/1.1\r\nHost: a\r\nContent-Length: 314572800\r\n\r\n", 413),
        (b"GET /metrics HTTP/1.1\r\nHost: a\r\nTransfer-Encoding: chunked\r\n\r\nfffffff\r\n", 411),
        (b"\x16\x03\x01", 400),
    ],
)
def test_a_300_mib_request_is_refused_and_takes_no_memory(server, peak_bytes, head, status):
    sock, part = server.send(head), b"a" * MIB
    assert read(server.send(head + part)).status == status
    with suppress(ConnectionError):
        for _ in range(300):
            sock.sendall(part)
    server.assert_serving()
    assert peak_bytes() < 8 * MIB
    assert not server.commits


@pytest.mark.parametrize("sent", [b"", b"GET /healthz HTTP/1.1\r\nHo", POST % (b"bad", 9)])
def test_hundreds_of_slow_or_idle_clients_cost_only_their_own_connections(stack, sent):
    server, threads = Server(stack, max_connections=32), threading.active_count()
    other = server.send(b"GET /healthz HTTP/1.1\r\n", source="127.0.0.2")
    waiting = server.send(POST % (b"good", 1) + b"a")
    wait_for(lambda: server.commits)
    first, *_ = [server.send(sent) for _ in range(300)]
    server.assert_serving()
    assert threading.active_count() <= threads
    with suppress(ConnectionError):
        while first.recv(1000):
            pass
    other.sendall(b"Host: a\r\n\r\n")
    server.commit()
    assert (read(other).status, read(waiting).status) == (200, 204)


def test_each_stage_of_a_request_has_a_deadline(server, monkeypatch):
    for name in ("HEAD_SECONDS", "TRANSFER_SECONDS", "HANDLER_SECONDS"):
        monkeypatch.setattr(http_server, name, 1)
    head, body = server.send(b"GET /hea"), server.send(POST % (b"good", 9) + b"a")
    assert server.get("/stalled").status == 503
    assert (head.recv(1), read(body).status) == (b"", 408)


def test_a_stalled_handler_fills_only_its_own_route(server):
    for _ in range(4):
        server.send(b"GET /stalled HTTP/1.1\r\nHost: a\r\n\r\n")
    server.assert_serving()
    refusal = server.get("/stalled")
    assert (refusal.status, refusal.headers["Retry-After"]) == (503, "2")
    assert len(server.stalled) == 1


def test_hundreds_of_requests_wait_for_one_commit_without_threads(stack):
    server, threads = Server(stack, max_waiting=300), threading.active_count()
    agents = [server.send(POST % (b"good", 3) + b"%03d" % number) for number in range(300)]
    wait_for(lambda: len(server.commits) == 300)
    assert threading.active_count() <= threads
    assert len({body for body, _ in server.commits}) == 300
    assert read(server.send(POST % (b"good", 1) + b"a")).status == 503
    server.assert_serving()
    server.commit()
    assert {read(agent).status for agent in agents} == {204}


def test_bodies_count_against_the_limit_until_they_are_handled_even_if_their_client_left(server):
    for _ in range(2):
        server.send(POST % (b"good", MIB) + bytes(MIB)).close()
    wait_for(lambda: len(server.commits) == 2)
    assert read(server.send(POST % (b"good", MIB) + bytes(MIB))).status == 503
    server.commit()
    assert read(cut_short(server)).status == 408
    assert read(cut_short(server)).status == 408
    assert read(cut_short(server)).status == 408


def cut_short(server):
    sock = server.send(POST % (b"good", MIB) + b"a")
    sock.shutdown(socket.SHUT_WR)
    return sock


def test_responses_that_nobody_reads_do_not_pile_up(server, peak_bytes):
    for _ in range(12):
        server.send(b"GET /large HTTP/1.1\r\nHost: a\r\n\r\n").recv(1)
    assert peak_bytes() < 160 * MIB
    assert len(server.get("/large").body) == 30 * MIB


def test_a_failure_is_reported_and_its_cause_is_not_shown_to_the_client(server):
    responses = [server.get("/outage"), server.get("/bug")]
    assert [response.status for response in responses] == [503, 500]
    assert not any(b"secret" in response.body for response in responses)
    assert [type(error) for error in server.errors] == [PodlightError, KeyError]


def test_a_port_in_use_is_named(server):
    message = f"cannot listen on 127.0.0.1:{server.port}: Address already in use"
    with pytest.raises(PodlightError, match=message), serve({}, f"127.0.0.1:{server.port}"):
        pass
