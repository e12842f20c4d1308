"""Declares the result of a check, and the helpers that all checks share."""

from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import Literal, NamedTuple, TypeVar

from podlight.model.errors import PodlightError

T = TypeVar("T")
R = TypeVar("R")

_THREADS = 32


class Finding(NamedTuple):
    """Holds the result of one check, with what to do about it."""

    check: str
    status: Literal["ok", "warning", "failed"]
    """A warning is something that may be meant, or that is over."""
    detail: str
    remedy: str = ""


def passed(check: str, detail: str) -> Finding:
    return Finding(check, "ok", detail)


def warned(check: str, detail: str, remedy: str) -> Finding:
    return Finding(check, "warning", detail, remedy)


def failed(check: str, detail: str, remedy: str) -> Finding:
    return Finding(check, "failed", detail, remedy)


def run_check(check: str, work: Callable[[], str], remedy: str) -> Finding:
    """Passes with what *work* returns, or fails with the `PodlightError` that it raises."""
    try:
        return passed(check, work())
    except PodlightError as error:
        return failed(check, str(error), remedy)


def map_concurrently(check: Callable[[T], R], servers: Iterable[T]) -> list[R]:
    """Results keep their order. Threads keep dead servers' time-outs from adding up."""
    with ThreadPoolExecutor(_THREADS) as pool:
        return list(pool.map(check, servers))


def abbreviate_names(names: Iterable[str]) -> str:
    """The first three, and how many others there are."""
    listed = sorted(names)
    return ", ".join(listed[:3]) + (f" and {len(listed) - 3:,} more" if listed[3:] else "")
