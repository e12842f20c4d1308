"""This module encodes Loki's push request: protobuf, compressed as one raw snappy block."""

import functools
import itertools
from collections.abc import Iterator, Sequence

import cramjam
import msgspec
import numpy as np
from numpy.typing import NDArray

from podlight.config.stores import Loki
from podlight.model.origin import Origin
from podlight.stores.block import LineBlock, concatenate
from podlight.stores.copying import lay_out, scatter, stamp
from podlight.stores.protobuf import begin_field, encode_field

# Protobuf lets a varint be padded, so all that precedes a line's text can have one width: the
# entry's tag and length, the timestamp with its seconds and nanoseconds, the line's tag and length.
_HEAD = b"\x12___\x0a\x0c\x08_____\x10_____\x12___"
_SLOTS = ((1, 3), (7, 5), (13, 5), (19, 3))
_HEAD_WORDS = np.frombuffer(_HEAD.replace(b"_", b"\0").ljust(24, b"\0"), np.uint64)[:, None]
_CONTINUATION_BITS = np.array([[0x8080], [0x80808080], [0x80808080], [0x8080]])


class LokiCodec:
    """It encodes lines as entries with structured metadata."""

    empty_body = b"\0"

    def __init__(self, settings: Loki) -> None:
        self.max_line_bytes = settings.max_line_bytes
        self.batch_bytes = settings.batch_bytes
        self.encoding_key = f"loki {settings.max_line_bytes}"

    def overhead(self, block: LineBlock) -> int:
        return len(_HEAD) + len(_constants(block.origin)[1])

    def encode(self, blocks: Sequence[LineBlock]) -> bytes:
        streams = itertools.groupby(blocks, lambda block: _constants(block.origin)[0])
        request = [_encode_stream(labels, list(group)) for labels, group in streams]
        body = request[0] if len(request) == 1 else np.concatenate(request)
        room = np.empty(cramjam.snappy.compress_raw_max_len(body.data), np.uint8)
        return room[: cramjam.snappy.compress_raw_into(body.data, room.data)].tobytes()

    def uncompressed_size(self, body: bytes) -> int:
        return _read_varint(body, 0)[0]

    @staticmethod
    def decode(body: bytes) -> tuple[list[int], list[bytes]]:
        times, texts = [], []
        for _, stream in _read_fields(bytes(cramjam.snappy.decompress_raw(body))):
            for number, entry in _read_fields(stream):
                if number == 2:
                    seconds, nanos, size = (_read_varint(entry, at - 4)[0] for at, _ in _SLOTS[1:])
                    times.append(seconds * 1_000_000_000 + nanos)
                    texts.append(entry[len(_HEAD) - 4 :][:size])
        return times, texts


def _encode_stream(labels: bytes, blocks: list[LineBlock]) -> NDArray[np.uint8]:
    """Copy the texts to their places, then write a head before each and the metadata after it."""
    lines = concatenate(blocks)
    metadata = [_constants(block.origin)[1] for block in blocks]
    counts = [len(block) for block in blocks]
    lengths = lines.sizes + np.repeat([len(_HEAD) + len(one) for one in metadata], counts)
    ends = lengths.cumsum()
    opening = begin_field(1, len(labels) + int(ends[-1])) + labels
    offsets = ends - lengths + (len(opening) + len(_HEAD))
    stream = lay_out(lines.data, lines.starts, lines.sizes, offsets, len(opening) + int(ends[-1]))

    stream[: len(opening)] = memoryview(opening)
    seconds = lines.times // 1_000_000_000
    nanos = lines.times - seconds * 1_000_000_000
    heads = _fill_heads(np.array([lengths - 4, seconds, nanos, lines.sizes]))
    scatter(stream, offsets - len(_HEAD), heads)
    stamp(stream, offsets + lines.sizes, metadata, counts)
    return stream


def _fill_heads(values: NDArray[np.int64]) -> NDArray[np.uint8]:
    """Return one `_HEAD` for each column of *values*, whose rows go into its four slots."""
    # Adding its own upper part to a number moves that part up a bit: seven bits to a byte.
    for byte in range(1, 5):
        values += values & -(1 << (8 * byte - 1))
    values |= _CONTINUATION_BITS
    words = np.empty((3, values.shape[1]), np.uint64)
    words[:] = _HEAD_WORDS
    for value, (at, width) in zip(values.view(np.uint64), _SLOTS, strict=True):
        word, byte = divmod(at, 8)
        words[word] |= value << 8 * byte
        if byte + width > 8:
            words[word + 1] |= value >> 64 - 8 * byte
    return words.T.copy().view(np.uint8)[:, : len(_HEAD)]


@functools.lru_cache(maxsize=2048)
def _constants(origin: Origin) -> tuple[bytes, bytes]:
    """Return the stream's labels field, and an entry's metadata fields."""
    labels = b", ".join(
        b"%b=%b" % (name.encode(), msgspec.json.encode(value))
        for name, value in sorted(origin.labels().items())
    )
    pairs = b"".join(
        encode_field(3, encode_field(1, name.encode()) + encode_field(2, value.encode()))
        for name, value in origin.metadata().items()
    )
    return encode_field(1, b"{%b}" % labels), pairs


def _read_varint(data: bytes, at: int) -> tuple[int, int]:
    value = shift = 0
    while (byte := data[at]) & 0x80:
        value |= (byte & 0x7F) << shift
        shift += 7
        at += 1
    return value | byte << shift, at + 1


def _read_fields(message: bytes) -> Iterator[tuple[int, bytes]]:
    at = 0
    while at < len(message):
        size, start = _read_varint(message, at + 1)
        yield message[at] >> 3, message[start : start + size]
        at = start + size
