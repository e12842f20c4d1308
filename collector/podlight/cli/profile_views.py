"""Draws an attempt's curves for a terminal, and gives its stack and profile as files and fields."""

import math
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import msgspec

from podlight.explain.curves import AttemptCurves, Curve
from podlight.explain.profile import AttemptProfile
from podlight.explain.speedscope import encode_speedscope
from podlight.model.errors import PodlightError
from podlight.model.units import format_bytes, format_count, format_seconds

_BLOCKS = " ▁▂▃▄▅▆▇█"
_WIDTH = 60
_HEIGHTS = {"memory": 5, "CPU": 3, "connections": 2}
_FORMATS: dict[str, Callable[[float], str]] = {
    "memory": format_bytes,
    "CPU": lambda cores: format_count(cores, "core"),
    "connections": lambda count: f"{count:,.0f}",
}


def draw_curves(curves: AttemptCurves) -> Iterator[str]:
    """Yield a chart for each resource, with a line at its request and one at its limit."""
    yield from ("", "Over time" if curves.pod else "Over time, of the task's own processes")
    for curve in curves.series:
        peak = max(point or 0 for point in curve.points)
        yield f"  {curve.name}, peak {_FORMATS[curve.name](peak)}"
        yield from _draw_curve(curve, peak)
    count = len(curves.series[0].points) if curves.series else 1
    width = _WIDTH // count * count
    yield f"  └{'─' * width}"
    yield f"   0{format_seconds(round(curves.seconds)):>{width - 1}}"


def _draw_curve(curve: Curve, peak: float) -> Iterator[str]:
    height, form = _HEIGHTS[curve.name], _FORMATS[curve.name]
    top = max(peak, curve.request or 0, curve.limit or 0) or 1
    marks: dict[int, list[str]] = {}
    for name, value in (("limit", curve.limit), ("request", curve.request)):
        if value:
            row = min(math.ceil(value / top * height), height) - 1
            marks.setdefault(row, []).append(f"{name} {form(value)}")
    eighths = [math.ceil((point or 0) / top * height * 8) for point in curve.points]
    repeat = _WIDTH // len(eighths)
    for row in reversed(range(height)):
        bars = "".join(_BLOCKS[min(max(one - row * 8, 0), 8)] * repeat for one in eighths)
        if row in marks:
            bars = f"{bars.replace(' ', '┄')} {', '.join(marks[row])}"
        yield f"  │{bars}".rstrip()


def name_profile_fields(found: AttemptProfile) -> dict[str, Any]:
    """Return the fields of `--json`, in which a frame or a function is an object too."""

    def name(value: Any) -> Any:
        if isinstance(value, msgspec.Struct):
            return {key: name(one) for key, one in msgspec.structs.asdict(value).items()}
        return list(map(name, value)) if isinstance(value, list | tuple) else value

    return {key: name(getattr(found, key)) for key in ("stack", "profile", "gain", "curves")}


def write_profile(path: Path, found: AttemptProfile, title: str) -> None:
    if not found.profile:
        raise PodlightError(
            "this attempt has no profile: it must execute for over 5 s, with the plugin installed "
            "and plugin.stacks on"
        )
    try:
        path.write_bytes(encode_speedscope(found.profile, title))
    except OSError as error:
        raise PodlightError(f"cannot write {path}: {error.strerror}") from None
