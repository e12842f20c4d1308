"""This module encodes OTLP's `ExportLogsServiceRequest`: protobuf, gzipped.

Each block of lines is one `ResourceLogs`, whose attributes say where the lines came from. A line
is then only its time and its text.
"""

import functools
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from podlight.config.stores import Otlp
from podlight.model.origin import JOB, Origin
from podlight.stores.block import LineBlock, concatenate
from podlight.stores.copying import lay_out, scatter
from podlight.stores.gzipped import GzipCodec, compress, decompress
from podlight.stores.protobuf import begin_field, encode_field

# Protobuf lets a varint be padded, so all that precedes a line's text can have one width. Each of
# the three words is a tag and a length of three bytes.
_HEAD = np.dtype(
    [("record", "<u4"), ("time_tag", "u1"), ("time", "<u8"), ("body", "<u4"), ("text", "<u4")]
)
_TAGS = np.array([[0x12], [0x2A], [0x0A]])
_BEFORE_TEXT = np.array([[_HEAD.itemsize - 4], [4], [0]])
_SCOPE = encode_field(1, encode_field(1, JOB.encode()))


class OtlpCodec(GzipCodec):
    """It encodes lines as log records with a string body."""

    def __init__(self, settings: Otlp) -> None:
        self.max_line_bytes = settings.max_line_bytes
        self.batch_bytes = settings.batch_bytes
        self.encoding_key = f"otlp {settings.max_line_bytes}"

    def overhead(self, block: LineBlock) -> int:
        return _HEAD.itemsize + len(_encode_resource(block.origin)) // len(block) + 1

    def encode(self, blocks: Sequence[LineBlock]) -> bytes:
        """Copy the texts to their places, then write what precedes each line and each block."""
        lines = concatenate(blocks)
        openings = [_encode_opening(block) for block in blocks]
        firsts = np.cumsum([0, *map(len, blocks[:-1])])
        lengths = lines.sizes + _HEAD.itemsize
        lengths[firsts] += [len(opening) for opening in openings]
        ends = lengths.cumsum()
        offsets = ends - lines.sizes
        body = lay_out(lines.data, lines.starts, lines.sizes, offsets, int(ends[-1]))

        scatter(body, offsets - _HEAD.itemsize, _fill_heads(lines).reshape(len(lines), -1))
        view = body.data
        for start, opening in zip((ends - lengths)[firsts].tolist(), openings, strict=True):
            view[start : start + len(opening)] = opening
        return compress(view)

    @staticmethod
    def decode(body: bytes) -> tuple[list[int], list[bytes]]:
        # Protobuf takes 4 MiB, which an agent whose lines are all accepted does not need.
        from opentelemetry.proto.collector.logs.v1 import logs_service_pb2

        request = logs_service_pb2.ExportLogsServiceRequest.FromString(decompress(body))
        records = [one for logs in request.resource_logs for one in logs.scope_logs[0].log_records]
        return (
            [record.time_unix_nano for record in records],
            [record.body.string_value.encode() for record in records],
        )


def _fill_heads(lines: LineBlock) -> NDArray[np.uint8]:
    sizes = lines.sizes + _BEFORE_TEXT
    # Adding its own upper part to a number moves that part up a bit: seven bits to a byte.
    sizes += sizes & -0x80
    sizes += sizes & -0x8000
    heads = np.empty(len(lines), _HEAD)
    heads["record"], heads["body"], heads["text"] = (sizes | 0x8080) << 8 | _TAGS
    heads["time_tag"], heads["time"] = 0x09, lines.times
    return heads.view(np.uint8)


def _encode_opening(block: LineBlock) -> bytes:
    """Return all of a `ResourceLogs` that stands before its first record."""
    records = block.size + _HEAD.itemsize * len(block)
    inner = _encode_resource(block.origin) + begin_field(2, len(_SCOPE) + records) + _SCOPE
    return begin_field(1, len(inner) + records) + inner


@functools.lru_cache(maxsize=2048)
def _encode_resource(origin: Origin) -> bytes:
    attributes = {
        "service.name": "airflow",  # As on the attempt's spans.
        **origin.labels(),
        **origin.metadata(),
        **origin.otel_attributes(),
    }
    pairs = (
        encode_field(1, name.encode()) + encode_field(2, encode_field(1, value.encode()))
        for name, value in attributes.items()
        if value
    )
    return encode_field(1, b"".join(encode_field(1, pair) for pair in pairs))
