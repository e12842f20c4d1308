"""An HTTP client for one `Endpoint`."""

import ssl
from collections.abc import Mapping
from urllib.parse import unquote, urlencode, urlsplit
from urllib.request import getproxies_environment, proxy_bypass

import urllib3

from podlight.config.base import Endpoint, read_secret
from podlight.model.errors import PodlightError


class Unreachable(PodlightError):
    """A request got no answer. The server may still have acted on it."""


class Client:
    """Applies an endpoint's TLS, proxy and credentials. It never retries or follows a redirect."""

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
    ) -> "urllib3.BaseHTTPResponse":
        """Send one request. With *stream*, the caller reads the reply and releases it."""
        search = "&".join(filter(None, [self._parts.query, urlencode(query) if query else ""]))
        try:
            self._pool = self._pool or self._open_pool()
            base = self.url if isinstance(self._pool, urllib3.ProxyManager) else self._path
            return self._pool.urlopen(
                method,
                f"{base}{path}{'?' if search else ''}{search}",
                body=body,
                headers={**self._authorization(), **(headers or {})},
                timeout=timeout or self._endpoint.timeout_seconds,
                retries=False,
                redirect=False,
                preload_content=not stream,
            )
        except (urllib3.exceptions.HTTPError, OSError) as error:
            self._pool = None  # The next request reads the certificates again: they rotate.
            raise Unreachable(f"cannot reach {self.url}: {_explain(error)}") from None

    def _open_pool(self) -> urllib3.HTTPConnectionPool | urllib3.ProxyManager:
        endpoint = self._endpoint
        context = self._tls_context() if self._parts.scheme == "https" else None
        proxy = endpoint.proxy
        if not (proxy or self._direct or proxy_bypass(self._host)):
            proxy = getproxies_environment().get(self._parts.scheme, "")
        if not proxy:
            return urllib3.PoolManager(maxsize=4, ssl_context=context).connection_from_url(self.url)
        login = urllib3.util.parse_url(proxy).auth
        return urllib3.ProxyManager(
            proxy if "://" in proxy else f"http://{proxy}",
            proxy_headers=urllib3.make_headers(proxy_basic_auth=login and unquote(login)),
            maxsize=4,
            ssl_context=context,
        )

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


def _explain(error: BaseException) -> str:
    """The innermost cause, which says more than the layers of urllib3 around it."""
    while inner := error.__cause__ or error.__context__:
        error = inner
    return getattr(error, "strerror", None) or str(error) or type(error).__name__
