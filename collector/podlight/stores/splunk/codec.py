"""This module encodes Splunk's HEC request: JSON events back to back, gzipped."""

import functools
import itertools
from collections.abc import Iterator, Sequence

import msgspec
import numpy as np
from numpy.typing import NDArray

from podlight.config.stores import Splunk
from podlight.model.origin import Origin
from podlight.stores.block import LineBlock, Times, concatenate
from podlight.stores.copying import BLOCK, Offsets, append, gather, lay_out, scatter, stamp
from podlight.stores.gzipped import GzipCodec, compress_parts, decompress
from podlight.stores.scanning import GROUP, find_byte
from podlight.stores.splunk import BLANK

_OPENING = b'{"event":"'
# What changes from one event to the next stands together at its end, where it is filled in.
_STAMP = b'___________________"},"time":__________.______'
_STAMP_SLOTS = ((0, 0, 19), (29, 0, 10), (40, 10, 6))
"""Where each blank begins, the first of the time's digits to go there, and how many."""
_NEXT = b"}\n" + _OPENING
_PART_BYTES = 1 << 20
_DELETE = 0x7F
_END = 0xFF  # No UTF-8 has this byte.
_encode_into = msgspec.json.Encoder().encode_into
_FOUR_DIGITS = (np.indices([10] * 4, np.uint8).reshape(4, -1).T + 48).copy().view(np.uint32)[:, 0]
_MAY_BEGIN_BLANK = np.array(
    [chr(byte).isspace() or byte in b"\xc2\xe1\xe2\xe3" for byte in range(256)]
)


class _Fields(msgspec.Struct):
    seq: str


class _Event(msgspec.Struct):
    event: str
    fields: _Fields


