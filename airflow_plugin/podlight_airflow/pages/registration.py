"""Tells Airflow of the pages: as tabs and a menu entry or, before 3.1, as links."""

from typing import Any

from podlight.explain.links import PREFIX, AirflowLinks, PageName, name_tab
from podlight_airflow import versions
from podlight_airflow.settings import get_settings

_NAME = "Podlight"
_TABS: dict[PageName, tuple[str, str]] = {
    "home": ("nav", ""),
    "dag": ("dag", "?dag_id={DAG_ID}"),
    "task": ("task", "?dag_id={DAG_ID}&task_id={TASK_ID}"),
    "run": ("dag_run", "?dag_id={DAG_ID}&run_id={RUN_ID}"),
    "attempt": (
        "task_instance",
        "?dag_id={DAG_ID}&task_id={TASK_ID}&map_index={MAP_INDEX}&run_id={RUN_ID}",
    ),
}
"""Each page's place in Airflow, and the query that Airflow fills in there."""


def get_links() -> AirflowLinks:
    return AirflowLinks(versions.read_path_prefix(), versions.version_text())


class AttemptLink:
    """The extra link of every task instance, in the versions that have no tab for the pages."""

    name = _NAME
    operators: list[Any] = []

    def get_link(self, operator: Any, *, ti_key: Any) -> str:
        ids = {name: getattr(ti_key, name) for name in ("dag_id", "task_id", "run_id", "map_index")}
        return get_links().link_page("attempt", **ids)


async def serve_pages(scope: Any, receive: Any, send: Any) -> None:
    """The ASGI application of the pages. They are imported when someone first opens one."""
    from podlight_airflow.pages.api_server import app

    await app(scope, receive, send)


def register_pages(plugin: Any) -> None:
    if not (get_settings().enabled and versions.list_hooks()):
        return
    links = get_links()
    if versions.has_api_server():
        plugin.fastapi_apps.append({"name": _NAME, "app": serve_pages, "url_prefix": PREFIX})
    else:
        from podlight_airflow.pages.webserver import blueprint

        plugin.flask_blueprints.append(blueprint)
        plugin.appbuilder_menu_items.append({"name": _NAME, "href": links.link_page("home")})
    if not links.has_tabs:
        plugin.global_operator_extra_links.append(AttemptLink())
        return
    for page, (destination, query) in _TABS.items():
        view = {
            "name": _NAME,
            "href": links.link_page(page) + query,
            "destination": destination,
            "url_route": name_tab(page),
            "icon": f"{links.root}{PREFIX}/static/icon.svg",
        }
        plugin.external_views.append(view | ({"nav_top_level": True} if page == "home" else {}))
