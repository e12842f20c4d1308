"""The demo's folder, and the configuration that points every command at it."""

import fcntl
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import msgspec
import yaml

from podlight.config.settings import Settings
from podlight.demo.processes import choose_port
from podlight.model.errors import PodlightError

INSTALL = "demo"
CONFIG = "podlight.yaml"
_LOCK = "demo.lock"
_SILENT_SECONDS = 20
"""Someone is watching, and would not wait five minutes to learn where a task hangs."""


@contextmanager
def claim_folder(folder: Path) -> Iterator[None]:
    """Empty *folder* and keep it for one demo. Refuse one that holds anything but a demo."""
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        entries = [entry for entry in folder.iterdir() if entry.name != _LOCK]
        if entries and not (folder / _LOCK).exists():
            raise PodlightError(f"{folder} holds other files: give --folder a new or empty one")
        lock = (folder / _LOCK).open("w")
    except OSError as error:
        raise PodlightError(f"cannot use the folder {folder}: {error.strerror}") from None
    with lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise PodlightError(f"another demo is running in {folder}") from None
        for name in ("airflow", "output", "pods", "state", "store"):
            shutil.rmtree(folder / name, ignore_errors=True)
        yield


def write_config(folder: Path, given: Settings, airflow_url: str) -> None:
    """The demo's own configuration. It holds no secret."""
    exporter = f"127.0.0.1:{choose_port()}"
    silent_seconds = min(given.plugin.silent_seconds, _SILENT_SECONDS)
    config = {
        "cluster": given.cluster,
        "state_dir": str(folder / "state"),
        "kubernetes": False,
        "local": {"path": str(folder / "store")},
        "install": INSTALL,
        "installs": {INSTALL: {"airflow_url": airflow_url}},
        "agent": {
            "logs_dir": str(folder / "pods"),
            "listen": f"127.0.0.1:{choose_port()}",
            "exporter_url": f"http://{exporter}",
            "sampling": {"enabled": False},
        },
        "exporter": {"listen": exporter, "scrape_seconds": 1},
        "plugin": msgspec.to_builtins(given.plugin) | {"silent_seconds": silent_seconds},
    }
    (folder / "pods").mkdir()
    (folder / CONFIG).write_text(yaml.safe_dump(config, sort_keys=False))


def pass_stores(given: Settings) -> dict[str, str]:
    """The user's own stores as variables, which keeps their credentials off the disk."""
    stores = given.resolve_install(INSTALL).stores()
    return {
        f"PODLIGHT_{kind.upper()}": msgspec.json.encode(store).decode()
        for kind, store in stores.items()
        if kind != "local"
    }
