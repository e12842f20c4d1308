"""What must hold before the agent starts, each with a message that says what to change."""

import os
import resource
from pathlib import Path
from typing import BinaryIO

from podlight.allocator import tune_allocator
from podlight.config.base import Endpoint
from podlight.config.settings import Settings
from podlight.model.errors import PodlightError


def check_settings(settings: Settings) -> None:
    for name in settings.installs or [""]:
        if not settings.resolve_install(name).stores():
            whose = f" for install {name}" if name else ""
            raise PodlightError(f"no store is set{whose}: set loki.url, splunk.url or local.path")
    # An install's own missing Secret must not stop the others: its lane waits, and says why.
    for kind, store in settings.stores().items():
        if isinstance(store, Endpoint):
            _check_files(kind, store)
    try:
        os.listdir(settings.agent.logs_dir)
    except OSError as error:
        raise PodlightError(
            f"cannot read agent.logs_dir {settings.agent.logs_dir}: {error.strerror}"
        ) from None


def _check_files(kind: str, store: Endpoint) -> None:
    for key in ("token_file", "password_file", "ca_file", "cert_file", "key_file"):
        try:
            if file := getattr(store, key):
                Path(file).open("rb").close()
        except OSError as error:
            raise PodlightError(f"cannot read {kind}.{key} {file}: {error.strerror}") from None


def open_lock(folder: Path) -> BinaryIO:
    """Make the agent's folder, which only it may read, and open the file that it locks."""
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        return (folder / "lock").open("ab")
    except OSError as error:
        raise PodlightError(
            f"cannot write to the state folder {folder.parent}: {error.strerror}"
        ) from None


def tune_process() -> None:
    # The agent holds every log open, and the usual soft limit is only 1,024.
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    tune_allocator()
