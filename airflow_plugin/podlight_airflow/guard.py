"""Keeps the plugin's troubles away from Airflow's work."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache


@cache
def warn(text: str) -> None:
    """Say *text* once. It goes to stderr: logging may not be set up, and stdout may be JSON."""
    with suppress(OSError):
        os.write(2, f"podlight: {text}\n".encode(errors="replace"))


def warn_of(job: str, error: Exception) -> None:
    """Say that *job* failed. The error's message is left out, since nothing here masks it."""
    warn(f"could not {job} ({type(error).__name__}); Airflow carries on without that")


@contextmanager
def suppress_errors(job: str) -> Iterator[None]:
    """Turn a failure of the block, or of the function that this decorates, into a warning."""
    try:
        yield
    except Exception as error:
        warn_of(job, error)
