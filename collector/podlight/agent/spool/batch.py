"""One request's worth of lines, as a file: a sealed header, then the store's own body."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import msgspec
import numpy as np
from isal.isal_zlib import crc32

from podlight.agent.spool.sealed import FRONT_BYTES, seal, sealed_size, unseal
from podlight.model.origin import Origin
from podlight.stores.writing import Codec, LineBlock

WINDOW = 15 * 60 * 10**9
"""A batch's lines lie within one such span of time, which is how senders keep them in order."""


class Share(msgspec.Struct, array_like=True, gc=False):
    """Whose lines come next in a batch, and how many."""

    origin: Origin
    lines: int
    size: int


class Header(msgspec.Struct, kw_only=True):
    order: tuple[int, ...]
    """Its place: the window, the number it was first given, and its part if it has been split."""
    producer: str
    """The container whose lines alone it holds, or empty if it gathers a namespace's quiet ones."""
    shares: list[Share]
    spooled_at: float
    store: str
    recipe: str
    siblings: tuple[str, ...] = ()
    """All the stores that these lines were spooled for."""
    replaces: tuple[int, ...] = ()
    """The files that this one makes obsolete."""
    checksum: int = 0

    def lines(self) -> int:
        return sum(share.lines for share in self.shares)


class Packed(NamedTuple):
    shares: list[Share]
    body: bytes


_decode_header = msgspec.msgpack.Decoder(Header).decode


def producer_of(origin: Origin) -> str:
    return f"{origin.pod_uid}/{origin.container}/{origin.restart}"


def encode_header(header: Header, body: bytes) -> bytes:
    header.checksum = crc32(body)
    return seal(msgspec.msgpack.encode(header))


def read_header(path: str) -> Header:
    with open(path, "rb") as file:
        front = file.read(FRONT_BYTES)
        return _decode_header(unseal(front + file.read(min(sealed_size(front), 1 << 26))))


def read_batch(path: str) -> tuple[Header, bytes | None]:
    """The header and, unless it is damaged, the body."""
    with open(path, "rb", buffering=0) as file:
        data = file.readall()
    header, body = _decode_header(unseal(data)), data[sealed_size(data) :]
    return header, body if crc32(body) == header.checksum else None


def split_by_window(run: LineBlock) -> Iterator[tuple[int, LineBlock]]:
    while (window := int(run.times[0]) // WINDOW) != int(run.times[-1]) // WINDOW:
        cut = int(run.times.searchsorted((window + 1) * WINDOW))
        yield window, run[:cut]
        run = run[cut:]
    yield window, run


def pack(codec: Codec, runs: Sequence[LineBlock], limit: int) -> list[Packed]:
    """Encode *runs*, in order, into bodies of at most *limit* bytes before compression."""
    packed = []
    waiting = _divide(codec, [run.fit(codec.max_line_bytes) for run in runs], limit)[::-1]
    while waiting:
        group = waiting.pop()
        body = codec.encode(group)
        if (excess := codec.uncompressed_size(body) / limit) > 1 and sum(map(len, group)) > 1:
            # Escapes made it larger than foreseen.
            foreseen = sum(run.size + codec.overhead(run) * len(run) for run in group)
            waiting += _divide(codec, group, int(foreseen / excess * 0.9))[::-1]
        else:
            packed.append(Packed([Share(run.origin, len(run), run.size) for run in group], body))
    return packed


def _divide(codec: Codec, runs: Sequence[LineBlock], limit: int) -> list[list[LineBlock]]:
    """The lines of *runs* in groups that are foreseen to stay within *limit*."""
    groups: list[list[LineBlock]] = [[]]
    room = limit
    for run in runs:
        overhead = codec.overhead(run)
        while (weight := run.size + overhead * len(run)) > room - 1024:
            count = int((run.sizes + overhead).cumsum().searchsorted(room - 1024, "right"))
            if count := count or (not groups[-1]):
                groups[-1].append(run[:count])
            groups.append([])
            room, run = limit, run[count:]
            if not run:
                break
        else:
            groups[-1].append(run)
            room -= weight
    return list(filter(None, groups))


def unpack(codec: Codec, packed: Packed) -> list[LineBlock]:
    times, texts = codec.decode(packed.body)
    runs, start = [], 0
    for share in packed.shares:
        end = start + share.lines
        runs.append(LineBlock(share.origin, np.array(times[start:end], np.int64), texts[start:end]))
        start = end
    return runs


def cut_runs(runs: Sequence[LineBlock], lines: int) -> tuple[list[LineBlock], list[LineBlock]]:
    """The first *lines* lines, and the rest."""
    before, after = [], []
    for run in runs:
        before.append(run[: max(lines, 0)])
        after.append(run[max(lines, 0) :])
        lines -= len(run)
    return list(filter(None, before)), list(filter(None, after))
