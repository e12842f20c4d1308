"""This module is the HTTP client for one `Endpoint`. It bounds each reply in time and size."""

import base64
import http.client
import io
import math
import os
import ssl
from collections import deque
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any
from urllib.parse import SplitResult, quote, unquote, urlencode, urlsplit

from podlight.config.base import Endpoint, check_url, read_secret
from podlight.model.errors import PodlightError
from podlight.net.connection import ClientConnection, Deadline, RemoteHost

_NAME_MISMATCH = (62, 64)  # OpenSSL's codes for a host name and for an IP address.
_MAX_IDLE = 4
_PIECE_BYTES = 1 << 18
_URL_PUNCTUATION = "!$%&'()*+,/:;=?@"
_FAILURES = (OSError, http.client.HTTPException, ValueError)
"""A name that no DNS could hold, and a chunk's size that is no number, raise `ValueError`."""


class Unreachable(PodlightError):
    """A request got no usable answer. The server may still have acted on it."""


class ReplyTimedOut(Unreachable):
    """The server took the request, but its reply was not complete by the deadline."""


class ReplyTooLarge(Unreachable):
    """A reply was longer than its caller allows."""


class HttpReply(io.RawIOBase):
    """This is a server's answer. Its body is in `data`, or is read like a file's if streamed.

    No compression is asked for, so none is undone: it could hide a reply's size.
    """

    def __init__(
        self, url: str, response: http.client.HTTPResponse, release: Callable[[bool], None]
    ) -> None:
        """*release* is called once, and told whether the whole body has been read."""
        self._url = url
        self._response = response
        self._release: Callable[[bool], None] | None = release
        self._position = 0
        self.status = response.status
        self.reason = response.reason
        self.headers = response.headers
        self.data = b""

    def readable(self) -> bool:
        return True

    def read(self, size: int = -1, /) -> bytes:
        """Return the next bytes that arrive, up to *size*, or without a size all the rest."""
        if size < 0:
            return b"".join(iter(lambda: self.read(_PIECE_BYTES), b""))
        if not (size and self._release):
            return b""
        try:
            piece = self._response.read1(size)
            if not piece and self._response.length:
                raise OSError("its reply ended early")
        except _FAILURES as error:
            self._finish(whole=False)
            raise _describe_failure(self._url, error, sent=True) from None
        if not piece:
            self._finish(whole=True)
        self._position += len(piece)
        return piece

    def readinto(self, buffer: Any) -> int:
        piece = self.read(len(buffer))
        buffer[: len(piece)] = piece
        return len(piece)

    def tell(self) -> int:
        return self._position

    def load(self, limit: int) -> None:
        """Read the whole body into `data`."""
        data = io.BytesIO()
        while piece := self.read(_PIECE_BYTES):
            if self._position > limit:
                self.close()
                raise ReplyTooLarge(f"{self._url} answered with more than {limit:,} bytes")
            data.write(piece)
        self.data = data.getvalue()

    def close(self) -> None:
        self._finish(whole=False)
        super().close()

    def _finish(self, whole: bool) -> None:
        release, self._release = self._release, None
        if release:
            self._response.close()
            release(whole)


