"""The client's bounds on a reply's time and size, and its TLS settings."""

import io
import os
import socket
import ssl
import threading
import time
import tracemalloc
from contextlib import contextmanager, suppress

import pytest
import trustme

from podlight.agent.ship.exporter_link import FactsCodec, FactsWriter
from podlight.config import stores
from podlight.config.agent import Agent
from podlight.config.base import Endpoint
from podlight.model.errors import PodlightError
from podlight.net.client import Client, ReplyTimedOut, ReplyTooLarge, Unreachable
from tests.servers.loki import Loki
from tests.servers.proxy import proxy_to
from tests.stores.sample import make_block, read, send

SIZED = b"HTTP/1.1 200 OK\r\nContent-Length: 600000000\r\n\r\n"
CHUNKED = b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n"
UNSIZED = b"HTTP/1.1 200 OK\r\nConnection: close\r\n\r\n"
EMPTY = b"HTTP/1.1 204 No Content\r\n\r\n"
MIB = b"x" * (1 << 20)


@contextmanager
def serve_raw(talk, tls=None):
    """Call *talk* with each connection, in a thread of its own."""

    def serve(connection):
        with suppress(OSError), tls.wrap_socket(connection, True) if tls else connection as sock:
            talk(sock)

    def accept():
        with suppress(OSError):
            while True:
                threading.Thread(target=serve, args=(server.accept()[0],), daemon=True).start()

    with socket.create_server(("127.0.0.1", 0)) as server:
        threading.Thread(target=accept, daemon=True).start()
        yield f"{'https' if tls else 'http'}://127.0.0.1:{server.getsockname()[1]}"
        server.shutdown(socket.SHUT_RDWR)


def endless(head, piece, pause=0):
    def talk(sock):
        sock.recv(1 << 16)
        sock.sendall(head)
        while True:
            sock.sendall(piece)
            time.sleep(pause)

    return talk


@pytest.fixture(scope="module")
def certified(tmp_path_factory):
    """A certificate like Splunk's default one, with only a common name, and its CA's file."""
    authority, context = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("a@example.com", common_name="SplunkServerDefaultCert").configure_cert(
        context
    )
    authority.cert_pem.write_to_path(file := tmp_path_factory.mktemp("ca") / "ca.pem")
    return context, str(file)


@pytest.mark.parametrize(
    ("head", "piece"),
    [
        (b"HTTP/1.1 200 OK\r\nX: ", b"x"),
        (b"", b"HTTP/1.1 100 Continue\r\n\r\n"),
        (SIZED, b"x"),
        (CHUNKED, b"1\r\nx\r\n"),
        (UNSIZED, b"x"),
    ],
)
def test_a_reply_that_drips_ends_at_the_deadline(head, piece):
    with serve_raw(endless(head, piece, 0.05)) as url, pytest.raises(ReplyTimedOut):
        Client(Endpoint(url=url, timeout_seconds=0.3)).request("GET", "/")


def test_a_server_that_reads_a_request_slowly_ends_at_the_deadline(certified):
    def talk(sock):
        while sock.recv(1 << 14):
            time.sleep(0.02)

    with serve_raw(talk, certified[0]) as url:
        client = Client(Endpoint(url=url, timeout_seconds=2, insecure_skip_verify=True))
        with pytest.raises(Unreachable, match="timed out") as failure:
            client.request("POST", "/", body=MIB * 64)
    assert failure.type is Unreachable  # It never got as far as the reply.


@pytest.mark.parametrize(
    ("head", "piece"),
    [(SIZED, MIB), (UNSIZED, MIB), (CHUNKED + b"ffffffffffff\r\n", MIB)],
    ids=["sized", "unsized", "chunked"],
)
def test_a_huge_reply_is_refused_before_it_fills_memory(head, piece):
    with serve_raw(endless(head, piece)) as url:
        tracemalloc.start()
        with pytest.raises(ReplyTooLarge):
            Client(Endpoint(url=url)).request("GET", "/", max_bytes=1 << 20)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    assert peak < 8 << 20


def test_a_reply_that_is_cut_short_is_no_reply():
    def talk(sock):
        sock.recv(1 << 16)
        sock.sendall(SIZED + b"only this")

    with serve_raw(talk) as url, pytest.raises(Unreachable):
        Client(Endpoint(url=url)).request("GET", "/")


def test_a_stream_outlasts_the_deadline_for_a_slow_consumer_but_not_for_a_trickle():
    with serve_raw(endless(UNSIZED, MIB)) as url:
        reply = Client(Endpoint(url=url, timeout_seconds=1)).request("GET", "/", stream=True)
        time.sleep(1.1)
        assert io.BufferedReader(reply).read(3 << 20) == MIB * 3
        reply.close()
    with serve_raw(endless(UNSIZED, b"x", 0.05)) as url:
        reply = Client(Endpoint(url=url, timeout_seconds=1)).request("GET", "/", stream=True)
        with pytest.raises(ReplyTimedOut):
            reply.read()


