"""Prometheus' text format.

`prometheus_client` sorts and escapes the labels of each sample anew, which is slow for
the series of 5,000 tasks. Here the series of one task share that work.
"""

from collections.abc import Iterable, Mapping, Sequence
from itertools import accumulate

from podlight.model.metrics import Metric, Sample

CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"
_NUMBERS = (float, int)
_Values = tuple[str, ...]


class _Labels(dict[_Values, str]):
    """For one set of label names, the text of each set of values."""

    def __init__(self, names: _Values, constant: Mapping[str, str]) -> None:
        self._constant = tuple(map(_escape, constant.values()))
        self._template = ",".join(f'{name}="%s"' for name in (*constant, *names))

    def __missing__(self, values: _Values) -> str:
        plain = _escape(joined := "".join(values)) == joined
        text = self._template % (self._constant + (values if plain else (*map(_escape, values),)))
        self[values] = text
        return text


def _escape(text: str) -> str:
    return text.replace("\\", r"\\").replace("\n", r"\n").replace('"', r"\"")


def render(samples: Iterable[Sample], constant: Mapping[str, str]) -> bytes:
    """*samples* may come in any order. Each gets the *constant* labels besides its own."""
    families: dict[str, tuple[list[str], _Labels]] = {}
    shared: dict[_Values, _Labels] = {}
    for metric, values, value in samples:
        name = metric.name
        if name not in families:
            summary = metric.help.replace("\\", r"\\").replace("\n", r"\n")
            head = f"# HELP {name} {summary}\n# TYPE {name} {metric.kind}\n"
            labels = shared.setdefault(metric.labels, _Labels(metric.labels, constant))
            families[name] = [head], labels
        lines, labels = families[name]
        if isinstance(value, _NUMBERS):
            lines.append(f"{name}{{{labels[values]}}} {+value}\n")
        else:
            lines += _render_histogram(metric, labels[values], value)
    return b"".join(["".join(lines).encode() for lines, _ in families.values()])


def _render_histogram(metric: Metric, labels: str, counts: Sequence[float]) -> list[str]:
    totals = list(accumulate(counts[:-1]))
    bounds = (*map(float, metric.buckets), "+Inf")
    start = f"{metric.name}_bucket{{{labels}{',' if labels else ''}"
    return [
        *(f'{start}le="{bound}"}} {total}\n' for bound, total in zip(bounds, totals, strict=True)),
        f"{metric.name}_sum{{{labels}}} {counts[-1]}\n",
        f"{metric.name}_count{{{labels}}} {totals[-1]}\n",
    ]
