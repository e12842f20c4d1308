"""Keeps an unexpected error in one item of a batch from costing the others."""

from collections.abc import Callable, Sequence
from typing import TypeVar

from podlight.ledger.database import LedgerError

Item = TypeVar("Item")


def isolate_failures(
    items: Sequence[Item],
    work: Callable[[Sequence[Item]], None],
    reject: Callable[[Item, Exception], None],
) -> None:
    """Do *work* on all items in order, halving a batch that fails until *reject* gets the culprit.

    *work* must leave no trace when it fails. A `LedgerError` is no item's fault, and is raised.
    """
    try:
        if items:
            work(items)
    except LedgerError:
        raise
    except Exception as error:
        if len(items) == 1:
            reject(items[0], error)
            return
    else:
        return
    half = len(items) // 2
    isolate_failures(items[:half], work, reject)
    isolate_failures(items[half:], work, reject)
