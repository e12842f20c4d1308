"""Works out where a chart's marks go, in percent of its box, so that it fits any screen."""

import math
from collections.abc import Callable, Iterable, Sequence
from itertools import groupby
from typing import Literal, NamedTuple

from podlight.model.units import format_bytes, format_number, format_seconds

Unit = Literal["seconds", "bytes", "cores", "number"]

_TICKS = 5
_TIME_STEPS = (1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200, 21600, 43200, 86400)
_FORMATS: dict[Unit, Callable[[float], str]] = {
    "seconds": format_seconds,
    "bytes": format_bytes,
    "cores": format_number,
    "number": lambda value: f"{value:,.10f}".rstrip("0").rstrip("."),
}


class Axis(NamedTuple):
    """A scale from 0 to `top`, with a labelled tick at each `step`."""

    top: float
    step: float
    unit: Unit

    def place(self, value: float) -> float:
        return round(min(max(value / self.top, 0), 1) * 100, 2)

    def place_down(self, value: float) -> float:
        """As `place`, from the top of the box."""
        return round(100 - self.place(value), 2)

    def measure(self, start: float, end: float) -> float:
        """Return a bar's length, which is never too short to see."""
        return round(max(self.place(end) - self.place(start), 0.3), 2)

    def list_ticks(self) -> list[tuple[float, str]]:
        values = (number * self.step for number in range(int(self.top / self.step + 1e-9) + 1))
        return [(value, _FORMATS[self.unit](value) if value else "0") for value in values]


def make_axis(values: Iterable[float | None], unit: Unit, exact: bool = False) -> Axis:
    """Return an axis that holds *values*. Unless *exact*, it ends on a tick above them all."""
    most = max((one for one in values if one and math.isfinite(one)), default=0)
    most = most if most > 0 else 1
    step = _round_step(most / _TICKS, unit)
    return Axis(most if exact else (math.floor(most * 1.02 / step) + 1) * step, step, unit)


def _round_step(least: float, unit: Unit) -> float:
    if unit == "bytes":
        return float(2 ** max(math.ceil(math.log2(least)), 0))
    if unit == "seconds" and 1 <= least <= _TIME_STEPS[-1]:
        return next(one for one in _TIME_STEPS if one >= least)
    base = _TIME_STEPS[-1] if unit == "seconds" and least > 1 else 1
    power = 10.0 ** math.floor(math.log10(least / base))
    return base * power * next(one for one in (1, 2, 5, 10) if base * power * one >= least * 0.999)


def trace_steps(values: Sequence[float | None], y: Axis) -> list[tuple[str, str]]:
    """Return a line and its area, in a box of 100 by 100, for each stretch with no None in it."""
    x, shapes = Axis(len(values), 1, "number"), []
    for is_known, group in groupby(enumerate(values), lambda item: item[1] is not None):
        if is_known:
            steps = [(at + end, value or 0) for at, value in group for end in (0, 1)]
            line = " ".join(f"{x.place(at)},{y.place_down(value)}" for at, value in steps)
            shapes.append((line, f"{x.place(steps[0][0])},100 {line} {x.place(steps[-1][0])},100"))
    return shapes


def format_value(value: float, unit: Unit) -> str:
    return _FORMATS[unit](value)


def accumulate_starts(lengths: Sequence[float]) -> list[float]:
    """Return where each bar starts, when each follows the one before."""
    return [sum(lengths[:number]) for number in range(len(lengths))]
