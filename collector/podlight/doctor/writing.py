"""Checks that each store would take lines, with the senders that the agent uses."""

import gzip
import os
import time
from collections.abc import Iterator
from pathlib import Path

from podlight.config.settings import Settings
from podlight.config.stores import Local, Loki, Store
from podlight.doctor.findings import Finding, ask_each, failed, name_some, passed, warned
from podlight.model.errors import PodlightError
from podlight.model.origin import Origin
from podlight.net.client import Client
from podlight.stores.local.database import locate
from podlight.stores.writers import open_sender
from podlight.stores.writing import Accepted, Retry

LINE = "podlight doctor: this line tests the store"

_EMPTY_SNAPPY = b"\0"
_REMEDIES = {
    "unreachable": "Check {0}.url, DNS, proxies and network policies; for a private CA, "
    "{0}.ca_file.",
    "credentials": "Check the token or password of `{0}`, and that its Secret exists here.",
    "rejected": "Check that {0}.url is the base URL of the store's writing side.",
}
_WAIT = "See to the store itself. Lines wait in the spool until it takes them."
_LINE_REMEDIES = {
    "loki": "Loki must allow structured metadata, and must not block or limit this tenant.",
    "splunk": "The token must allow splunk.index, and splunk.ack must be as it is on the token.",
    "local": "Check local.path, and the room on its disk.",
}


def check_stores(settings: Settings, write: bool) -> Iterator[Finding]:
    """A store that installs share is asked once. With *write*, it is also given a line."""
    users: dict[tuple[str, Store], list[str]] = {}
    for name in settings.installs or [""]:
        if not (stores := settings.resolve_install(name).stores()):
            detail = f"no store is set{f' for install {name}' if name else ''}"
            yield failed("stores", detail, "Set loki.url, or splunk.url and its token.")
        for one in stores.items():
            users.setdefault(one, []).append(name)

    def check(one: tuple[str, Store]) -> Finding:
        (kind, store), installs = one, users[one]
        finding = check_folder(kind, locate(store)) if isinstance(store, Local) else _knock(*one)
        if write and finding.status != "failed":
            finding = _write_line(kind, store, settings.cluster, installs[0] or "podlight")
        whose = f" (install {name_some(installs)})" if installs[0] else ""
        return finding._replace(detail=finding.detail + whose)

    yield from ask_each(check, users)


def check_folder(check: str, path: Path) -> Finding:
    """Whether this user could write or make *path*. Nothing is made: it would be this user's."""
    nearest = next(one for one in (path, *path.absolute().parents) if os.path.exists(one))
    if os.access(nearest, os.W_OK) and (nearest == path or nearest.is_dir()):
        return passed(check, f"{path} can be written")
    remedy = f"Mount a writable volume there, that user {os.getuid()} or its group may write."
    return failed(check, f"cannot write to {nearest}", remedy)


def _knock(kind: str, store: Store) -> Finding:
    """A request with no line in it proves the address and the credentials, and stores nothing."""
    body = _EMPTY_SNAPPY if isinstance(store, Loki) else gzip.compress(b"")
    outcome = open_sender(store).send(body, 0)
    if isinstance(outcome, Accepted):
        return passed(kind, f"{_name(store)} takes our requests")
    reason = outcome.reason if isinstance(outcome, Retry) else "rejected"
    report = warned if reason == "rate_limited" else failed
    return report(kind, outcome.problem, _REMEDIES.get(reason, _WAIT).format(kind))


def _write_line(kind: str, store: Store, cluster: str, install: str) -> Finding:
    from podlight.stores.appender import Appender

    # The container's name travels as structured metadata, which a Loki may have switched off.
    origin = Origin(cluster, install, install, "", "other", container="doctor")
    try:
        if Appender(store).append([(origin, time.time_ns(), LINE)]):
            raise PodlightError(f"{_name(store)} refused the line")
    except PodlightError as error:
        return failed(kind, str(error), _LINE_REMEDIES[kind])
    return passed(kind, f"{_name(store)} stored a line")


def _name(store: Store) -> str:
    return str(locate(store)) if isinstance(store, Local) else Client(store).url
