"""This module is one HTTP connection, on which each request has a deadline as a whole.

It builds on `http.client`, which times each read alone. urllib3 would double the CPU of a request,
and its import takes 50 ms and 7 MiB.
"""

import http.client
import io
import select
import socket
import ssl
import time
from collections.abc import Mapping
from contextlib import suppress
from typing import Any, NamedTuple

_RENEWAL_BYTES = 1 << 20
_TLS_RECORD_BYTES = 16 << 10


class Deadline:
    """It limits the time that one request may take, from connecting to the reply's last byte.

    For a *streamed* reply, only the time spent waiting for the server counts, and the limit applies
    afresh after each MiB. A long reply or a slow consumer is then no failure, but a trickle is.
    """

    def __init__(self, seconds: float, streamed: bool) -> None:
        self._seconds = seconds
        self._streamed = streamed
        self._ends_at = time.monotonic() + seconds
        self._paused_at = 0.0
        self._received = 0

    def check(self) -> float:
        """Return the seconds that are left, or raise `TimeoutError`."""
        if (left := self._ends_at - time.monotonic()) <= 0:
            raise TimeoutError("timed out")
        return left

    def receive(self, sock: socket.socket, raw: io.RawIOBase, buffer: Any) -> int:
        if self._paused_at:
            self._ends_at += time.monotonic() - self._paused_at
        sock.settimeout(self.check())
        count = raw.readinto(buffer) or 0
        if self._streamed:
            self._paused_at = time.monotonic()
            self._received += count
            if self._received >= _RENEWAL_BYTES:
                self._received, self._ends_at = 0, self._paused_at + self._seconds
        return count


class RemoteHost(NamedTuple):
    """This is a server or a proxy, and how to check its certificate if it speaks TLS."""

    host: str
    port: int
    tls: ssl.SSLContext | None
    tls_name: str


class ClientConnection(http.client.HTTPConnection):
    """It reaches *server* directly or through *proxy*: by a tunnel, if the server speaks TLS."""

    def __init__(
        self, server: RemoteHost, proxy: RemoteHost | None, proxy_headers: Mapping[str, str]
    ) -> None:
        super().__init__(server.host, server.port)
        self.default_port = 443 if server.tls else 80
        self._server = server
        self._proxy = proxy
        self._proxy_headers = proxy_headers

    def is_reusable(self) -> bool:
        """Say whether it is open and quiet. A server that has closed it makes it readable."""
        if not self.sock:
            return False
        poll = select.poll()
        poll.register(self.sock.fileno(), select.POLLIN)
        return not poll.poll(0)

    def open(self, deadline: Deadline, seconds: float) -> None:
        """Connect, and wait no longer than *seconds* for each step of that."""
        first = self._proxy or self._server
        seconds = min(seconds, deadline.check())
        self.sock = socket.create_connection((first.host, first.port), seconds)
        self.sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        if first.tls:
            self.sock = first.tls.wrap_socket(self.sock, server_hostname=first.tls_name)
        if self._proxy and (tls := self._server.tls):
            self._open_tunnel(deadline)
            self.sock.settimeout(min(seconds, deadline.check()))
            if first.tls:
                # The standard library cannot run TLS within TLS.
                from urllib3.util.ssltransport import SSLTransport

                self.sock = SSLTransport(self.sock, tls, self._server.tls_name)
            else:
                self.sock = tls.wrap_socket(self.sock, server_hostname=self._server.tls_name)

    def send_request(
        self, method: str, target: str, headers: Mapping[str, str], body: bytes, deadline: Deadline
    ) -> None:
        self.sock.settimeout(deadline.check())
        self.putrequest(method, target)
        forwarded = self._proxy_headers if self._proxy and not self._server.tls else {}
        for name, value in {**headers, **forwarded}.items():
            self.putheader(name, value)
        # A server may answer and hang up before it has read the body, and its answer says why.
        with suppress(BrokenPipeError, ConnectionResetError, ssl.SSLEOFError):
            self.endheaders()
            # A TLS socket applies its time-out to each record.
            step = len(body) + 1 if type(self.sock) is socket.socket else _TLS_RECORD_BYTES
            view = memoryview(body)
            for start in range(0, len(body), step):
                deadline.check()
                self.sock.sendall(view[start : start + step])

    def read_head(self, method: str, deadline: Deadline) -> http.client.HTTPResponse:
        """Return the reply, of which only the status and the headers have been read."""
        self.response_class = lambda sock, **_: _open_response(sock, method, deadline)  # type: ignore[assignment]
        return self.getresponse()

    def _open_tunnel(self, deadline: Deadline) -> None:
        host = self.host.encode("idna").decode()
        address = f"[{host}]:{self.port}" if ":" in host else f"{host}:{self.port}"
        fields = {"Host": address, **self._proxy_headers}
        lines = "".join(f"{name}: {value}\r\n" for name, value in fields.items())
        self.sock.sendall(f"CONNECT {address} HTTP/1.1\r\n{lines}\r\n".encode())
        with _open_response(self.sock, "CONNECT", deadline) as response:
            response.begin()
            if response.status != 200:
                raise OSError(f"the proxy answered {response.status} {response.reason}")


class _DeadlineReader(io.RawIOBase):
    def __init__(self, sock: socket.socket, raw: io.RawIOBase, deadline: Deadline) -> None:
        self._sock = sock
        self._raw = raw
        self._deadline = deadline

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        return self._deadline.receive(self._sock, self._raw, buffer)

    def close(self) -> None:
        self._raw.close()
        super().close()


def _open_response(
    sock: socket.socket, method: str, deadline: Deadline
) -> http.client.HTTPResponse:
    response = http.client.HTTPResponse(sock, method=method)
    response.fp = io.BufferedReader(_DeadlineReader(sock, response.fp.detach(), deadline), 1 << 16)
    return response
