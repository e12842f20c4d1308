"""Who may send facts, and who may read which install's attempts."""

import hashlib
import hmac
import ipaddress
import threading
import time
from pathlib import Path
from typing import NamedTuple

from podlight.config.base import parse_address, read_secret
from podlight.config.settings import Settings
from podlight.kube.tokens import TokenReviewer
from podlight.model.errors import PodlightError

_TRUST_SECONDS = 300
_REVIEWS_AT_ONCE = 8


class Grant(NamedTuple):
    installs: frozenset[str] | None
    """None means all."""


class Access:
    """Token files are read for each request, so that tokens can rotate."""

    def __init__(self, settings: Settings) -> None:
        self._settings = exporter = settings.exporter
        local = _is_loopback(parse_address(exporter.listen)[0])
        guarded = bool(exporter.agent_accounts or exporter.agent_token_file)
        if not (local or guarded):
            raise PodlightError(
                f"wrong configuration: to listen on {exporter.listen}, the exporter needs "
                "exporter.agent_accounts or exporter.agent_token_file"
            )
        if exporter.agent_accounts and not settings.kubernetes:
            raise PodlightError("wrong configuration: exporter.agent_accounts needs Kubernetes")
        for file in (exporter.agent_token_file, exporter.token_file):
            if file and not read_secret("", file):
                raise PodlightError(f"the token file {file} is empty")
        self._list_install_tokens()
        self._anyone_sends = not guarded
        self._anyone_reads = local and not (
            exporter.token or exporter.token_file or exporter.install_tokens_dir
        )
        self._reviewer = None
        if exporter.agent_accounts:
            self._reviewer = TokenReviewer(settings.kubernetes, exporter.agent_audience)
        self._reviewing = threading.Semaphore(_REVIEWS_AT_ONCE)
        self._trusted: dict[bytes, float] = {}

    def admits_agent(self, token: str) -> bool:
        """Raises `PodlightError` if that cannot be told just now."""
        if self._anyone_sends or _same(token, read_secret("", self._settings.agent_token_file)):
            return True
        if not (self._reviewer and token):
            return False
        digest, now = hashlib.sha256(token.encode()).digest(), time.monotonic()
        if self._trusted.get(digest, 0) > now:
            return True
        if not self._reviewing.acquire(timeout=2):
            raise PodlightError("too many agents' tokens are being reviewed at once")
        try:
            if self._reviewer.find_account(token) not in self._settings.agent_accounts:
                return False
        finally:
            self._reviewing.release()
        trusted = {one: until for one, until in self._trusted.items() if until > now}
        self._trusted = {**trusted, digest: now + _TRUST_SECONDS}
        return True

    def find_grant(self, token: str) -> Grant | None:
        settings = self._settings
        if self._anyone_reads or _same(token, read_secret(settings.token, settings.token_file)):
            return Grant(None)
        names = [name for name, own in self._list_install_tokens().items() if _same(token, own)]
        return Grant(frozenset(names)) if names else None

    def _list_install_tokens(self) -> dict[str, str]:
        if not (folder := self._settings.install_tokens_dir):
            return {}
        try:
            # A mounted Secret keeps its own folders and links under names that start with a dot.
            files = [one for one in Path(folder).iterdir() if one.name[0] != "." and one.is_file()]
        except OSError as error:
            raise PodlightError(f"cannot read the tokens in {folder}: {error.strerror}") from None
        return {file.name: read_secret("", str(file)) for file in files}


def _same(given: str, wanted: str) -> bool:
    return bool(wanted) and hmac.compare_digest(given.encode(), wanted.encode())


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"
