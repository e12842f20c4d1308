"""Holds the latest changes, which spare each consumer loading and summarizing them again."""

from collections import OrderedDict
from collections.abc import Iterable

from podlight.ledger.records import Change
from podlight.model.evaluation import concerns_consumers

_MAX_CHANGES = 6000
_KEEP_SECONDS = 15
"""Consumers come within two seconds, and closing lines wait for up to six."""


class RecentChanges:
    """Use it only while holding the ledger's write lock."""

    def __init__(self) -> None:
        self._changes: OrderedDict[bytes, tuple[float, Change]] = OrderedDict()

    def get(self, key: bytes) -> Change | None:
        found = self._changes.get(key)
        return found[1] if found else None

    def update(self, changes: Iterable[Change], removed: Iterable[bytes], now: float) -> None:
        """Take in what a transaction has committed."""
        held = self._changes
        for key in removed:
            held.pop(key, None)
        for change in changes:
            held.pop(change.key, None)
            if concerns_consumers(change.summary):
                held[change.key] = now, change
        cutoff = now - _KEEP_SECONDS
        while held and (len(held) > _MAX_CHANGES or next(iter(held.values()))[0] < cutoff):
            held.popitem(last=False)

    def clear(self) -> None:
        self._changes.clear()
