"""Stands before the handler that Airflow reads logs with, and falls back to it."""

import functools
import time
from collections.abc import Iterator
from datetime import UTC, datetime
from types import ModuleType
from typing import Any

from airflow.utils.log.logging_mixin import ExternalLoggingMixin

from podlight.config.settings import Settings
from podlight.stores.readers import name_own_install
from podlight.stores.records import Record
from podlight_airflow import versions
from podlight_airflow.guard import warn_of
from podlight_airflow.logview.links import list_links, name_links
from podlight_airflow.logview.replies import Reply, format_reply
from podlight_airflow.logview.rows import find_target
from podlight_airflow.logview.view import Page, View
from podlight_airflow.settings import get_settings

Metadata = dict[str, Any]

_CURSOR = "podlight_"


def attach(log_reader: ModuleType) -> None:
    """If a store is set, put our handler in `TaskLogReader`. Writing logs stays as it is."""
    settings = get_settings()
    if not (settings.enabled and settings.has_store() and versions.list_hooks()):
        return
    find_stock = log_reader.TaskLogReader.log_handler.func
    site = Site(settings)
    log_reader.TaskLogReader.log_handler = property(lambda self: Handler(find_stock(self), site))


class Site:
    """What all requests to one Airflow share."""

    def __init__(self, settings: Settings) -> None:
        self.install = name_own_install(settings)
        self.stores = settings.resolve_install(self.install)
        self.find_target = functools.partial(find_target, settings.cluster, self.install)
        self._view = View(self.stores)

    def read(self, ti: Any, try_number: int, metadata: Metadata) -> tuple[Page, bool]:
        """The page, and whether the attempt may still print."""
        if not self.install:
            return Page(False, [], ["set PODLIGHT_INSTALL to show logs from the store"]), False
        try:
            target = self.find_target(ti, try_number)
            cursor = {
                key.removeprefix(_CURSOR): int(value)
                for key, value in metadata.items()
                if key.startswith(_CURSOR)
            }
            # A client that has begun to follow Airflow's own sources must not get the lines twice.
            if metadata.get("log_pos"):
                return Page(False, [], []), target.is_live
            return self._view.read(target, cursor), target.is_live
        except Exception as error:
            warn_of("serve the log view", error)
            return Page(False, [], [f"could not read the store ({type(error).__name__})"]), False


class Handler(ExternalLoggingMixin):  # type: ignore[misc]
    def __init__(self, stock: Any, site: Site) -> None:
        self._stock = stock
        self._site = site
        self._link_names = name_links(site.stores) if site.install else []

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stock, name)

    @property
    def supports_external_link(self) -> bool:
        return bool(self._link_names or getattr(self._stock, "supports_external_link", False))

    @property
    def log_name(self) -> Any:
        return self._link_names[0] if self._link_names else getattr(self._stock, "log_name", None)

    def get_external_log_url(self, task_instance: Any, try_number: Any) -> Any:
        if not self._link_names:
            return self._stock.get_external_log_url(task_instance, try_number)
        target = self._site.find_target(task_instance, int(try_number))
        return list_links(self._site.stores, target, time.time_ns())[0].url

    def read(self, task_instance: Any, try_number: Any = None, metadata: Any = None) -> Any:
        if not try_number or try_number < 0:
            return self._stock.read(task_instance, try_number, metadata=metadata)
        metadata = metadata or {}
        page, is_live = self._site.read(task_instance, try_number, metadata)
        # Strings, as a browser would round the numbers.
        cursor = {f"{_CURSOR}{name}": str(time) for name, time in page.cursor.items()}
        is_first = not any(key.startswith(_CURSOR) or key == "log_pos" for key in metadata)
        opening = list(_open(page)) if is_first else []
        warnings = [_warn(text) for text in page.warnings]
        stock = None
        if not page.has_log:
            stock = self._stock.read(task_instance, try_number, metadata=metadata)
        reply = Reply(opening + warnings, stock, page.records, not is_live, cursor)
        return format_reply(reply, task_instance.hostname)


def _open(page: Page) -> Iterator[Record]:
    if page.sources:
        for event in ("::group::Podlight source details", *page.sources, "::endgroup::"):
            yield {"event": event}


def _warn(text: str) -> Record:
    event = f"Podlight: {text}"
    return {
        "timestamp": datetime.now(UTC),
        "level": "warning",
        "event": event,
        "logger": "podlight",
    }
