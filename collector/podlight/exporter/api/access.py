"""Decides who may send facts, who may read which install's attempts, and who may scrape."""

import hashlib
import hmac
import ipaddress
import socket
import threading
import time
from pathlib import Path
from typing import NamedTuple

from podlight.config.base import parse_address, read_secret
from podlight.config.settings import Settings
from podlight.kube.pod import Pod
from podlight.kube.roles import find_role
from podlight.kube.tokens import TokenReviewer
from podlight.kube.watch import Changed, Listed
from podlight.model.errors import PodlightError
from podlight.net.http_routes import HttpError, Request, Response

_TRUST_SECONDS = 300
_RETRY_SECONDS = 15
_REVIEWS_AT_ONCE = 8


class Grant(NamedTuple):
    """The installs whose attempts a token may read. None means all."""

    installs: frozenset[str] | None


class PodAddresses:
    """Knows the service account of each running pod by its IP address, from the pod watch."""

    def __init__(self) -> None:
        self.listed = False
        self._own_name = socket.gethostname()
        self._lock = threading.Lock()
        self._addresses: dict[str, tuple[str, ...]] = {}
        self._accounts: dict[str, dict[str, str | None]] = {}

    def apply(self, change: Changed[Pod] | Listed) -> None:
        with self._lock:
            if isinstance(change, Listed):
                for uid in self._addresses.keys() - change.uids:
                    self._remove(uid)
                self.listed = True
                return
            metadata, spec, status = change.item.metadata, change.item.spec, change.item.status
            self._remove(metadata.uid)
            # A finished pod still shows the address that another may have by now.
            if change.deleted or spec.host_network or status.phase in ("Succeeded", "Failed"):
                return
            # A mesh proxy in the exporter's own pod forwards anyone's request from its address.
            barred = find_role(metadata) or metadata.name == self._own_name
            account = None if barred else f"{metadata.namespace}/{spec.service_account_name}"
            addresses = tuple({status.pod_ip, *(one.ip for one in status.pod_ips)} - {""})
            self._addresses[metadata.uid] = addresses
            for address in addresses:
                self._accounts.setdefault(address, {})[metadata.uid] = account

    def find_accounts(self, address: str) -> set[str | None]:
        """Return the accounts of the pods at *address*, with None for one that may never scrape."""
        with self._lock:
            return set(self._accounts.get(address, {}).values())

    def _remove(self, uid: str) -> None:
        for address in self._addresses.pop(uid, ()):
            del self._accounts[address][uid]
            if not self._accounts[address]:
                del self._accounts[address]


class Access:
    """Checks each request's credentials. Token files are read each time, so they can rotate."""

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
        for file in (exporter.agent_token_file, exporter.token_file, exporter.metrics_token_file):
            if file and not read_secret("", file):
                raise PodlightError(f"the token file {file} is empty")
        self._list_install_tokens()
        self._anyone_sends = not guarded
        self._anyone_reads = local and not (
            exporter.token or exporter.token_file or exporter.install_tokens_dir
        )
        self._anyone_scrapes = local or not (
            settings.kubernetes or exporter.metrics_token_file or exporter.metrics_networks
        )
        self._networks = [ipaddress.ip_network(one) for one in exporter.metrics_networks]
        self._namespace = "".join(exporter.agent_accounts[:1]).partition("/")[0]
        self._scrapers: dict[str, tuple[bool | None, float]] = {}
        self.pods = PodAddresses()
        self._reviewer = None
        if settings.kubernetes and (exporter.agent_accounts or not local):
            self._reviewer = TokenReviewer(settings.kubernetes, exporter.agent_audience)
        self._reviewing = threading.Semaphore(_REVIEWS_AT_ONCE)
        self._trusted: dict[bytes, float] = {}

    def admits_agent(self, token: str) -> bool:
        """Return whether *token* is an agent's. Raises `PodlightError` if that is not known yet."""
        if self._anyone_sends or _same(token, read_secret("", self._settings.agent_token_file)):
            return True
        if not (self._reviewer and self._settings.agent_accounts and token):
            return False
        digest, now = hashlib.sha256(token.encode()).digest(), time.monotonic()
        if self._trusted.get(digest, 0) > now:
            return True
        if not self._reviewing.acquire(blocking=False):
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

    def check_scraper(self, request: Request) -> None:
        """Raise unless the request may read `/metrics`, which names every team's tasks."""
        self._check_address(request.peer, request.token)

    def answer_agent(self, request: Request) -> Response:
        """Decide the same for an agent, which sends the address and the token of its scraper."""
        try:
            address = str(ipaddress.ip_address(request.params.get("address", "")))
        except ValueError as error:
            raise HttpError(400, str(error)) from None
        self._check_address(address, request.headers.get("podlight-scraper-token", ""))
        return Response(204)

    def _check_address(self, address: str, token: str) -> None:
        settings = self._settings
        # `kubectl port-forward` comes from these. Istio's proxy comes from 127.0.0.6.
        if self._anyone_scrapes or address in ("127.0.0.1", "::1"):
            return
        tokens = ("", settings.metrics_token_file), (settings.token, settings.token_file)
        if any(_same(token, read_secret(*one)) for one in tokens):
            return
        if self._reviewer and not self.pods.listed:
            raise HttpError(503, "the exporter has not listed the cluster's pods yet")
        accounts = self.pods.find_accounts(address)
        if None in accounts:
            why = "is an Airflow pod, or a proxy in the exporter's pod"
        elif any(ipaddress.ip_address(address) in network for network in self._networks):
            return
        elif not accounts:
            why = "is not a running pod, nor in exporter.metrics_networks"
        elif denied := [one for one in accounts if one and not self._discovers_pods(one)]:
            where = self._namespace or "every namespace"
            why = f"is a pod whose service account {denied[0]} may not list pods in {where}"
        else:
            return
        remedy = "send the token of exporter.metrics_token_file"
        raise HttpError(403, f"{address} may not read /metrics, as it {why}: {remedy}")

    def _discovers_pods(self, account: str) -> bool:
        """Return whether *account* may list Podlight's pods, as a Prometheus that found them may.

        While the API is down, its last answer holds.
        """
        now = time.monotonic()
        allowed, until = self._scrapers.get(account, (None, 0))
        if self._reviewer and until <= now:
            self._scrapers = {
                key: one for key, one in self._scrapers.copy().items() if one[0] or one[1] > now
            }
            self._scrapers[account] = allowed, now + _RETRY_SECONDS
            try:
                allowed = self._reviewer.may_list_pods(account, self._namespace)
            except PodlightError:
                if allowed is None:
                    raise
            else:
                self._scrapers[account] = (
                    allowed,
                    now + (_TRUST_SECONDS if allowed else _RETRY_SECONDS),
                )
        if allowed is None:
            raise HttpError(503, "Kubernetes has not said yet whether this pod may read /metrics")
        return allowed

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
