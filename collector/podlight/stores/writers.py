"""Opens the writing side of a store. A process imports only the stores that it uses."""

from podlight.config.stores import Loki, Splunk, Store
from podlight.stores.writing import Codec, StoreWriter


def open_codec(store: Store) -> Codec:
    if isinstance(store, Loki):
        from podlight.stores.loki.codec import LokiCodec

        return LokiCodec(store)
    if isinstance(store, Splunk):
        from podlight.stores.splunk.codec import SplunkCodec

        return SplunkCodec(store)
    from podlight.stores.local.codec import LocalCodec

    return LocalCodec()


def open_sender(store: Store) -> StoreWriter:
    if isinstance(store, Loki):
        from podlight.stores.loki.sender import LokiSender

        return LokiSender(store)
    if isinstance(store, Splunk):
        from podlight.stores.splunk.sender import SplunkSender

        return SplunkSender(store)
    from podlight.stores.local.sender import LocalSender

    return LocalSender(store)