@pytest.mark.parametrize(
    ("piece", "pause", "seconds", "words"),
    [(b"x", 0.05, 0.3, "timed out|too slowly"), (MIB, 0, 60, "more than|over 16 MiB")],
    ids=["drip", "flood"],
)
def test_every_writer_and_reader_is_bounded(piece, pause, seconds, words):
    with serve_raw(endless(UNSIZED, piece, pause)) as url:
        given = {"url": url, "timeout_seconds": seconds}
        for kind in (stores.Loki, stores.Splunk, stores.Otlp):
            assert send(kind(**given), make_block(["a"])).reason == "unreachable"
        for store in (stores.Loki(**given, page_lines=1), stores.Splunk(**given)):
            with pytest.raises(PodlightError, match=words):
                read(store)


def test_the_exporter_link_is_bounded():
    with serve_raw(endless(SIZED, MIB)) as url:
        assert (
            "more than"
            in FactsWriter(Agent(exporter_url=url)).send(FactsCodec.empty_body, 0).problem
        )


@pytest.mark.parametrize("proxied", [False, True])
def test_a_certificate_for_another_name_needs_that_name_or_the_opt_out(certified, proxied):
    tls, ca_file = certified
    with Loki(tls=tls) as loki, proxy_to(loki.url) as (address, _):

        def push(**settings):
            store = stores.Loki(url=loki.url, proxy=f"http://{address}" * proxied, **settings)
            return send(store, make_block(["x" * 40_000, os.urandom(30_000).hex()])).problem

        name = "SplunkServerDefaultCert"
        assert "set tls_server_name" in push(ca_file=ca_file)
        assert "verify failed" in push(ca_file=ca_file, tls_server_name="other")
        assert "verify failed" in push(tls_server_name=name)
        assert not loki.entries
        assert push(ca_file=ca_file, tls_server_name=name) == ""
        assert push(insecure_skip_verify=True) == ""


def test_a_proxy_that_speaks_tls_itself_tunnels_to_a_server_that_does(certified):
    tls, _ = certified
    with Loki(tls=tls) as loki, proxy_to(loki.url, tls) as (address, heads):
        given = {"url": loki.url, "proxy": f"https://{address}"}
        block = make_block([os.urandom(30_000).hex()])
        assert "verify failed" in send(stores.Loki(**given), block).problem
        assert send(stores.Loki(**given, insecure_skip_verify=True), block).problem == ""
    assert len(heads) == len(loki.entries) == 1


def test_a_proxy_gets_a_plain_request_whole_with_its_own_login(monkeypatch):
    heads = []

    def talk(sock):
        heads.append(sock.recv(1 << 16).decode())
        sock.sendall(EMPTY)

    with serve_raw(talk) as proxy:
        monkeypatch.setenv("http_proxy", proxy.replace("http://", "me:p%40ss@"))
        monkeypatch.setenv("no_proxy", "")
        Client(Endpoint(url="http://store.invalid:81/größe?a=b")).request("GET", "/c")
        monkeypatch.setenv("http_proxy", "socks5://me:secret@127.0.0.1")
        with pytest.raises(Unreachable, match=r"HTTP_PROXY must look like http://host:port or"):
            Client(Endpoint(url=proxy)).request("GET", "/")
    (head,) = heads
    assert head.startswith("GET http://store.invalid:81/gr%C3%B6%C3%9Fe/c?a=b HTTP/1.1\r\n")
    assert "Host: store.invalid:81\r\n" in head
    assert "Proxy-Authorization: Basic bWU6cEBzcw==\r\n" in head


def test_a_proxys_refusal_is_named():
    with proxy_to("https://127.0.0.1:1") as (address, _):
        client = Client(Endpoint(url="https://store.invalid", proxy=f"http://{address}"))
        with pytest.raises(Unreachable, match="the proxy answered 403 Forbidden"):
            client.request("GET", "/")


def test_a_connection_is_reused_until_the_server_closes_it():
    closed = threading.Semaphore(0)

    def talk(sock):
        for reply in (EMPTY, CHUNKED + b"1\r\nx\r\n0\r\n\r\n"):
            sock.recv(1 << 16)
            sock.sendall(reply)
        sock.shutdown(socket.SHUT_RDWR)
        closed.release()

    with serve_raw(talk) as url:
        client = Client(Endpoint(url=url))
        for _ in range(2):
            assert [client.request("GET", "/").data for _ in range(2)] == [b"", b"x"]
            closed.acquire()


def test_an_answer_that_comes_before_the_whole_request_is_read():
    def talk(sock):
        sock.recv(1 << 16)
        sock.sendall(b"HTTP/1.1 413 Too Large\r\nContent-Length: 0\r\n\r\n")

    with serve_raw(talk) as url:
        assert Client(Endpoint(url=url)).request("POST", "/", body=MIB * 32).status == 413
