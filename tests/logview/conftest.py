from tests.stores.conftest import loki, store

__all__ = ["loki", "store"]