class Client:
    """It applies an endpoint's TLS, proxy and credentials. It never retries or redirects."""

    def __init__(
        self, endpoint: Endpoint, token_scheme: str = "Bearer", direct: bool = False
    ) -> None:
        """With *direct*, the environment's proxies do not apply."""
        self._direct = direct
        self._endpoint = endpoint
        self._token_scheme = token_scheme
        self._parts = urlsplit(endpoint.url)
        self._host = self._parts.netloc.rpartition("@")[2]
        self._path = self._parts.path.rstrip("/")
        self.url = f"{self._parts.scheme}://{self._host}{self._path}"
        """The base URL without credentials, safe to print."""
        self._route: tuple[RemoteHost, RemoteHost | None, dict[str, str]] | None = None
        self._idle: deque[ClientConnection] = deque()

    def request(
        self,
        method: str,
        path: str,
        *,
        query: Mapping[str, str] | None = None,
        body: bytes | None = None,
        headers: Mapping[str, str] | None = None,
        timeout: float | None = None,
        connect_timeout: float = math.inf,
        stream: bool = False,
        max_bytes: int = 64 << 20,
    ) -> HttpReply:
        """Send one request, whose whole reply must arrive within *timeout* and *max_bytes*.

        With *stream*, the caller reads the reply in bounded pieces and closes it. *timeout* is
        then the longest wait for each MiB of it. Any thread may call this.
        """
        search = "&".join(filter(None, [self._parts.query, urlencode(query) if query else ""]))
        target = quote(f"{self._path}{path}{'?' if search else ''}{search}", _URL_PUNCTUATION)
        deadline = Deadline(timeout or self._endpoint.timeout_seconds, stream)
        fields = {"User-Agent": "podlight", **self._authorization(), **(headers or {})}
        for name, value in fields.items():
            if not (value.isascii() and value.isprintable()):
                raise PodlightError(f"the {name} header for {self.url} must be one line of ASCII")
        if body or method != "GET":
            fields["Content-Length"] = str(len(body or b""))
        server, proxy, _ = route = self._route = self._route or self._find_route()
        if proxy and not server.tls:
            target = f"http://{self._host}{target}"
        connection, sent = self._take_idle() or ClientConnection(*route), False
        try:
            if not connection.sock:
                connection.open(deadline, connect_timeout)
            connection.send_request(method, target, fields, body or b"", deadline)
            sent = True
            response = connection.read_head(method, deadline)
        except _FAILURES as error:
            connection.close()
            self._route = None  # The next request reads the certificates again: they rotate.
            raise _describe_failure(self.url, error, sent) from None
        reply = HttpReply(self.url, response, lambda whole: self._release(connection, whole))
        if not stream:
            reply.load(max_bytes)
        return reply

    def close(self) -> None:
        """Close the idle connections. A later request opens a new one."""
        self._route = None
        while connection := self._take_idle():
            connection.close()

    def _take_idle(self) -> ClientConnection | None:
        with suppress(IndexError):
            while not (connection := self._idle.pop()).is_reusable():
                connection.close()
            return connection
        return None

    def _release(self, connection: ClientConnection, reusable: bool) -> None:
        if reusable and len(self._idle) < _MAX_IDLE:
            self._idle.append(connection)
        else:
            connection.close()

    def _find_route(self) -> tuple[RemoteHost, RemoteHost | None, dict[str, str]]:
        """Return the server, the proxy before it if there is one, and the headers for that."""
        endpoint = self._endpoint
        server = _make_host(self._parts, endpoint)
        if not (url := endpoint.proxy or self._find_proxy()):
            return server, None, {}
        parts = urlsplit(url)
        # The server's CA, name and client certificate are not the proxy's.
        checks = Endpoint(url=url, insecure_skip_verify=endpoint.insecure_skip_verify)
        login = _format_login(unquote(parts.username or ""), unquote(parts.password or ""))
        headers = {"Proxy-Authorization": login} if parts.username else {}
        return server, _make_host(parts, checks), headers

    def _find_proxy(self) -> str:
        """Return the proxy that the environment names for this endpoint, if any."""
        variable = f"{self._parts.scheme}_proxy"
        if self._direct or variable not in map(str.lower, os.environ):
            return ""
        from urllib.request import getproxies_environment, proxy_bypass

        url = getproxies_environment().get(self._parts.scheme)
        if not url or proxy_bypass(self._host):
            return ""
        url = url if "://" in url else f"http://{url}"
        try:
            check_url(variable.upper(), url)
        except ValueError as error:
            raise Unreachable(f"cannot reach {self.url}: {error}") from None
        return url

    def _authorization(self) -> dict[str, str]:
        endpoint = self._endpoint
        if token := read_secret(endpoint.token, endpoint.token_file):
            if not (token.isascii() and token.isprintable()):
                raise PodlightError(f"the token for {self.url} must be one line of ASCII")
            return {"Authorization": f"{self._token_scheme} {token}"}
        if user := endpoint.username or unquote(self._parts.username or ""):
            password = read_secret(endpoint.password, endpoint.password_file)
            password = password or unquote(self._parts.password or "")
            return {"Authorization": _format_login(user, password)}
        return {}


def describe_reply(server: str, status: int, body: bytes) -> str:
    """Return one short line that is safe for a terminal, whatever a server or a proxy sent."""
    words = " ".join(body[:2000].decode(errors="replace").split())
    text = "".join(filter(str.isprintable, words))[:300]
    return f"{server} answered {status}{': ' if text else ''}{text}"


def _make_host(url: SplitResult, endpoint: Endpoint) -> RemoteHost:
    host = url.hostname or ""
    if url.scheme == "http":
        return RemoteHost(host, url.port or 80, None, "")
    name = endpoint.tls_server_name or host.rstrip(".")
    return RemoteHost(host, url.port or 443, _make_tls_context(endpoint), name)


def _make_tls_context(endpoint: Endpoint) -> ssl.SSLContext:
    file = endpoint.ca_file
    try:
        context = ssl.create_default_context(cafile=file or None)
        # Python 3.13 turns this on, and it refuses the CAs of many existing clusters.
        context.verify_flags &= ~ssl.VERIFY_X509_STRICT
        if file := endpoint.cert_file:
            context.load_cert_chain(file, endpoint.key_file or None)
    except OSError as error:
        raise PodlightError(f"cannot load the certificate {file}: {error.strerror}") from None
    context.set_alpn_protocols(["http/1.1"])
    if endpoint.insecure_skip_verify:
        context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    return context


def _format_login(user: str, password: str) -> str:
    return "Basic " + base64.b64encode(f"{user}:{password}".encode()).decode()


def _describe_failure(url: str, error: Exception, sent: bool) -> Unreachable:
    """*sent* says that the whole request had gone out."""
    if isinstance(error, TimeoutError):
        return (ReplyTimedOut if sent else Unreachable)(f"cannot reach {url}: timed out")
    cause = getattr(error, "strerror", None) or str(error) or type(error).__name__
    cause = "".join(filter(str.isprintable, cause[:300]))  # It may quote what the server sent.
    if getattr(error, "verify_code", None) in _NAME_MISMATCH:
        cause += "; set tls_server_name to the name in the certificate"
    return Unreachable(f"cannot reach {url}: {cause}")
