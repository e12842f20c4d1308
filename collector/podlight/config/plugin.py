"""The plugin's settings."""

from podlight.config.base import Section


class Plugin(Section, frozen=True, kw_only=True):
    """What the plugin does inside Airflow."""
