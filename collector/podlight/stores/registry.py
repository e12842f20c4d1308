"""This table is the one list of the stores' code. A process imports only the stores that it uses.

To add a store, give it a settings class and a field of `Stores` in `podlight.config.stores`, a
package beside this file, and an entry here under the name of that field.
"""

from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any, NamedTuple

from podlight.config.stores import Local, Loki, Otlp, Splunk, Store
from podlight.stores.reading import StoreReader

if TYPE_CHECKING:  # Writing needs NumPy, which an Airflow image may lack.
    from podlight.stores.writing import Codec, StoreWriter


class StoreKind(NamedTuple):
    """An entry names the classes of one kind of store, as `module:Class` within this package."""

    settings: type[Store]
    codec: str
    writer: str
    write_advice: str
    """What to check when the store is reachable but does not take a line."""
    reader: str = ""
    """Empty for a store that Podlight only writes."""
    read_advice: str = ""
    """What to check when reading fails."""
    needs_read_section: bool = False
    """It can be read only when its `read` setting is given."""


KINDS = {
    "loki": StoreKind(
        Loki,
        codec="loki.codec:LokiCodec",
        writer="loki.writer:LokiWriter",
        write_advice="Loki must allow structured metadata, and must not block or limit this "
        "tenant.",
        reader="loki.reader:LokiReader",
        read_advice="Check loki.url (or loki.read.url), its credentials, loki.tenant and "
        "loki.ca_file.",
    ),
    "splunk": StoreKind(
        Splunk,
        codec="splunk.codec:SplunkCodec",
        writer="splunk.writer:SplunkWriter",
        write_advice="The token must allow splunk.index, and splunk.ack must be as it is on the "
        "token.",
        reader="splunk.reader:SplunkReader",
        read_advice="Check splunk.read: the search API (port 8089) and a search token, not the "
        "HEC's.",
        needs_read_section=True,
    ),
    "local": StoreKind(
        Local,
        codec="local.codec:LocalCodec",
        writer="local.writer:LocalWriter",
        write_advice="Check local.path, and the free space on its disk.",
        reader="local.reader:LocalReader",
        read_advice="Check local.path, and that this user may read it.",
    ),
    "otlp": StoreKind(
        Otlp,
        codec="otlp.codec:OtlpCodec",
        writer="otlp.writer:OtlpWriter",
        write_advice="The receiver must take logs over OTLP/HTTP, as gzipped protobuf.",
    ),
}

SET_A_STORE = "set one of " + ", ".join(
    f"{name}.{kind.settings.__struct_fields__[0]}" for name, kind in KINDS.items()
)
"""The advice for when no store is set. It names the required setting of each kind."""

_BY_SETTINGS = {kind.settings: kind for kind in KINDS.values()}


def open_codec(store: Store) -> "Codec":
    codec: Codec = _load(_BY_SETTINGS[type(store)].codec)(store)
    return codec


def open_writer(store: Store) -> "StoreWriter":
    writer: StoreWriter = _load(_BY_SETTINGS[type(store)].writer)(store)
    return writer


def open_reader(store: Store) -> StoreReader:
    """Open a store of a kind that has a reader. It can fetch lines if `is_readable` holds."""
    reader: StoreReader = _load(_BY_SETTINGS[type(store)].reader)(store)
    return reader


def is_readable(store: Store) -> bool:
    kind = _BY_SETTINGS[type(store)]
    return bool(getattr(store, "read", None) if kind.needs_read_section else kind.reader)


def find_codec_class(name: str) -> "type[Codec]":
    """Return the codec of a kind of store, which can decode a body without any settings."""
    codec: type[Codec] = _load(KINDS[name].codec)
    return codec


def _load(name: str) -> Any:
    return resolve_name(f"podlight.stores.{name}")
