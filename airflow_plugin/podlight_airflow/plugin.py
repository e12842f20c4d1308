"""The entry point that Airflow's plugin manager loads."""

from types import ModuleType

import wrapt
from airflow.plugins_manager import AirflowPlugin

from podlight_airflow.guard import suppress_errors


class PodlightPlugin(AirflowPlugin):  # type: ignore[misc]
    """Lists Podlight among Airflow's plugins."""

    name = "podlight"


@suppress_errors("serve the log view")
def _attach_log_view(log_reader: ModuleType) -> None:
    from podlight_airflow.logview.handler import attach

    attach(log_reader)


# Only the API server and the webserver import that module, so a task pays nothing for the view.
wrapt.register_post_import_hook(_attach_log_view, "airflow.utils.log.log_reader")