class SplunkCodec(GzipCodec):
    """It encodes lines as events with indexed fields."""

    def __init__(self, settings: Splunk) -> None:
        self._settings = settings
        self._closing = functools.lru_cache(maxsize=2048)(self._encode_closing)
        self.max_line_bytes = settings.max_line_bytes
        self.batch_bytes = settings.batch_bytes
        built_in = (
            settings.index,
            settings.allowed_indexes,
            settings.sourcetype,
            settings.container_details,
        )
        self.encoding_key = f"splunk {settings.max_line_bytes} {built_in} {settings.field_names}"

    def overhead(self, block: LineBlock) -> int:
        # Escapes seldom make a line of JSON longer by more than a fifth.
        return len(self._closing(block.origin)) + max(block.size // (5 * len(block)), 8)

    def encode(self, blocks: Sequence[LineBlock]) -> bytes:
        return compress_parts(self._format(blocks))

    def _format(self, blocks: Sequence[LineBlock]) -> Iterator[bytes | memoryview]:
        """Escape all the texts at once, copy them to their places, and fill in the rest.

        The body is mostly fields, and several times as large as its texts. So it is made in parts.
        """
        lines = _mark_blanks(concatenate(blocks))
        escaped, starts, sizes = _escape(lines)
        stamps = _fill_stamps(lines.times)
        closings = [self._closing(block.origin) for block in blocks]
        firsts = np.array([0, *itertools.accumulate(map(len, blocks))])
        lengths = sizes + np.array([len(one) for one in closings]).repeat(firsts[1:] - firsts[:-1])
        ends = lengths.cumsum()
        offsets = ends - lengths
        cuts = offsets.searchsorted(np.arange(0, ends[-1], _PART_BYTES)).tolist()

        yield _OPENING
        for first, last in itertools.pairwise(dict.fromkeys([*cuts, len(lines)])):
            part, base = slice(first, last), offsets[first]
            places, length = offsets[part] - base, int(ends[last - 1] - base)
            body = lay_out(escaped, starts[part], sizes[part], places, length)
            bounds = np.minimum(np.maximum(firsts, first), last)
            stamp(body, places + sizes[part], closings, (bounds[1:] - bounds[:-1]).tolist())
            scatter(body, ends[part] - (base + len(_STAMP + _NEXT)), stamps[part])
            yield body[: -len(_OPENING) if last == len(lines) else None].data

    @staticmethod
    def decode(body: bytes) -> tuple[list[int], list[bytes]]:
        events = msgspec.json.Decoder(_Event).decode_lines(decompress(body))
        bare = [event.event.removesuffix(BLANK) for event in events]
        texts = [
            (event.event if text.strip() else text).encode()
            for event, text in zip(events, bare, strict=True)
        ]
        return [int(event.fields.seq) for event in events], texts

    def _encode_closing(self, origin: Origin) -> bytes:
        """Return all that stands between one event's text and the next one's."""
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
            names, details = _otel_fields(origin) if chart == "otel" else _connect_fields(origin)
            fields |= names | (details if settings.container_details else {})
        event = msgspec.json.encode({**_set(envelope), "fields": {**_set(fields), "seq": ""}})
        return b'",' + event[1 : -len(b'"}}')] + _STAMP + _NEXT


def _mark_blanks(block: LineBlock) -> LineBlock:
    """Return the same lines, with `BLANK` after each that has nothing but white space."""
    first = np.frombuffer(block.data, np.uint8).take(block.starts)
    unsure = (_MAY_BEGIN_BLANK.take(first) | (block.sizes == 0)).nonzero()[0]
    if not len(unsure):
        return block
    last = gather(block.data, block.starts[unsure] + block.sizes[unsure] - 1, 1)[:, 0]
    unsure = unsure[(last <= 32) | (last >= 128) | (block.sizes[unsure] == 0)]
    starts, sizes = block.starts.copy(), block.sizes.copy()
    for at in unsure.tolist():
        text = block.data[starts[at] : starts[at] + sizes[at]].decode()
        if not text.strip():
            marked = (text + BLANK).encode()
            starts[at], sizes[at] = append(block.data, marked), len(marked)
    return LineBlock.within(block.origin, block.times, block.data, starts, sizes)


def _escape(lines: LineBlock) -> tuple[bytearray, Offsets, Offsets]:
    """Return the texts as JSON escapes them, in one buffer, with each one's start and size."""
    marks = (lines.sizes + 1).cumsum() - 1
    length = int(marks[-1]) + 1
    joined = bytearray(length + BLOCK + GROUP + -length % GROUP)
    view = np.frombuffer(joined, np.uint8)
    lay_out(lines.data, lines.starts, lines.sizes, marks - lines.sizes, length, into=view)
    view[marks] = _END
    view[length:] = ord(" ")

    # Replacing takes time for each quote, and the encoder for each byte.
    sample = view[:: length // 2000 + 1]
    many_quotes = np.count_nonzero(sample == ord('"')) * 24 > len(sample)
    escaped, ends = _encode_string(view) if many_quotes else _replace_specials(joined)
    starts = np.concatenate([[0], ends[:-1] + 1])
    return escaped, starts, ends - starts


def _replace_specials(text: bytearray) -> tuple[bytearray, Offsets]:
    """Return *text* escaped, and where each `_END` then stands."""
    view = np.frombuffer(text, np.uint8)
    controls = view.take(find_byte(view, 32, np.less)) if view.min() < 32 else view[:0]
    for byte in (*b'\\"', *np.bincount(controls).nonzero()[0].tolist()):
        if byte in text:
            text = text.replace(bytes([byte]), msgspec.json.encode(chr(byte))[1:-1])
    return text, find_byte(np.frombuffer(text, np.uint8, len(text) // GROUP * GROUP), _END)


def _encode_string(text: NDArray[np.uint8]) -> tuple[bytearray, Offsets]:
    """Return the same as `_replace_specials`. This overwrites *text*."""
    # JSON leaves DEL alone. So DEL stands in for the ends, which can then be found again, and for
    # all that is not ASCII, which spares decoding it only to encode it again.
    hidden = (text >= _DELETE).nonzero()[0]
    originals = text[hidden]
    text[hidden] = _DELETE
    escaped = bytearray()
    _encode_into(str(text.data, "ascii"), escaped)
    del escaped[0]
    view = np.frombuffer(escaped, np.uint8)
    moved = (view == _DELETE).nonzero()[0]
    view[moved] = originals
    return escaped, moved[originals == _END]


def _fill_stamps(times: Times) -> NDArray[np.uint8]:
    """Return a `_STAMP` for each time: 19 digits as `seq`, then its seconds and microseconds."""
    groups = np.empty((5, len(times)), np.int64)
    for place in range(4, -1, -1):
        upper = times // 10_000
        groups[place] = times - upper * 10_000
        times = upper
    digits = _FOUR_DIGITS.take(groups).T.copy().view(np.uint8)[:, 1:]
    stamps = np.frombuffer(bytearray(_STAMP) * len(times), np.uint8).reshape(len(times), -1)
    for at, first, width in _STAMP_SLOTS:
        whole = f"V{width}"
        stamps[:, at : at + width].view(whole)[:] = digits[:, first : first + width].view(whole)
    return stamps


def _set(values: dict[str, str]) -> dict[str, str]:
    return {name: value for name, value in values.items() if value}


def _source(origin: Origin) -> str:
    if not origin.pod_uid:
        return "podlight"
    pod = f"{origin.namespace}_{origin.pod}_{origin.pod_uid}"
    return f"/var/log/pods/{pod}/{origin.container}/{origin.restart}.log"


def _otel_fields(origin: Origin) -> tuple[dict[str, str], dict[str, str]]:
    image, colon, tag = origin.image.partition("@")[0].rpartition(":")
    if not colon or "/" in tag:
        image, tag = image + colon + tag, ""
    names = {
        **origin.otel_attributes(),
        **{f"k8s.pod.labels.{key}": value for key, value in origin.pod_labels},
    }
    return names, {
        "k8s.pod.uid": origin.pod_uid,
        "container.id": origin.container_id,
        "container.image.name": image,
        "container.image.tag": tag,
    }


def _connect_fields(origin: Origin) -> tuple[dict[str, str], dict[str, str]]:
    names = {
        "cluster_name": origin.cluster,
        "container_name": origin.container,
        **{f"label_{key}": value for key, value in origin.pod_labels},
    }
    return names, {
        "pod_uid": origin.pod_uid,
        "container_id": origin.container_id,
        "container_retry": str(origin.restart) if origin.container else "",
    }
