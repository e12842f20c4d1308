"""The settings as the plugin sees them: a mistake in them is a warning, never an error."""

import os
from contextlib import suppress
from functools import cache

from podlight.config.load import PREFIX, load_settings
from podlight.config.settings import Settings
from podlight.model.errors import PodlightError
from podlight_airflow.guard import warn


@cache
def get_settings() -> Settings:
    """The settings of this process, or the defaults if they are wrong."""
    try:
        return load_settings()
    except PodlightError as error:
        warn(f"{error}; the plugin uses its defaults")
    # The way to switch the plugin off must not depend on the rest being right.
    switch = f"{PREFIX}ENABLED"
    with suppress(PodlightError):
        return load_settings(environ={switch: os.environ.get(switch, "")})
    return Settings()
