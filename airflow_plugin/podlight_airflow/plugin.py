"""The entry point that Airflow's plugin manager loads."""

from airflow.plugins_manager import AirflowPlugin


class PodlightPlugin(AirflowPlugin):  # type: ignore[misc]
    name = "podlight"
