"""Reads the metrics of running agents and exporters, and reports the problems that they show.

No text holds a figure, so that agents with the same problem give the same finding. A counter tells
of something that may be over, so it gives a warning at most.
"""

import socket
import time
from collections.abc import Callable, Iterable, Iterator

from prometheus_client.parser import text_string_to_metric_families

from podlight.config.base import Endpoint, parse_address
from podlight.doctor.findings import (
    Finding,
    abbreviate_names,
    failed,
    map_concurrently,
    passed,
    warned,
)
from podlight.model.errors import PodlightError
from podlight.model.metrics import Metric, agent, exporter, usage
from podlight.net.client import Client

# The series of tasks are left unparsed: an exporter may serve a hundred thousand.
_OWN = tuple(f"podlight_{area}_" for area in ("agent", "exporter", "ledger", "outbox", "closing"))
_LOCAL = {"0.0.0.0": "127.0.0.1", "::": "::1"}
CHECK = "running"
Series = dict[str, list[tuple[dict[str, str], float]]]
"""The labels and the value of each series, by its metric's name."""

_LATE_SECONDS = 120
_NEW_POD_SECONDS = 3
_SEE_LOG = "Its log (`kubectl logs`) has the cause."
_RUN_THERE = "Run `podlight doctor` in that pod."
_PROBLEMS = {
    "kubernetes": failed(CHECK, "cannot watch its node's pods", _SEE_LOG),
    "disk": failed(CHECK, "cannot write its spool", "Free space on the node's disk."),
    "open_files": failed(
        CHECK, "is out of file descriptors", "Raise the container runtime's LimitNOFILE."
    ),
    "permissions": failed(CHECK, "may not read some logs", _RUN_THERE),
    "inotify": warned(
        CHECK, "is out of inotify watches", "Raise fs.inotify.max_user_watches on the node."
    ),
}
_LOSSES = {
    "spool_full": "Restore the log store, or raise agent.spool_mib.",
    "refused": "Its log has the store's reason. Check the store's limits, and max_line_bytes.",
    "damaged": "A spool file is corrupt: check the node's disk.",
}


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


class ScrapeForbidden(PodlightError):
    """An agent or the exporter does not let this pod read its metrics."""


def read_series(url: str) -> Series:
    """What a ready agent or exporter says of itself."""
    client = Client(Endpoint(url=url, timeout_seconds=10), direct=True)
    for path in ("/readyz", "/metrics"):
        reply = client.request("GET", path)
        if reply.status == 403:
            # The exporter may not know of a pod that has only just started, as `helm test`'s has.
            time.sleep(_NEW_POD_SECONDS)
            reply = client.request("GET", path)
        if reply.status != 200:
            kind = ScrapeForbidden if reply.status == 403 else PodlightError
            raise kind(f"{client.url}{path} answered {reply.status} {reply.reason}")
    lines = reply.data.decode(errors="replace").split("\n")
    text = "\n".join(line for line in lines if line.startswith(_OWN))
    series: Series = {}
    for family in text_string_to_metric_families(text):
        for sample in family.samples:
            series.setdefault(sample.name, []).append((sample.labels, sample.value))
    return series


def check_running(
    part: str, listen: str, host: str, diagnose: Callable[[Series], Iterable[Finding]]
) -> Iterator[Finding]:
    """What many agents have in common is said once."""
    remedy = f"Check that the {part} is running (`kubectl logs` says why not) and can be reached."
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
        except ScrapeForbidden:
            where = f"Run `podlight doctor` in the {part}'s pod, without --at."
            return [warned(CHECK, "is ready, but does not let this pod read its metrics", where)]
        except PodlightError as error:
            return [failed(CHECK, str(error).replace(f"http://{address}", f"the {part}"), remedy)]
        return list(diagnose(series)) or [passed(CHECK, "ready, and reports no problem")]

    places: dict[Finding, list[str]] = {}
    for address, findings in zip(addresses, map_concurrently(ask, addresses), strict=True):
        for finding in findings:
            places.setdefault(finding, []).append(address)
    for finding, where in places.items():
        yield finding._replace(detail=f"{abbreviate_names(where)}: {finding.detail}")


