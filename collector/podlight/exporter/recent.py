"""Holds the latest changes, so that neither the next merge nor a consumer loads them again."""

from collections import OrderedDict
from collections.abc import Iterable

from podlight.ledger.records import Change, Stored

_MAX_CHANGES = 12_000
_KEEP_SECONDS = 10
"""Facts come in bursts as a pod starts and ends, and closing lines wait for up to six seconds."""


class RecentChanges:
    """Use it only while holding the ledger's write lock."""

    def __init__(self) -> None:
        self._changes: OrderedDict[bytes, tuple[float, Change]] = OrderedDict()

    def get(self, key: bytes) -> Change | None:
        found = self._changes.get(key)
        return found[1] if found else None

    def get_stored(self, horizon: float, key: bytes) -> Stored | None:
        """Return what the ledger holds. Retention may have deleted what began before *horizon*."""
        change = self.get(key)
        if change and change.summary.began_at >= horizon:
            return Stored(change.record, change.progress)
        return None

    def update(self, changes: Iterable[Change], removed: Iterable[bytes], now: float) -> None:
        """Take in what a transaction has committed."""
        held = self._changes
        for key in removed:
            held.pop(key, None)
        for change in changes:
            held.pop(change.key, None)
            held[change.key] = now, change
        cutoff = now - _KEEP_SECONDS
        while held and (len(held) > _MAX_CHANGES or next(iter(held.values()))[0] < cutoff):
            held.popitem(last=False)

    def clear(self) -> None:
        self._changes.clear()
