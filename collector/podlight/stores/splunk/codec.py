"""Splunk's HEC request: JSON events back to back, gzipped."""

import functools
from collections.abc import Sequence

import msgspec
import numpy as np
from isal import igzip_lib
from numpy.typing import NDArray

from podlight.config.stores import Splunk
from podlight.model.origin import Origin
from podlight.stores.scatter import scatter
from podlight.stores.splunk import BLANK
from podlight.stores.writing import Run, Times

_OPENING = b'{"event":'
# What changes from one event to the next stands together at its end, where it is filled in.
_STAMP = b'___________________"},"time":__________.______'
_CLOSING = b"}\n"
_FOUR_DIGITS = np.frombuffer(b"".join(b"%04d" % number for number in range(10_000)), np.uint32)
_encode_lines = msgspec.json.Encoder().encode_lines


class _Fields(msgspec.Struct):
    seq: str


class _Event(msgspec.Struct):
    event: str
    fields: _Fields


class SplunkCodec:
    def __init__(self, settings: Splunk) -> None:
        self._settings = settings
        self._between = functools.lru_cache(maxsize=2048)(self._encode_between)
        self.max_line_bytes = settings.max_line_bytes
        self.batch_bytes = settings.batch_bytes
        built_in = (settings.index, settings.allowed_indexes, settings.sourcetype)
        self.recipe = f"splunk {settings.max_line_bytes} {built_in} {settings.field_names}"

    def overhead(self, origin: Origin) -> int:
        return (
            len(self._between(origin)) + 40
        )  # Escapes make a line of JSON about that much longer.

    def encode(self, runs: Sequence[Run]) -> bytes:
        """Put what stands between two texts in place of each newline, then fill in the times."""
        quoted = [_encode_lines(_to_events(run)) for run in runs]
        betweens = [self._between(run.origin) for run in runs]
        parts = [one.replace(b"\n", between) for one, between in zip(quoted, betweens, strict=True)]
        body = bytearray().join([_OPENING, *parts])
        del body[-len(_OPENING) :]

        newlines = np.flatnonzero(np.frombuffer(b"".join(quoted), np.uint8) == 10)
        growth = np.repeat([len(one) - 1 for one in betweens], [len(run) for run in runs])
        ends = newlines + np.cumsum(growth) + 1
        stamps = _fill_stamps(np.concatenate([run.times for run in runs]))
        scatter(body, ends - len(_STAMP + _CLOSING), stamps)
        return igzip_lib.compress(body, 1, igzip_lib.COMP_GZIP)

    def weigh(self, body: bytes) -> int:
        return int.from_bytes(body[-4:], "little")

    def decode(self, body: bytes) -> tuple[list[int], list[bytes]]:
        data = igzip_lib.decompress(body, igzip_lib.DECOMP_GZIP)
        events = msgspec.json.Decoder(_Event).decode_lines(data)
        bare = [event.event.removesuffix(BLANK) for event in events]
        texts = [
            (event.event if text.strip() else text).encode()
            for event, text in zip(events, bare, strict=True)
        ]
        return [int(event.fields.seq) for event in events], texts

    def _encode_between(self, origin: Origin) -> bytes:
        settings = self._settings
        chosen = origin.splunk_index if origin.splunk_index in settings.allowed_indexes else ""
        container = origin.container or origin.component
        envelope = {
            "host": origin.node,
            "source": _source(origin),
            "sourcetype": (
                origin.splunk_sourcetype or settings.sourcetype or f"kube:container:{container}"
            ),
            "index": chosen or settings.index,
        }
        fields = origin.labels() | origin.metadata()
        for chart in settings.field_names:
            fields |= _otel_fields(origin) if chart == "otel" else _connect_fields(origin)
        event = msgspec.json.encode({**_set(envelope), "fields": {**_set(fields), "seq": ""}})
        return b"," + event[1 : -len(b'"}}')] + _STAMP + _CLOSING + _OPENING


def _to_events(run: Run) -> list[str]:
    texts = list(map(bytes.decode, run.texts))
    if all(map(str.strip, texts)):
        return texts
    return [text if text.strip() else text + BLANK for text in texts]


def _fill_stamps(times: Times) -> NDArray[np.uint8]:
    """One `_STAMP` for each time: its 19 digits as `seq`, then its seconds and microseconds."""
    groups = np.empty((len(times), 5), np.uint32)
    for place in range(4, -1, -1):
        upper = times // 10_000
        groups[:, place] = _FOUR_DIGITS[times - upper * 10_000]
        times = upper
    digits = groups.view(np.uint8)[:, 1:]
    stamps = np.frombuffer(bytearray(_STAMP * len(times)), np.uint8).reshape(len(times), -1)
    stamps[:, :19] = digits
    stamps[:, -17:-7] = digits[:, :10]
    stamps[:, -6:] = digits[:, 10:16]
    return stamps


def _set(values: dict[str, str]) -> dict[str, str]:
    return {name: value for name, value in values.items() if value}


def _source(origin: Origin) -> str:
    if not origin.pod_uid:
        return "podlight"
    pod = f"{origin.namespace}_{origin.pod}_{origin.pod_uid}"
    return f"/var/log/pods/{pod}/{origin.container}/{origin.restart}.log"


def _otel_fields(origin: Origin) -> dict[str, str]:
    name, colon, tag = origin.image.partition("@")[0].rpartition(":")
    if not colon or "/" in tag:
        name, tag = name + colon + tag, ""
    return {
        "k8s.cluster.name": origin.cluster,
        "k8s.node.name": origin.node,
        "k8s.namespace.name": origin.namespace,
        "k8s.pod.name": origin.pod,
        "k8s.pod.uid": origin.pod_uid,
        "k8s.container.name": origin.container,
        "container.id": origin.container_id,
        "container.image.name": name,
        "container.image.tag": tag,
        **{f"k8s.pod.labels.{key}": value for key, value in origin.pod_labels},
    }


def _connect_fields(origin: Origin) -> dict[str, str]:
    return {
        "cluster_name": origin.cluster,
        "pod_uid": origin.pod_uid,
        "container_name": origin.container,
        "container_id": origin.container_id,
        "container_retry": str(origin.restart) if origin.container else "",
        **{f"label_{key}": value for key, value in origin.pod_labels},
    }