def diagnose_agent(series: Series) -> Iterator[Finding]:
    for labels in _above(series, agent.PROBLEMS):
        cause = labels["cause"]
        yield _PROBLEMS.get(cause, warned(CHECK, f"has a problem with {cause}", _SEE_LOG))
    if _above(series, agent.LOGS, state="unreadable"):
        yield failed(CHECK, "cannot read some logs", _RUN_THERE)
    if _at_zero(series, usage.CGROUPS_READABLE):
        yield failed(CHECK, "cannot read pods' cgroups", _RUN_THERE)
    for labels in _above(series, agent.LAG, _LATE_SECONDS):
        install, store = labels["install"], labels["store"]
        errors = _above(series, agent.SEND_ERRORS, install=install, store=store)
        why = f" ({', '.join(sorted(one['reason'] for one in errors))})" if errors else ""
        late = "facts for the exporter" if store == "facts" else f"lines of {install} for {store}"
        yield failed(CHECK, f"has held {late} for over two minutes{why}", _SEE_LOG)
    for labels in _above(series, agent.LINES_LOST):
        detail = "has lost lines of {install} for {store} since it started ({reason})"
        yield warned(CHECK, detail.format_map(labels), _LOSSES.get(labels["reason"], _SEE_LOG))
    for labels in _above(series, agent.ERRORS):
        yield warned(CHECK, f"has failed to handle a {labels['source']} since it started", _SEE_LOG)
    for labels in _above(series, agent.LINES_WITHHELD, reason="unmasked"):
        yield warned(
            CHECK,
            f"has withheld lines of {labels['install']} that may hold secrets",
            "Add the plugin to that Airflow's image. For the consoles that it cannot mask, "
            "there is ship_unmasked.",
        )


def diagnose_exporter(series: Series) -> Iterator[Finding]:
    for labels in _at_zero(series, exporter.WATCH_UP):
        yield failed(CHECK, f"cannot watch {labels['resource']}", _SEE_LOG)
    if _above(series, exporter.INBOX_AGE, _LATE_SECONDS):
        remedy = "See the replicas' logs. If they are busy, raise exporter.replicas or their CPU."
        yield failed(CHECK, "sees facts that have waited over two minutes for a replica", remedy)
    for labels in _above(series, exporter.OUTBOX_AGE, _LATE_SECONDS):
        yield failed(CHECK, f"has held {labels['channel']} for over two minutes", _SEE_LOG)
    for labels in _above(series, exporter.EVENTS, state="set_aside"):
        yield failed(CHECK, f"has set aside events that `{labels['consumer']}` fails on", _SEE_LOG)
    for labels in _above(series, exporter.OUTBOX_SET_ASIDE):
        yield warned(CHECK, f"has set aside {labels['channel']} that were refused", _SEE_LOG)
    for labels in _above(series, exporter.SKIPPED_OBJECTS):
        yield warned(CHECK, f"has skipped {labels['resource']} that it cannot read", _SEE_LOG)
    for labels in _above(series, exporter.ERRORS):
        yield warned(CHECK, f"has had errors in `{labels['job']}` since it started", _SEE_LOG)
    if _above(series, exporter.REFUSED, route="facts"):
        remedy = "Compare exporter.agent_accounts with the agents' service account."
        yield warned(CHECK, "has refused facts for their credentials since it started", remedy)
    if _above(series, exporter.FACTS, outcome="too_new"):
        yield warned(CHECK, "has skipped facts of a newer Podlight", "Upgrade the exporter.")
    if _above(series, exporter.FACTS, outcome="foreign"):
        remedy = "Give the agents and the exporter the same `only_installs`."
        yield warned(CHECK, "has dropped facts of an install that it does not collect", remedy)
    if _above(series, exporter.LEDGER_SIZE, 0.9 * sum_series(series, exporter.LEDGER_LIMIT)):
        remedy = "Raise exporter.ledger_mib, and its volume, or lower exporter.retention_days."
        yield warned(CHECK, "has a nearly full ledger, so old attempts are deleted early", remedy)


def sum_series(series: Series, metric: Metric) -> float:
    return sum(value for _, value in series.get(metric.name, ()))


def _above(series: Series, metric: Metric, most: float = 0, **wanted: str) -> list[dict[str, str]]:
    return [
        labels
        for labels, value in series.get(metric.name, ())
        if value > most and wanted.items() <= labels.items()
    ]


def _at_zero(series: Series, metric: Metric) -> list[dict[str, str]]:
    return [labels for labels, value in series.get(metric.name, ()) if not value]
