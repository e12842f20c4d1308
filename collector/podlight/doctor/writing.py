"""This module checks that each store would take lines, with the writers that the agent uses."""

import os
import time
from collections.abc import Iterator
from pathlib import Path

import msgspec

from podlight.config.base import Endpoint
from podlight.config.settings import Settings
from podlight.config.stores import Local, Store
from podlight.doctor.findings import (
    Finding,
    abbreviate_names,
    failed,
    map_concurrently,
    passed,
    warned,
)
from podlight.model.errors import PodlightError
from podlight.model.origin import Origin
from podlight.net.client import Client
from podlight.stores.local.database import locate
from podlight.stores.registry import KINDS, SET_A_STORE, open_codec, open_writer
from podlight.stores.writing import Accepted, Retry

LINE = "podlight doctor: this line tests the store"

_REMEDIES = {
    "unreachable": "Check {0}.url, DNS, proxies and network policies; for a private CA, "
    "{0}.ca_file.",
    "credentials": "Check the token or password of `{0}`, and that its Secret exists here.",
    "tenant": "Set {0}.tenant: this store keeps several tenants, and each request must name one.",
    "rejected": "Check that {0}.url is the base URL of the store's writing side.",
}
_WAIT = "Check the store itself. Lines wait in the spool until it takes them."


def check_stores(settings: Settings, write: bool) -> Iterator[Finding]:
    """A store that installs share is asked once. With *write*, it is also given a line."""
    users: dict[bytes, tuple[str, Store, list[str]]] = {}
    names = settings.only_installs or [*settings.installs]
    if not names or (settings.stores() and not settings.only_installs):
        names = [*names, ""]  # Every namespace that no install lists.
    for name in names:
        if not (stores := settings.resolve_install(name).stores()):
            detail = f"no store is set{f' for install {name}' if name else ''}"
            yield failed("stores", detail, f"{SET_A_STORE.capitalize()}.")
        for kind, store in stores.items():
            users.setdefault(msgspec.json.encode([kind, store]), (kind, store, []))[2].append(name)

    def check(one: tuple[str, Store, list[str]]) -> Finding:
        kind, store, installs = one
        finding = (
            check_folder(kind, locate(store)) if isinstance(store, Local) else _probe(kind, store)
        )
        if write and finding.status != "failed":
            finding = _write_line(kind, store, settings.cluster, installs[0] or "podlight")
        if finding.status == "ok" and isinstance(store, Endpoint) and store.insecure_skip_verify:
            remedy = f"Set {kind}.ca_file and {kind}.tls_server_name, not insecure_skip_verify."
            finding = warned(kind, f"{finding.detail}, but its certificate is not verified", remedy)
        named = list(filter(None, installs))
        whose = f" (install {abbreviate_names(named)})" if named else ""
        return finding._replace(detail=finding.detail + whose)

    yield from map_concurrently(check, users.values())


def check_folder(check: str, path: Path) -> Finding:
    """Check that this user could write or make *path*. Nothing is made: this user would own it."""
    nearest = next(one for one in (path, *path.absolute().parents) if os.path.exists(one))
    if os.access(nearest, os.W_OK) and (nearest == path or nearest.is_dir()):
        return passed(check, f"{path} can be written")
    remedy = f"Mount a writable volume there, that user {os.getuid()} or its group may write."
    return failed(check, f"cannot write to {nearest}", remedy)


def _probe(kind: str, store: Store) -> Finding:
    """A request with no line in it proves the address and the credentials, and stores nothing."""
    result = open_writer(store).send(open_codec(store).empty_body, 0)
    if isinstance(result, Accepted):
        return passed(kind, f"{_name(store)} takes our requests")
    reason = result.reason if isinstance(result, Retry) else "rejected"
    report = warned if reason == "rate_limited" else failed
    return report(kind, result.problem, _REMEDIES.get(reason, _WAIT).format(kind))


def _write_line(kind: str, store: Store, cluster: str, install: str) -> Finding:
    from podlight.stores.appender import Appender

    # The container's name travels as structured metadata, which a Loki may have switched off.
    origin = Origin(cluster, install, install, "", "other", container="doctor")
    try:
        if Appender(store).append([(origin, time.time_ns(), LINE)]):
            raise PodlightError(f"{_name(store)} refused the line")
    except PodlightError as error:
        return failed(kind, str(error), KINDS[kind].write_advice)
    return passed(kind, f"{_name(store)} stored a line")


def _name(store: Store) -> str:
    return str(locate(store)) if isinstance(store, Local) else Client(store).url
