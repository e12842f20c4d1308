"""Prometheus' text format.

`prometheus_client` sorts and escapes the labels of each sample anew, which is slow for
the series of 5,000 tasks. Here the series of one task share that work.
"""

from collections.abc import Iterable, Mapping, Sequence
from itertools import accumulate

from podlight.model.metrics import Metric, Sample, Table

CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"
_NUMBERS = (float, int)
_Values = tuple[str, ...]


def render(samples: Iterable[Sample | Table], constant: Mapping[str, str]) -> bytes:
    """*samples* may come in any order. Each gets the *constant* labels besides its own."""
    page = _Page(constant)
    for one in samples:
        if isinstance(one, Table):
            page.add_table(one)
        else:
            page.add_sample(*one)
    return page.finish()


class _Page:
    def __init__(self, constant: Mapping[str, str]) -> None:
        self._constant = [_write_labels(constant, constant.values())] if constant else []
        self._families: dict[str, bytearray] = {}
        self._leads: dict[tuple[_Values, _Values], str] = {}

    def add_sample(self, metric: Metric, values: _Values, value: float | Sequence[float]) -> None:
        lines, labels = self._open_family(metric), self._lead(metric.labels, values)
        if isinstance(value, _NUMBERS):
            lines += f"{metric.name}{{{labels}}} {+value}\n".encode()
        else:
            lines += _write_histogram(metric, labels, value)

    def add_table(self, table: Table) -> None:
        """As `add_sample` for each cell. This loop writes nearly all of a large scrape."""
        columns: dict[_Values, tuple[Metric, bytearray, str, str]] = {}
        for subject, cells in table.rows:
            lead = None
            for column, value in cells.items():
                if column not in columns:
                    metric = table.metrics[column[0]]
                    rest = _write_labels(metric.labels[len(subject) :], column[1:])
                    lines = self._open_family(metric)
                    columns[column] = metric, lines, f"{metric.name}{{", rest and f",{rest}"
                metric, lines, start, rest = columns[column]
                lead = lead or self._lead(metric.labels[: len(subject)], subject)
                if isinstance(value, _NUMBERS):
                    lines += f"{start}{lead}{rest}}} {value}\n".encode()
                else:
                    lines += _write_histogram(metric, lead + rest, value)

    def finish(self) -> bytes:
        return b"".join(self._families.values())

    def _open_family(self, metric: Metric) -> bytearray:
        if (name := metric.name) not in self._families:
            summary = metric.help.replace("\\", r"\\").replace("\n", r"\n")
            head = f"# HELP {name} {summary}\n# TYPE {name} {metric.kind}\n"
            self._families[name] = bytearray(head.encode())
        return self._families[name]

    def _lead(self, names: _Values, values: _Values) -> str:
        """The constant labels, then these."""
        if (text := self._leads.get((names, values))) is None:
            own = [_write_labels(names, values)] if names else []
            text = self._leads[names, values] = ",".join(self._constant + own)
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
