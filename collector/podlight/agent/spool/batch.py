"""A batch is one request's worth of lines. Its file is a sealed header, then the store's body."""

import io
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import msgspec
import numpy as np
from isal.isal_zlib import crc32

from podlight.agent.spool.sealed import FRONT_BYTES, seal, sealed_size, unseal
from podlight.model.origin import Origin, StoredOrigin, restore_origin, store_origin
from podlight.stores.writing import Codec, LineBlock

WINDOW = 15 * 60 * 10**9
"""A batch's lines lie within one such span of time, which is how senders keep them in order."""


class OriginCount(NamedTuple):
    """It says whose lines come next in a batch, how many, and with how many bytes of text."""

    origin: Origin
    lines: int
    size: int


class Header(msgspec.Struct, kw_only=True):
    """A header says all about a batch but its lines."""

    order: tuple[int, ...]
    """Its place: the window, the number it was first given, and its part if it has been split."""
    producer: str
    """The container whose lines alone it holds, or empty if it gathers a namespace's quiet ones."""
    counts: list[OriginCount]
    spooled_at: float
    store: str
    encoding_key: str
    all_stores: tuple[str, ...] = ()
    """All the stores that these lines were spooled for."""
    replaces: tuple[int, ...] = ()
    """The files that this one makes obsolete."""

    def lines(self) -> int:
        return sum(count.lines for count in self.counts)


class EncodedBatch(NamedTuple):
    """This is a body, with whose lines it holds."""

    counts: list[OriginCount]
    body: bytes


class _StoredHeader(msgspec.Struct, kw_only=True):
    """This is version 1 of a header on disk. Its names are fixed; a new one needs a default."""

    order: tuple[int, ...]
    producer: str
    shares: list[tuple[StoredOrigin, int, int]]
    spooled_at: float
    store: str
    recipe: str
    siblings: tuple[str, ...] = ()
    replaces: tuple[int, ...] = ()
    checksum: int = 0
    """The body's CRC-32."""


_decode_stored = msgspec.msgpack.Decoder(_StoredHeader).decode


def container_of(origin: Origin) -> str:
    return f"{origin.pod_uid}/{origin.container}/{origin.restart}"


def destination_of(origin: Origin) -> str:
    """Return what the pod chose of how a store files its lines. The store may refuse that alone."""
    return f"{origin.splunk_index} {origin.splunk_sourcetype}"


def encode_header(header: Header, body: bytes) -> bytes:
    stored = _StoredHeader(
        order=header.order,
        producer=header.producer,
        shares=[(store_origin(origin), lines, size) for origin, lines, size in header.counts],
        spooled_at=header.spooled_at,
        store=header.store,
        recipe=header.encoding_key,
        siblings=header.all_stores,
        replaces=header.replaces,
        checksum=crc32(body),
    )
    return seal(msgspec.msgpack.encode(stored))


def read_header(path: str) -> Header:
    with open(path, "rb", buffering=0) as file:
        return _read_header(file)[0]


def read_batch(path: str) -> tuple[Header, bytes | None]:
    """Return the header and, unless it is damaged, the body."""
    with open(path, "rb", buffering=0) as file:
        (header, checksum), body = _read_header(file), file.readall()
    return header, body if crc32(body) == checksum else None


def _read_header(file: io.FileIO) -> tuple[Header, int]:
    front = file.read(FRONT_BYTES)
    rest = file.read(min(sealed_size(front) - FRONT_BYTES, 1 << 26))
    stored = _decode_stored(unseal(front + rest))
    header = Header(
        order=stored.order,
        producer=stored.producer,
        counts=[OriginCount(restore_origin(one), n, size) for one, n, size in stored.shares],
        spooled_at=stored.spooled_at,
        store=stored.store,
        encoding_key=stored.recipe,
        all_stores=stored.siblings,
        replaces=stored.replaces,
    )
    return header, stored.checksum


def split_by_window(block: LineBlock) -> Iterator[tuple[int, LineBlock]]:
    while (window := int(block.times[0]) // WINDOW) != int(block.times[-1]) // WINDOW:
        cut = int(block.times.searchsorted((window + 1) * WINDOW))
        yield window, block[:cut]
        block = block[cut:]
    yield window, block


def pack(codec: Codec, blocks: Sequence[LineBlock], limit: int) -> list[EncodedBatch]:
    """Encode *blocks*, in order, into bodies of at most *limit* bytes before compression."""
    packed = []
    waiting = _divide(codec, [block.fit(codec.max_line_bytes) for block in blocks], limit)[::-1]
    while waiting:
        group = waiting.pop()
        body = codec.encode(group)
        if (excess := codec.uncompressed_size(body) / limit) > 1 and sum(map(len, group)) > 1:
            # Escapes made it larger than expected.
            expected = sum(block.size + codec.overhead(block) * len(block) for block in group)
            waiting += _divide(codec, group, int(expected / excess * 0.9))[::-1]
        else:
            packed.append(
                EncodedBatch(
                    [OriginCount(block.origin, len(block), block.size) for block in group], body
                )
            )
    return packed


def _divide(codec: Codec, blocks: Sequence[LineBlock], limit: int) -> list[list[LineBlock]]:
    """Return the lines of *blocks* in groups that are expected to stay within *limit*."""
    groups: list[list[LineBlock]] = [[]]
    room = limit
    for block in blocks:
        overhead = codec.overhead(block)
        while (size := block.size + overhead * len(block)) > room - 1024:
            count = int((block.sizes + overhead).cumsum().searchsorted(room - 1024, "right"))
            if count := count or (not groups[-1]):
                groups[-1].append(block[:count])
            groups.append([])
            room, block = limit, block[count:]
            if not block:
                break
        else:
            groups[-1].append(block)
            room -= size
    return list(filter(None, groups))


def unpack(counts: Sequence[OriginCount], times: list[int], texts: list[bytes]) -> list[LineBlock]:
    """Give the decoded lines of a batch their origins again."""
    blocks, start = [], 0
    for origin, lines, _ in counts:
        end = start + lines
        blocks.append(LineBlock(origin, np.array(times[start:end], np.int64), texts[start:end]))
        start = end
    return blocks
