"""This module is the HTTP client for one `Endpoint`. It bounds each reply in time and size."""

import io
import ssl
import warnings
from collections.abc import Iterable, Mapping
from typing import Any
from urllib.parse import unquote, urlencode, urlsplit
from urllib.request import getproxies_environment, proxy_bypass

import urllib3

from podlight.config.base import Endpoint, read_secret
from podlight.model.errors import PodlightError
from podlight.net.deadline import CURRENT, POOL_CLASSES, Deadline

_NAME_MISMATCH = (62, 64)  # OpenSSL's codes for a host name and for an IP address.


class Unreachable(PodlightError):
    """A request got no usable answer. The server may still have acted on it."""


class ReplyTimedOut(Unreachable):
    """The server took the request, but its reply was not complete by the deadline."""


class ReplyTooLarge(Unreachable):
    """A reply was longer than its caller allows."""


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
        self._pool: urllib3.HTTPConnectionPool | urllib3.ProxyManager | None = None

    def request(
        self,
        method: str,
        path: str,
        *,
        query: Mapping[str, str] | None = None,
        body: bytes | None = None,
        headers: Mapping[str, str] | None = None,
        timeout: float | urllib3.Timeout | None = None,
        stream: bool = False,
        max_bytes: int = 64 << 20,
    ) -> "urllib3.BaseHTTPResponse":
        """Send one request, whose whole reply must arrive within *timeout* and *max_bytes*.

        With *stream*, the caller reads the reply in bounded pieces and releases it. *timeout* is
        then the longest wait for each MiB of it.
        """
        search = "&".join(filter(None, [self._parts.query, urlencode(query) if query else ""]))
        timeout = timeout or self._endpoint.timeout_seconds
        seconds = timeout.read_timeout if isinstance(timeout, urllib3.Timeout) else timeout
        CURRENT.set(deadline := Deadline(seconds or self._endpoint.timeout_seconds, stream))
        fields = {**self._authorization(), **(headers or {})}
        for name, value in fields.items():
            if not (value.isascii() and value.isprintable()):
                raise PodlightError(f"the {name} header for {self.url} must be one line of ASCII")
        content: bytes | Iterable[bytes] | None = body
        if body and self._parts.scheme == "https":
            content, fields["Content-Length"] = deadline.pace(body), str(len(body))
        try:
            pool = self._pool = self._pool or self._open_pool()
            base = self.url if isinstance(pool, urllib3.ProxyManager) else self._path
            reply = pool.urlopen(
                method,
                f"{base}{path}{'?' if search else ''}{search}",
                body=content,
                headers=fields,
                timeout=timeout,
                retries=False,
                redirect=False,
                preload_content=False,
                enforce_content_length=True,
            )
            return reply if stream else self._read_whole(reply, max_bytes)
        except (urllib3.exceptions.HTTPError, OSError) as error:
            self._pool = None  # The next request reads the certificates again: they rotate.
            if isinstance(error, urllib3.exceptions.ReadTimeoutError):
                raise ReplyTimedOut(f"cannot reach {self.url}: timed out") from None
            raise Unreachable(f"cannot reach {self.url}: {_explain(error)}") from None

    def close(self) -> None:
        """Close the idle connections. A later request opens a new one."""
        pool, self._pool = self._pool, None
        if isinstance(pool, urllib3.ProxyManager):
            pool.clear()
        elif pool:
            pool.close()

    def _read_whole(self, reply: "urllib3.BaseHTTPResponse", limit: int) -> urllib3.HTTPResponse:
        """No compression is asked for, so none is undone: it could hide a reply's size."""
        data = io.BytesIO()
        for piece in reply.stream(1 << 18, decode_content=False):
            if data.tell() + len(piece) > limit:
                reply.close()
                reply.release_conn()
                raise ReplyTooLarge(f"{self.url} answered with more than {limit:,} bytes")
            data.write(piece)
        reply.release_conn()
        data.seek(0)
        return urllib3.HTTPResponse(
            data, reply.headers, reply.status, reason=reply.reason, decode_content=False
        )

    def _open_pool(self) -> urllib3.HTTPConnectionPool | urllib3.ProxyManager:
        endpoint = self._endpoint
        options: dict[str, Any] = {"maxsize": 4}
        if self._parts.scheme == "https":
            options["ssl_context"] = context = self._tls_context()
            options["cert_reqs"] = context.verify_mode
            options["server_hostname"] = endpoint.tls_server_name or None
        proxy = endpoint.proxy
        if not (proxy or self._direct or proxy_bypass(self._host)):
            proxy = getproxies_environment().get(self._parts.scheme, "")
        if not proxy:
            manager = urllib3.PoolManager(**options)
            manager.pool_classes_by_scheme = POOL_CLASSES
            return manager.connection_from_url(self.url)
        login = urllib3.util.parse_url(proxy).auth
        proxied = urllib3.ProxyManager(
            proxy if "://" in proxy else f"http://{proxy}",
            proxy_headers=urllib3.make_headers(proxy_basic_auth=login and unquote(login)),
            **options,
        )
        proxied.pool_classes_by_scheme = POOL_CLASSES
        return proxied

    def _tls_context(self) -> ssl.SSLContext:
        endpoint = self._endpoint
        file = endpoint.ca_file
        try:
            context = ssl.create_default_context(cafile=file or None)
            # Python 3.13 turns this on, and it refuses the CAs of many existing clusters.
            context.verify_flags &= ~ssl.VERIFY_X509_STRICT
            if file := endpoint.cert_file:
                context.load_cert_chain(file, endpoint.key_file or None)
        except OSError as error:
            raise PodlightError(f"cannot load the certificate {file}: {error.strerror}") from None
        if endpoint.insecure_skip_verify:
            context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
            # urllib3 would repeat this for every request. `podlight doctor` says it once.
            warnings.filterwarnings("ignore", category=urllib3.exceptions.InsecureRequestWarning)
        return context

    def _authorization(self) -> dict[str, str]:
        endpoint = self._endpoint
        if token := read_secret(endpoint.token, endpoint.token_file):
            if not (token.isascii() and token.isprintable()):
                raise PodlightError(f"the token for {self.url} must be one line of ASCII")
            return {"Authorization": f"{self._token_scheme} {token}"}
        if user := endpoint.username or unquote(self._parts.username or ""):
            password = read_secret(endpoint.password, endpoint.password_file)
            login = f"{user}:{password or unquote(self._parts.password or '')}"
            # make_headers encodes as Latin-1, while servers expect UTF-8.
            return urllib3.make_headers(basic_auth=login.encode().decode("latin-1"))
        return {}


def describe_reply(server: str, status: int, body: bytes) -> str:
    """Return one short line that is safe for a terminal, whatever a server or a proxy sent."""
    words = " ".join(body[:2000].decode(errors="replace").split())
    text = "".join(filter(str.isprintable, words))[:300]
    return f"{server} answered {status}{': ' if text else ''}{text}"


def _explain(error: BaseException) -> str:
    """Return the innermost cause, which says more than the layers of urllib3 around it."""
    while inner := error.__cause__ or error.__context__:
        error = inner
    cause = getattr(error, "strerror", None) or str(error) or type(error).__name__
    cause = "".join(filter(str.isprintable, cause[:300]))  # It may quote what the server sent.
    if getattr(error, "verify_code", None) in _NAME_MISMATCH:
        return f"{cause}; set tls_server_name to the name in the certificate"
    return cause
