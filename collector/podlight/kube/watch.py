"""Follows one kind of Kubernetes object, through outages and expired watches."""

import logging
import threading
from collections.abc import Callable, Iterator, Mapping
from typing import Generic, NamedTuple, Protocol, TypeVar

import msgspec
import tenacity
import urllib3

from podlight.config.base import Endpoint
from podlight.kube.api import find_api
from podlight.kube.pod import Metadata
from podlight.model.errors import PodlightError
from podlight.net.client import Client

log = logging.getLogger(__name__)
_WATCH_SECONDS = 240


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


class _Position(msgspec.Struct, rename="camel"):
    uid: str = ""
    resource_version: str = ""
    next_page: str = msgspec.field(default="", name="continue")


class _Page(msgspec.Struct):
    metadata: _Position
    items: list[msgspec.Raw] | None = None


class _Event(msgspec.Struct):
    type: str
    object: msgspec.Raw


_decode_place = msgspec.json.Decoder(_Page).decode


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
        self._client = Client(find_api(api))
        self._version = ""
        self._stopped = threading.Event()
        self.healthy = False
        """The objects have been listed, and changes are arriving."""

    def start(self) -> None:
        threading.Thread(target=self._run, name="watch", daemon=True).start()

    def stop(self) -> None:
        self._stopped.set()

    def _run(self) -> None:
        retrying = tenacity.Retrying(
            wait=tenacity.wait_random_exponential(multiplier=0.25, max=5),
            sleep=self._pause,
            before_sleep=self._warn,
        )
        while not self._stopped.wait(0.1 if self._version else 0):
            for attempt in retrying:
                with attempt:
                    if self._stopped.is_set():
                        return
                    if attempt.retry_state.attempt_number > 1:
                        self._client = Client(find_api(self._api))
                    self._follow()

    def _pause(self, seconds: float) -> None:
        self._stopped.wait(seconds)

    def _warn(self, state: tenacity.RetryCallState) -> None:
        self.healthy = False
        if state.outcome and state.attempt_number % 30 == 1 and not self._stopped.is_set():
            log.warning("cannot watch %s, still trying: %s", self._path, state.outcome.exception())

    def _follow(self) -> None:
        try:
            self._version = self._version or self._list()
            for event in self._events():
                if event.type == "ERROR":
                    raise _Expired
                known = event.type != "BOOKMARK" and self._pass_on(
                    event.object, deleted=event.type == "DELETED"
                )
                self._version = (known or _decode_place(event.object).metadata).resource_version
        except _Expired:
            self._version = ""
            self._pause(0.2)

    def _list(self) -> str:
        uids = set()
        query = {"limit": "500"}
        while True:
            page = msgspec.json.decode(self._get(query).data, type=_Page)
            for item in page.items or ():
                uids.add((self._pass_on(item, deleted=False) or _decode_place(item).metadata).uid)
            if not page.metadata.next_page:
                self._report(Listed(frozenset(uids)))
                return page.metadata.resource_version
            query["continue"] = page.metadata.next_page

    def _pass_on(self, data: msgspec.Raw, deleted: bool) -> Metadata | None:
        try:
            item = self._decode(data)
        except msgspec.ValidationError as error:
            log.warning("skipping an object of %s that cannot be read: %s", self._path, error)
            return None
        self._report(Changed(item, deleted))
        return item.metadata

    def _events(self) -> Iterator[_Event]:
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
            while data := reply.read1(1 << 16):
                *lines, rest = (rest + data).split(b"\n")
                if self._stopped.is_set():
                    return
                yield from (msgspec.json.decode(line, type=_Event) for line in lines if line)
        finally:
            reply.close()

    def _get(self, query: Mapping[str, str]) -> urllib3.BaseHTTPResponse:
        wait = urllib3.Timeout(connect=5, read=_WATCH_SECONDS + 30 if "watch" in query else 60)
        reply = self._client.request(
            "GET", self._path, query={**self._selectors, **query}, timeout=wait, stream=True
        )
        if reply.status == 200:
            return reply
        reply.close()
        if reply.status == 410:
            raise _Expired
        raise PodlightError(f"the Kubernetes API answered {reply.status} {reply.reason}")
