"""Prometheus' text format.

`prometheus_client` sorts and escapes the labels of each sample anew, which takes over a second for
the series of 5,000 tasks. Here the series of one task share that work.
"""

from collections.abc import Iterable, Mapping, Sequence
from itertools import accumulate

from podlight.model.metrics import Metric, Sample

CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"
_ESCAPES = str.maketrans({"\\": r"\\", "\n": r"\n", '"': r"\""})


def render(samples: Iterable[Sample], constant: Mapping[str, str]) -> bytes:
    """*samples* may come in any order. Each gets the *constant* labels besides its own."""
    families: dict[str, list[str]] = {}
    known: dict[tuple[tuple[str, ...], tuple[str, ...]], str] = {}
    for metric, values, value in samples:
        name = metric.name
        if (lines := families.get(name)) is None:
            summary = metric.help.replace("\\", r"\\").replace("\n", r"\n")
            lines = families[name] = [f"# HELP {name} {summary}\n# TYPE {name} {metric.kind}\n"]
        if (labels := known.get((metric.labels, values))) is None:
            pairs = (*constant.items(), *zip(metric.labels, values, strict=True))
            labels = ",".join([f'{label}="{text.translate(_ESCAPES)}"' for label, text in pairs])
            known[metric.labels, values] = labels
        if isinstance(value, float | int):
            lines.append(f"{name}{{{labels}}} {value + 0}\n")
        else:
            lines += _render_histogram(metric, labels, value)
    return "".join(["".join(lines) for lines in families.values()]).encode()


def _render_histogram(metric: Metric, labels: str, counts: Sequence[float]) -> list[str]:
    totals = list(accumulate(counts[:-1]))
    bounds = (*map(float, metric.buckets), "+Inf")
    start = f"{metric.name}_bucket{{{labels}{',' if labels else ''}"
    return [
        *(f'{start}le="{bound}"}} {total}\n' for bound, total in zip(bounds, totals, strict=True)),
        f"{metric.name}_sum{{{labels}}} {counts[-1]}\n",
        f"{metric.name}_count{{{labels}}} {totals[-1]}\n",
    ]
