"""Asks running agents and exporters how they are."""

import socket
from collections.abc import Callable, Iterable, Iterator

from prometheus_client.parser import text_string_to_metric_families

from podlight.config.base import Endpoint, parse_address
from podlight.doctor.findings import Finding, ask_each, failed, name_some, passed
from podlight.doctor.symptoms import CHECK, Series
from podlight.model.errors import PodlightError
from podlight.net.client import Client

# The series of tasks are left unparsed: an exporter may serve a hundred thousand.
_OWN = tuple(f"podlight_{area}_" for area in ("agent", "exporter", "ledger", "outbox", "closing"))
_LOCAL = {"0.0.0.0": "127.0.0.1", "::": "::1"}


def find_addresses(listen: str, host: str) -> list[str]:
    """Where a part that listens on *listen* answers: here, or at each address of *host*."""
    own, port = parse_address(listen)
    hosts = {_LOCAL.get(own, own)}
    if host:
        try:
            hosts = {str(one[4][0]) for one in socket.getaddrinfo(host, port)}
        except (OSError, UnicodeError):
            raise PodlightError(f"the name {host} has no address") from None
    return [f"[{one}]:{port}" if ":" in one else f"{one}:{port}" for one in sorted(hosts)]


def read_series(url: str) -> Series:
    """What a ready agent or exporter says of itself."""
    client = Client(Endpoint(url=url, timeout_seconds=10), direct=True)
    for path in ("/readyz", "/metrics"):
        if (reply := client.request("GET", path)).status != 200:
            raise PodlightError(f"{client.url}{path} answered {reply.status} {reply.reason}")
    lines = reply.data.decode(errors="replace").split("\n")
    text = "\n".join(line for line in lines if line.startswith(_OWN))
    series: Series = {}
    for family in text_string_to_metric_families(text):
        for sample in family.samples:
            series.setdefault(sample.name, []).append((sample.labels, sample.value))
    return series


def check_running(
    part: str, listen: str, host: str, judge: Callable[[Series], Iterable[Finding]]
) -> Iterator[Finding]:
    """What many agents have in common is said once."""
    remedy = f"See that the {part} runs and why not (`kubectl logs`), and that it can be reached."
    try:
        addresses = find_addresses(listen, host)
    except PodlightError as error:
        yield failed(CHECK, str(error), remedy)
        return

    def ask(address: str) -> list[Finding]:
        try:
            series = read_series(f"http://{address}")
            if not any(name.startswith(f"podlight_{part}_") for name in series):
                raise PodlightError(f"what answers is no Podlight {part}")
        except PodlightError as error:
            return [failed(CHECK, str(error).replace(f"http://{address}", f"the {part}"), remedy)]
        return list(judge(series)) or [passed(CHECK, "ready, and reports no trouble")]

    places: dict[Finding, list[str]] = {}
    for address, findings in zip(addresses, ask_each(ask, addresses), strict=True):
        for finding in findings:
            places.setdefault(finding, []).append(address)
    for finding, where in places.items():
        yield finding._replace(detail=f"{name_some(where)}: {finding.detail}")
