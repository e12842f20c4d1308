"""Lays a profile out as a flame graph, with each function below the one that called it."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from podlight.model.facts.stacks import Profiled

_LEAST_WIDTH = 1


class FlameBox(NamedTuple):
    """One function. `left` and `width` are in percent of the profile's whole time."""

    name: str
    depth: int
    left: float
    width: float
    seconds: float
    own: bool


@dataclass
class _CallNode:
    seconds: float = 0
    calls: dict[tuple[str, bool], "_CallNode"] = field(default_factory=dict)


def lay_out_flame(profile: Profiled) -> list[FlameBox]:
    """A library's box has all the time of the function above it, most of which it took."""
    root = _CallNode()
    for one in profile.functions:
        names = *one.callers, one.function
        node, path = root, [(name, not name.startswith("airflow.")) for name in names]
        for call in [*path, (one.calling, False)] if one.calling else path:
            node = node.calls.setdefault(call, _CallNode())
            node.seconds += one.seconds
    whole = max(profile.seconds, sum(one.seconds for one in profile.functions))
    return list(_place(root, 0, 0, 100 / whole)) if whole > 0 else []


def _place(parent: _CallNode, depth: int, left: float, scale: float) -> Iterator[FlameBox]:
    for (name, own), node in sorted(parent.calls.items(), key=lambda item: -item[1].seconds):
        width = node.seconds * scale
        if width < _LEAST_WIDTH:
            return
        yield FlameBox(name, depth, round(left, 2), round(width, 2), node.seconds, own)
        yield from _place(node, depth + 1, left, scale)
        left += width
