"""Follows one kind of Kubernetes object, through outages and expired watches."""

import logging
import random
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from typing import Generic, Literal, NamedTuple, Protocol, TypeVar

import msgspec

from podlight.config.base import Endpoint
from podlight.kube.api import find_api
from podlight.kube.pod import Metadata
from podlight.model.errors import PodlightError
from podlight.net.client import Client, HttpReply

log = logging.getLogger(__name__)
_WATCH_SECONDS = 240
_SHORTEST_WATCH_SECONDS = 1
_STABLE_SECONDS = 30
"""An error after a watch of this length starts the backoff anew."""
_LONGEST_PAUSE = 30


class _Object(Protocol):
    @property
    def metadata(self) -> Metadata: ...


T = TypeVar("T", bound=_Object)


class Changed(msgspec.Struct, Generic[T]):
    """An object was listed, added, modified or, with its last state, deleted."""

    item: T
    deleted: bool = False


class Listed(NamedTuple):
    """A full list ended. Any object not in `uids` is gone, whether or not that was reported."""

    uids: frozenset[str]


class _ListMeta(msgspec.Struct, rename="camel"):
    """The metadata of a list, or what can still be read of a skipped object's."""

    name: str = ""
    uid: str = ""
    resource_version: str = ""
    next_page: str = msgspec.field(default="", name="continue")


class _ObjectList(msgspec.Struct):
    metadata: _ListMeta
    items: list[msgspec.Raw] | None = None


class _WatchEvent(msgspec.Struct):
    type: str
    object: msgspec.Raw


class _ChangeEvent(msgspec.Struct, Generic[T]):
    type: Literal["ADDED", "MODIFIED", "DELETED"]
    object: T


class _ApiFailure(msgspec.Struct):
    code: int = 0
    reason: str = ""


_decode_list = msgspec.json.Decoder(_ObjectList).decode


class _Expired(Exception):
    """The API no longer has the history that the watch needs."""


class Watch(Generic[T]):
    """Lists and watches *path*, and calls *report* from a thread of its own."""

    def __init__(
        self,
        api: bool | Endpoint,
        path: str,
        kind: type[T],
        selectors: Mapping[str, str],
        report: Callable[[Changed[T] | Listed], None],
    ) -> None:
        self._api = api
        self._path = path
        self._selectors = selectors
        self._report = report
        self._decode = msgspec.json.Decoder(kind).decode
        self._decode_change: Callable[[bytes], _ChangeEvent[T]]
        self._decode_change = msgspec.json.Decoder(_ChangeEvent[kind]).decode  # type: ignore[valid-type]
        self._client = Client(find_api(api))
        self._version = "0"
        self._listed = False
        self._stopped = threading.Event()
        self.healthy = False
        """The objects have been listed, and changes are arriving."""
        self.skipped = 0
        """How many objects could not be read or handled."""

    def start(self) -> None:
        threading.Thread(target=self._run, name="watch", daemon=True).start()

    def stop(self) -> None:
        self._stopped.set()

    def _run(self) -> None:
        failures, pause = 0, 0.0
        while not self._stopped.wait(pause):
            began, enough = time.monotonic(), _SHORTEST_WATCH_SECONDS
            try:
                if failures:
                    self._client = Client(find_api(self._api))
                self._follow()
            except Exception as error:
                enough = _STABLE_SECONDS
                expired = isinstance(error, _Expired)
                self._listed &= not expired
                self.healthy &= expired and not failures
                if failures % 10 == int(expired) and not self._stopped.is_set():
                    log.warning("cannot watch %s, still trying: %s", self._path, error)
            # A watch that is closed at once counts too, or agents would ask the API in a loop.
            failures = 0 if time.monotonic() - began > enough else failures + 1
            pause = min(0.2 * 1.6 ** min(failures, 20), _LONGEST_PAUSE) * random.uniform(0.5, 1)
            self.healthy &= pause < 1

    def _follow(self) -> None:
        if not self._listed:
            self._version, self._listed = self._list(), True
        for line in self._read_lines():
            try:
                event = self._decode_change(line)
            except (ValueError, msgspec.DecodeError, RecursionError):
                self._version = self._take_other(msgspec.json.decode(line, type=_WatchEvent))
            else:
                self._pass_on(Changed(event.object, event.type == "DELETED"))
                self._version = event.object.metadata.resource_version

    def _take_other(self, event: _WatchEvent) -> str:
        """Take an error, a bookmark or an object that cannot be read, and return its version."""
        if event.type == "ERROR":
            status = msgspec.json.decode(event.object, type=_ApiFailure)
            raise _explain_status(status.code, status.reason)
        if event.type == "BOOKMARK":
            return _decode_list(event.object).metadata.resource_version
        return self._take_object(event.object, event.type == "DELETED").resource_version

    def _list(self) -> str:
        """Report every object, and return the version from which to watch."""
        query = {"limit": "500"}
        if self._selectors.get("fieldSelector", "").startswith("spec.nodeName="):
            # The API's cache has an index by node, while etcd would read all pods for each agent.
            # It ignores `limit`, so larger lists avoid it. A relist must not go back in time.
            query = {"resourceVersion": self._version}
        uids = set()
        while True:
            try:
                page = _decode_list(self._get(query).read())
            except _Expired:
                self._version = ""  # This asks for the newest, as after a restore of etcd.
                raise
            for item in page.items or ():
                uids.add(self._take_object(item, deleted=False).uid)
            if not page.metadata.next_page:
                self._report(Listed(frozenset(uids)))
                return page.metadata.resource_version
            query = {"limit": "500", "continue": page.metadata.next_page}

    def _take_object(self, data: msgspec.Raw, deleted: bool) -> Metadata | _ListMeta:
        """Report one object. If it cannot be read or handled, only that object is lost."""
        try:
            item = self._decode(data)
        except Exception as error:
            metadata = _decode_list(data).metadata
            self._skip(metadata.name, error)
            return metadata
        self._pass_on(Changed(item, deleted))
        return item.metadata

    def _pass_on(self, change: Changed[T]) -> None:
        try:
            self._report(change)
        except Exception as error:
            self._skip(change.item.metadata.name, error)

    def _skip(self, name: str, error: Exception) -> None:
        self.skipped += 1
        if self.skipped.bit_count() == 1:
            log.warning("skipping %s of %s (%d so far): %r", name, self._path, self.skipped, error)

    def _read_lines(self) -> Iterator[bytes]:
        query = {
            "watch": "1",
            "allowWatchBookmarks": "true",
            "resourceVersion": self._version,
            "timeoutSeconds": str(_WATCH_SECONDS),
        }
        reply = self._get(query)
        self.healthy = True
        try:
            rest = b""
            while data := reply.read(1 << 16):
                *lines, rest = (rest + data).split(b"\n")
                if self._stopped.is_set():
                    return
                yield from filter(None, lines)
        finally:
            reply.close()

    def _get(self, query: Mapping[str, str]) -> HttpReply:
        reply = self._client.request(
            "GET",
            self._path,
            query={**self._selectors, **query},
            timeout=_WATCH_SECONDS + 30 if "watch" in query else 60,
            connect_timeout=5,
            stream=True,
        )
        if reply.status == 200:
            return reply
        reply.close()
        raise _explain_status(reply.status, reply.reason)


def _explain_status(code: int, reason: str) -> Exception:
    # The API answers 504 for a version that is newer than any that it has.
    kind = _Expired if code in (410, 504) else PodlightError
    return kind(f"the Kubernetes API answered {code} {reason}")
