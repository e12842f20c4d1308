"""These functions choose which install, and which of its stores, a reader asks."""

from contextlib import suppress
from pathlib import Path

from podlight.config.settings import Settings
from podlight.config.stores import Store, Stores
from podlight.model.errors import PodlightError
from podlight.stores.reading import Match, StoreLink
from podlight.stores.registry import KINDS, is_readable
from podlight.stores.registry import open_reader as open_reader

_POD_NAMESPACE = Path("/var/run/secrets/kubernetes.io/serviceaccount/namespace")


def list_readable(stores: Stores) -> dict[str, Store]:
    """Return the stores that are set and can be read, by kind."""
    return {kind: store for kind, store in stores.stores().items() if is_readable(store)}


def list_links(stores: Stores, match: Match, start: int, end: int | None) -> list[StoreLink]:
    """Return the web pages that show the matching lines. Podlight need not be able to read them."""
    readers = (open_reader(one) for kind, one in stores.stores().items() if KINDS[kind].reader)
    return [link for reader in readers if (link := reader.link(match, start, end))]


def explain_unreadable(kind: str) -> str:
    """Say why a store that is set is not among those of `list_readable`."""
    if KINDS[kind].reader:
        return f"reading from {kind.title()} needs {kind}.read: its search API and a token"
    return f"Podlight only writes to {kind}: read its lines where they were sent"


def name_own_install(settings: Settings, namespace_file: Path = _POD_NAMESPACE) -> str:
    """Return the install that this process belongs to, or "" if the settings leave that open."""
    return settings.install or choose_install(settings, read_own_namespace(namespace_file))


def read_own_namespace(namespace_file: Path = _POD_NAMESPACE) -> str:
    """Return the namespace of this process's pod, or "" if it runs in none."""
    with suppress(OSError):
        return namespace_file.read_text().strip()
    return ""


def choose_install(settings: Settings, namespace: str) -> str:
    """Return the install of *namespace*, or else the only install, or else ""."""
    if namespace and (install := settings.find_install(namespace)):
        return install
    names = settings.only_installs or list(settings.installs)
    if len(names) != 1:
        return ""
    return names[0] if names[0] in settings.installs else settings.name_install(names[0])


def choose_store(stores: Stores, kind: str | None = None) -> Store:
    """Return the store of that *kind*, or else the first that can be read."""
    if kind and kind not in KINDS:
        raise PodlightError(f"--store must be one of {', '.join(KINDS)}")
    given = {name: store for name, store in stores.stores().items() if kind in (None, name)}
    if store := next(filter(is_readable, given.values()), None):
        return store
    if given:
        raise PodlightError(explain_unreadable(next(iter(given))))
    raise PodlightError(
        f"no {kind + ' ' if kind else ''}store is set: give --config, or set PODLIGHT_LOKI__URL"
    )
