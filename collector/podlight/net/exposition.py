"""Serves metrics in Prometheus' text format, and counts a process's own work.

`prometheus_client` sorts and escapes the labels of each sample anew, which is slow for
the series of 5,000 tasks. Here the series of one task share that work.
"""

import threading
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import accumulate

from isal import igzip

from podlight.model.metrics import Metric, Sample, Table
from podlight.net.http_routes import HttpRoute, Request, Response

CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"
_NUMBERS = (float, int)
_Values = tuple[str, ...]


class MemoryCounters:
    """Counters that start at zero with the process. Any thread may use them."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._totals: Counter[tuple[Metric, _Values]] = Counter()

    def add(self, metric: Metric, labels: _Values, amount: int = 1) -> None:
        """An amount of 0 starts a series, so that `increase()` sees its first step."""
        with self._lock:
            self._totals[metric, labels] += amount

    def drop_series(self, label: str, value: str) -> None:
        """Forget every series whose *label* has that value, such as a deleted install's."""
        with self._lock:
            for metric, labels in list(self._totals):
                if (label, value) in zip(metric.labels, labels, strict=True):
                    del self._totals[metric, labels]

    def samples(self) -> list[Sample]:
        with self._lock:
            return [(metric, labels, total) for (metric, labels), total in self._totals.items()]


def metrics_route(
    scrape: Callable[[], bytes], authorize: Callable[[Request], object] | None = None
) -> HttpRoute:
    """Return the `/metrics` route, which serves what *scrape* has from `render`."""

    def handle(request: Request) -> Response:
        if "gzip" not in request.headers.get("accept-encoding", ""):
            return Response(200, scrape(), CONTENT_TYPE)
        body = igzip.compress(scrape(), 1)
        return Response(200, body, CONTENT_TYPE, {"Content-Encoding": "gzip"})

    return HttpRoute(handle, authorize=authorize)


def render(samples: Iterable[Sample | Table], constant: Mapping[str, str]) -> bytes:
    """*samples* may come in any order. Each gets the *constant* labels besides its own."""
    text = _Exposition(constant)
    for one in samples:
        if isinstance(one, Table):
            text.add_table(one)
        else:
            text.add_sample(*one)
    return text.finish()


class _Exposition:
    """The text of one scrape, gathered by metric family."""

    def __init__(self, constant: Mapping[str, str]) -> None:
        self._constant = [_write_labels(constant, constant.values())] if constant else []
        self._families: dict[str, bytearray] = {}
        self._prefixes: dict[tuple[_Values, _Values], str] = {}

    def add_sample(self, metric: Metric, values: _Values, value: float | Sequence[float]) -> None:
        lines, labels = self._open_family(metric), self._prefix(metric.labels, values)
        if isinstance(value, _NUMBERS):
            lines += f"{metric.name}{{{labels}}} {+value}\n".encode()
        else:
            lines += _write_histogram(metric, labels, value)

    def add_table(self, table: Table) -> None:
        """As `add_sample` for each cell. This loop writes nearly all of a large scrape."""
        columns: dict[_Values, tuple[Metric, bytearray, str, str]] = {}
        for shared, cells in table.rows:
            prefix = None
            for column, value in cells.items():
                if column not in columns:
                    metric = table.metrics[column[0]]
                    rest = _write_labels(metric.labels[len(shared) :], column[1:])
                    lines = self._open_family(metric)
                    columns[column] = metric, lines, f"{metric.name}{{", rest and f",{rest}"
                metric, lines, start, rest = columns[column]
                prefix = prefix or self._prefix(metric.labels[: len(shared)], shared)
                if isinstance(value, _NUMBERS):
                    lines += f"{start}{prefix}{rest}}} {value}\n".encode()
                else:
                    lines += _write_histogram(metric, prefix + rest, value)

    def finish(self) -> bytes:
        return b"".join(self._families.values())

    def _open_family(self, metric: Metric) -> bytearray:
        if (name := metric.name) not in self._families:
            summary = metric.help.replace("\\", r"\\").replace("\n", r"\n")
            head = f"# HELP {name} {summary}\n# TYPE {name} {metric.kind}\n"
            self._families[name] = bytearray(head.encode())
        return self._families[name]

    def _prefix(self, names: _Values, values: _Values) -> str:
        """The constant labels, then these."""
        if (text := self._prefixes.get((names, values))) is None:
            own = [_write_labels(names, values)] if names else []
            text = self._prefixes[names, values] = ",".join(self._constant + own)
        return text


def _write_labels(names: Iterable[str], values: Iterable[str]) -> str:
    pairs = zip(names, values, strict=True)
    return ",".join([f'{name}="{_escape(value)}"' for name, value in pairs])


def _escape(text: str) -> str:
    return text.replace("\\", r"\\").replace("\n", r"\n").replace('"', r"\"")


def _write_histogram(metric: Metric, labels: str, counts: Sequence[float]) -> bytes:
    totals = list(accumulate(counts[:-1]))
    bounds = (*map(float, metric.buckets), "+Inf")
    start = f"{metric.name}_bucket{{{labels}{',' if labels else ''}"
    lines = [f'{start}le="{le}"}} {total}\n' for le, total in zip(bounds, totals, strict=True)]
    lines.append(f"{metric.name}_sum{{{labels}}} {counts[-1]}\n")
    lines.append(f"{metric.name}_count{{{labels}}} {totals[-1]}\n")
    return "".join(lines).encode()
