"""Holds what a page is built from: who asks, for what, and the answers that they may see."""

import time
from collections.abc import Mapping, Sequence
from concurrent.futures import wait
from typing import Any, Generic, NamedTuple, Protocol, TypeVar

import msgspec

from podlight.explain.links import AirflowLinks
from podlight.model.errors import PodlightError
from podlight.pages.answers import AnswerCache
from podlight.tracker.requests import ApiRequest

T = TypeVar("T")

WAIT_SECONDS = 1.5
"""The longest that a page waits for its main answer."""
PART_WAIT_SECONDS = 0.2
"""A part that is not there this long after the page was asked for comes with its next refresh."""


class DagEntry(NamedTuple):
    """A DAG as Airflow lists it."""

    dag_id: str
    owners: Sequence[str] = ()
    tags: Sequence[str] = ()


class Viewer(Protocol):
    """A user who is logged in, and the rights that Airflow gives them."""

    def list_dag_ids(self) -> Sequence[str]:
        """Return the DAGs whose runs and task instances they may read."""

    def list_dags(self, dag_ids: Sequence[str]) -> Sequence[DagEntry]:
        """Return these DAGs with their owners and tags."""

    def may_read(self, dag_id: str) -> bool:
        """Return whether they may read this DAG's runs and task instances."""

    def may_read_logs(self, dag_id: str) -> bool:
        """Return whether they may read its logs, and so its tasks' messages and stacks."""


class PageError(Exception):
    """A page cannot be shown. The user gets this title and text instead."""

    def __init__(self, status: int, title: str, text: str, refresh: float = 0) -> None:
        super().__init__(title)
        self.status, self.title, self.text, self.refresh = status, title, text, refresh


class PagePart(NamedTuple, Generic[T]):
    """An answer that a page can do without: its value, or why there is none."""

    value: T | None
    problem: str = ""
    """Empty if there is a value, or if it is still on its way."""


class PageContent(NamedTuple):
    """A page before it is rendered."""

    template: str
    title: str
    values: Mapping[str, Any]
    refresh: float = 0
    """The seconds after which the browser asks again. 0 if the page will not change."""


class Visit:
    """One request for a page. Every answer is narrowed to `dag_ids` here, and nowhere else."""

    def __init__(
        self, viewer: Viewer, links: AirflowLinks, quick: AnswerCache, slow: AnswerCache, now: float
    ) -> None:
        self.viewer, self.links, self.now = viewer, links, now
        self.install: str | None = None
        self.dag_ids: tuple[str, ...] = ()
        self.is_incomplete = False
        """A part was left out, since it took too long."""
        self._quick, self._slow = quick, slow
        self._began = time.monotonic()

    def start(self, request: ApiRequest, kind: type[Any]) -> None:
        """Send a request ahead, so that the exporter works on it while the page does."""
        self._quick.start(self._narrow(request), kind)

    def require(self, request: ApiRequest, kind: type[T]) -> T:
        """Return an answer that the page cannot do without."""
        request = self._narrow(request)
        future = self._quick.start(request, kind)
        if not wait([future], max(self._began + WAIT_SECONDS - time.monotonic(), 0)).done:
            text = "It has not answered yet. This page will try again by itself."
            raise PageError(504, "Waiting for Podlight's exporter", text, refresh=1)
        self._quick.mark_read(request)
        return future.result()

    def fetch_part(self, request: ApiRequest, kind: type[T], slow: bool = False) -> PagePart[T]:
        """Return an answer if it comes in time. A *slow* one may be a few minutes old."""
        cache, request = self._slow if slow else self._quick, self._narrow(request)
        try:
            future = cache.start(request, kind)
            if wait([future], max(self._began + PART_WAIT_SECONDS - time.monotonic(), 0)).done:
                cache.mark_read(request)
                return PagePart(future.result())
        except PodlightError as error:
            return PagePart(None, str(error))
        self.is_incomplete = True
        return PagePart(None)

    def _narrow(self, request: ApiRequest) -> ApiRequest:
        dag_ids = self.dag_ids
        if request.dag_ids is not None:
            dag_ids = tuple(sorted(set(request.dag_ids).intersection(dag_ids)))
        return msgspec.structs.replace(request, install=self.install, dag_ids=dag_ids)
