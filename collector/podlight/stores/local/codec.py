"""This module encodes bodies for the local store: MessagePack, compressed with snappy."""

from collections.abc import Sequence

import cramjam
import msgspec

from podlight.config.stores import Local
from podlight.model.origin import Origin
from podlight.stores.writing import LineBlock


class StoredBlock(msgspec.Struct, array_like=True, gc=False):
    """This is the stored form of a block of lines, in version 1 of the spool."""

    fields: str
    """The origin's indexed names and values, as a JSON object."""
    times: list[int]
    texts: list[bytes]


_decode = msgspec.msgpack.Decoder(list[StoredBlock]).decode


def unpack(body: bytes) -> list[StoredBlock]:
    return _decode(cramjam.snappy.decompress_raw(body))


class LocalCodec:
    """It encodes lines as a list of `StoredBlock`."""

    empty_body = bytes(cramjam.snappy.compress_raw(msgspec.msgpack.encode([])))
    max_line_bytes = 250_000
    batch_bytes = 1_000_000
    encoding_key = "local 1"

    def __init__(self, settings: Local) -> None:
        """No setting changes a body."""

    def overhead(self, block: LineBlock) -> int:
        return len(_describe(block.origin).encode()) + 32

    def encode(self, blocks: Sequence[LineBlock]) -> bytes:
        parts = [
            StoredBlock(_describe(one.origin), one.times.tolist(), one.texts) for one in blocks
        ]
        return bytes(cramjam.snappy.compress_raw(msgspec.msgpack.encode(parts)))

    def uncompressed_size(self, body: bytes) -> int:
        return cramjam.snappy.decompress_raw_len(body)

    @staticmethod
    def decode(body: bytes) -> tuple[list[int], list[bytes]]:
        parts = unpack(body)
        return (
            [time for part in parts for time in part.times],
            [text for part in parts for text in part.texts],
        )


def _describe(origin: Origin) -> str:
    return msgspec.json.encode(origin.labels() | origin.metadata(), order="sorted").decode()
