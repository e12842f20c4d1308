"""The settings as the plugin sees them: a mistake in them is a warning, never an error."""

import os
import sys
from contextlib import suppress
from functools import cache
from typing import TYPE_CHECKING

from podlight.config.plugin import Plugin
from podlight.model.errors import PodlightError
from podlight_airflow.guard import warn

if TYPE_CHECKING:
    from podlight.config.settings import Settings

_SWITCH = "PODLIGHT_ENABLED"
_PLUGIN_VARIABLES = (_SWITCH, "PODLIGHT_CONFIG", "PODLIGHT_PLUGIN")


@cache
def get_settings() -> "Settings":
    """The settings of this process, or the defaults if they are wrong."""
    from podlight.config.load import load_settings

    try:
        return load_settings()
    except PodlightError as error:
        warn(f"{error}; the plugin uses its defaults")
    # The way to switch the plugin off must not depend on the rest being right.
    with suppress(PodlightError):
        return load_settings(environ={_SWITCH: os.environ.get(_SWITCH, "")})
    return load_settings(environ={})


@cache
def _is_configured() -> bool:
    """If not, a task is spared the import of every other component's settings."""
    return any(name.startswith(_PLUGIN_VARIABLES) for name in os.environ)


def is_enabled() -> bool:
    return not _is_configured() or get_settings().enabled


def get_plugin_settings() -> Plugin:
    return get_settings().plugin if _is_configured() else Plugin()


def can_sample_stacks() -> bool:
    """Without a GIL, to read another thread's frames could crash the process."""
    return get_plugin_settings().stacks and sys.platform == "linux" and "t" not in sys.abiflags
