"""Answers a browser's request: it checks the user's rights, builds the page and renders it."""

import hashlib
import time
from collections.abc import Callable, Mapping
from importlib.resources import files
from typing import Any, NamedTuple, get_type_hints
from urllib.parse import parse_qsl

import msgspec

from podlight.config.settings import Settings
from podlight.explain.instances import OwnInstall
from podlight.explain.links import PREFIX, AirflowLinks
from podlight.model.errors import PodlightError
from podlight.pages.answers import AnswerCache, Fetch
from podlight.pages.attempt import build_attempt
from podlight.pages.history import build_dag, build_task
from podlight.pages.home import build_home
from podlight.pages.rendering import load_templates
from podlight.pages.run import build_run
from podlight.pages.visit import PageContent, PageError, Viewer, Visit
from podlight.tracker.client import ApiClient, RequestRefused
from podlight.tracker.page_requests import InstallRequest

TIMEOUT_SECONDS = 30
_BUILDERS: dict[str, Callable[[Visit, Any], PageContent]] = {
    "home": build_home,
    "dag": build_dag,
    "task": build_task,
    "run": build_run,
    "attempt": build_attempt,
}
_ADDRESSES = {name: get_type_hints(build)["address"] for name, build in _BUILDERS.items()}
_ASSETS = {
    "pages.css": "text/css; charset=utf-8",
    "pages.js": "text/javascript; charset=utf-8",
    "icon.svg": "image/svg+xml",
}
_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self'; "
    "img-src 'self'; connect-src 'self'; form-action 'self'; base-uri 'none'; "
    "frame-ancestors 'self'",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
}
_SET_UP = (
    "Set `PODLIGHT_EXPORTER__URL` and `PODLIGHT_EXPORTER__TOKEN` on Airflow's API server or "
    "webserver. `helm get notes` on Podlight's release prints the lines to paste."
)
_NO_PAGE = PageError(404, "No such page", "Podlight has no page at this address.")


class PageReply(NamedTuple):
    """An HTTP response, for whichever web framework serves it."""

    status: int
    body: bytes
    headers: Mapping[str, str]


class Site:
    """Serves the pages of one Airflow. *namespace* is its own, if it runs in a pod."""

    def __init__(
        self,
        settings: Settings,
        links: AirflowLinks,
        namespace: str = "",
        fetch: Fetch | None = None,
        clock: Callable[[], float] = time.time,
    ) -> None:
        self._links, self._namespace, self._clock = links, namespace, clock
        self._install = settings.install
        self._is_set_up = bool(fetch or settings.exporter.url)
        if settings.exporter.url and not fetch:
            fetch = ApiClient(settings.exporter, TIMEOUT_SECONDS).fetch
        if fetch:
            self._caches = AnswerCache(fetch, False, clock), AnswerCache(fetch, True, clock)
        self._assets = {
            name: (files(__package__) / "static" / name).read_bytes() for name in _ASSETS
        }
        version = hashlib.sha256(b"".join(self._assets.values())).hexdigest()[:12]
        self._templates = load_templates(
            links=links, asset=lambda name: f"{links.root}{PREFIX}/static/{name}?v={version}"
        )

    def serve_asset(self, name: str) -> PageReply:
        """These hold no data, and need no login."""
        if name not in self._assets:
            return self._render_error(_NO_PAGE)
        headers = {"Content-Type": _ASSETS[name], "Cache-Control": "max-age=86400"}
        return PageReply(200, self._assets[name], _HEADERS | headers)

    def ask_for_login(self) -> PageReply:
        text = "Podlight's pages need Airflow's login. Log in, and open this page again."
        return self._render_error(PageError(401, "Log in to Airflow", text))

    def serve_page(self, page: str, query: str, viewer: Viewer) -> PageReply:
        try:
            if page not in _BUILDERS:
                return self._render_error(_NO_PAGE)
            address = _read_address(query, _ADDRESSES[page])
            visit = self._begin_visit(viewer, getattr(address, "dag_id", None))
            content = _BUILDERS[page](visit, address)
        except PageError as error:
            return self._render_error(error)
        except PodlightError as error:
            return self._render_error(_explain_failure(error))
        refresh = 1 if visit.is_incomplete else content.refresh
        values = {"title": content.title, "refresh": refresh, "now": visit.now, "address": address}
        return self._render(200, content.template, **values, **content.values)

    def _begin_visit(self, viewer: Viewer, dag_id: str | None) -> Visit:
        if dag_id is not None and not viewer.may_read(dag_id):
            text = "Your Airflow account may not read this DAG's runs and task instances."
            raise PageError(403, "No access", text)
        if not self._is_set_up:
            raise PageError(503, "Podlight is not connected to its exporter", _SET_UP)
        visit = Visit(viewer, self._links, *self._caches, self._clock())
        if not self._install:
            request = InstallRequest(namespace=self._namespace)
            self._install = visit.require(request, OwnInstall).install
        if not self._install:
            text = "Its token is good for every install. Set `PODLIGHT_INSTALL` to this one's name."
            raise PageError(503, "Podlight cannot tell which install this is", text)
        visit.install = self._install
        visit.dag_ids = tuple(sorted({*viewer.list_dag_ids(), *filter(None, [dag_id])}))
        return visit

    def _render_error(self, error: PageError) -> PageReply:
        values = {"title": error.title, "refresh": error.refresh, "error": error}
        return self._render(error.status, "error", **values)

    def _render(self, status: int, template: str, **values: Any) -> PageReply:
        text = self._templates.get_template(f"{template}.html").render(values, status=status)
        headers = {"Content-Type": "text/html; charset=utf-8", "Cache-Control": "no-store"}
        return PageReply(status, text.encode(errors="replace"), _HEADERS | headers)


def _read_address(query: str, kind: type[msgspec.Struct]) -> msgspec.Struct:
    """Airflow 3.1 fills in a tab's address with no escaping, and may leave a placeholder."""
    given = dict(parse_qsl(query))
    if "run_id" in given:
        given["run_id"] = dict(parse_qsl(query.replace("+", "%2B")))["run_id"]
    if given.get("map_index") in ("{MAP_INDEX}", "-1"):
        del given["map_index"]
    try:
        return msgspec.convert(given, kind, strict=False)
    except msgspec.ValidationError as error:
        raise PageError(400, "This address is wrong", f"{error}.") from None


def _explain_failure(error: PodlightError) -> PageError:
    if isinstance(error, RequestRefused) and error.status == 404:
        text = "It does not know this page's request. Upgrade it to the plugin's version."
        return PageError(502, "Podlight's exporter is too old", text)
    text = f"Reason: {error}. Tasks are not affected, and this page will try again by itself."
    return PageError(502, "Podlight's exporter is not available", text, refresh=10)
