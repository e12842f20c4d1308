"""The entry point that Airflow's plugin manager loads."""

from types import ModuleType
from typing import Any

import wrapt
from airflow.plugins_manager import AirflowPlugin

from podlight_airflow.guard import suppress_errors


class PodlightPlugin(AirflowPlugin):  # type: ignore[misc]
    """Lists Podlight among Airflow's plugins. Only a web server fills in the lists."""

    name = "podlight"
    fastapi_apps: list[Any] = []
    external_views: list[Any] = []
    flask_blueprints: list[Any] = []
    appbuilder_menu_items: list[Any] = []
    global_operator_extra_links: list[Any] = []


@suppress_errors("serve Podlight's pages")
def _attach_pages(_: ModuleType) -> None:
    from podlight_airflow.pages.registration import register_pages

    register_pages(PodlightPlugin)


@suppress_errors("serve the log view")
def _attach_log_view(log_reader: ModuleType) -> None:
    from podlight_airflow.logview.handler import attach

    attach(log_reader)


# Only the API server and the webserver import that module, so a task pays nothing for the view.
wrapt.register_post_import_hook(_attach_log_view, "airflow.utils.log.log_reader")
# Airflow 2 imports the first, and 3 the second, to build its web application. No task does.
wrapt.register_post_import_hook(_attach_pages, "airflow.www.views")
wrapt.register_post_import_hook(_attach_pages, "airflow.api_fastapi.core_api.app")
