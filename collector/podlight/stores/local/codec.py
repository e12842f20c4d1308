"""Bodies for the local store: MessagePack, compressed with snappy."""

from collections.abc import Sequence

import cramjam
import msgspec

from podlight.model.origin import Origin
from podlight.stores.writing import LineBlock

Part = tuple[str, list[int], list[bytes]]
"""One run: its origin's indexed fields as JSON, its times and its texts."""

_decode = msgspec.msgpack.Decoder(list[Part]).decode


def unpack(body: bytes) -> list[Part]:
    return _decode(cramjam.snappy.decompress_raw(body))


class LocalCodec:
    max_line_bytes = 250_000
    batch_bytes = 1_000_000
    recipe = "local 1"

    def overhead(self, run: LineBlock) -> int:
        return len(_describe(run.origin).encode()) + 32

    def encode(self, runs: Sequence[LineBlock]) -> bytes:
        parts = [(_describe(run.origin), run.times.tolist(), run.texts) for run in runs]
        return bytes(cramjam.snappy.compress_raw(msgspec.msgpack.encode(parts)))

    def uncompressed_size(self, body: bytes) -> int:
        return cramjam.snappy.decompress_raw_len(body)

    def decode(self, body: bytes) -> tuple[list[int], list[bytes]]:
        parts = unpack(body)
        return (
            [time for _, times, _ in parts for time in times],
            [text for _, _, texts in parts for text in texts],
        )


def _describe(origin: Origin) -> str:
    return msgspec.json.encode(origin.labels() | origin.metadata(), order="sorted").decode()
