"""Turns the plugin's own errors into warnings, so that they never fail Airflow's work."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache


@cache
def warn(text: str) -> None:
    """Say *text* once. It goes to stderr: logging may not be set up, and stdout may be JSON."""
    with suppress(OSError):
        os.write(2, f"podlight: {text}\n".encode(errors="replace"))


def warn_of(action: str, error: Exception) -> None:
    """Say that *action* failed. The error's message is left out, since nothing here masks it."""
    warn(f"could not {action} ({type(error).__name__}); Airflow carries on without that")


@contextmanager
def suppress_errors(action: str) -> Iterator[None]:
    """Turn a failure of the block, or of the function that this decorates, into a warning."""
    try:
        yield
    except Exception as error:
        warn_of(action, error)
