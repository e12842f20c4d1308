"""Opens the reading side of a store. A process imports only the stores that it uses."""

from pathlib import Path

from podlight.config.settings import Settings
from podlight.config.stores import Loki, Splunk, Store, Stores
from podlight.model.errors import PodlightError
from podlight.stores.reading import StoreReader

_POD_NAMESPACE = Path("/var/run/secrets/kubernetes.io/serviceaccount/namespace")


def open_reader(store: Store) -> StoreReader:
    if isinstance(store, Loki):
        from podlight.stores.loki.reader import LokiReader

        return LokiReader(store)
    if isinstance(store, Splunk):
        from podlight.stores.splunk.reader import SplunkReader

        return SplunkReader(store)
    from podlight.stores.local.reader import LocalReader

    return LocalReader(store)


def list_readable(stores: Stores) -> dict[str, Store]:
    """The stores that can be read, by kind. Splunk can only through its search API."""
    return {
        kind: store
        for kind, store in stores.stores().items()
        if not isinstance(store, Splunk) or store.read
    }


def name_own_install(settings: Settings, namespace_file: Path = _POD_NAMESPACE) -> str:
    """The install that this process belongs to, or nothing if the settings leave that open."""
    if settings.install:
        return settings.install
    if len(settings.installs) == 1:
        return next(iter(settings.installs))
    try:
        return settings.find_install(namespace_file.read_text().strip()) or ""
    except OSError:
        return ""


def choose_store(stores: Stores, kind: str | None = None) -> Store:
    """The store of that *kind*, or else the first that can be read."""
    if kind and kind not in Stores.__struct_fields__:
        raise PodlightError(f"--store must be one of {', '.join(Stores.__struct_fields__)}")
    readable = list_readable(stores)
    if store := readable.get(kind) if kind else next(iter(readable.values()), None):
        return store
    if stores.splunk and kind in (None, "splunk"):
        raise PodlightError("reading from Splunk needs splunk.read: its search API and a token")
    raise PodlightError(
        f"no {kind + ' ' if kind else ''}store is set: give --config, or set PODLIGHT_LOKI__URL"
    )
