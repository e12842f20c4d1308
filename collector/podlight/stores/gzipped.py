"""This module holds what the codecs with gzipped bodies share."""

from collections.abc import Iterable

from isal import igzip_lib, isal_zlib


def compress(data: bytes | memoryview) -> bytes:
    return igzip_lib.compress(data, 1, igzip_lib.COMP_GZIP)


def compress_parts(parts: Iterable[bytes | memoryview]) -> bytes:
    """Compress a body of which only one part at a time need be in memory."""
    compressor = isal_zlib.compressobj(1, wbits=31)
    return b"".join([*map(compressor.compress, parts), compressor.flush()])


def decompress(body: bytes) -> bytes:
    return igzip_lib.decompress(body, igzip_lib.DECOMP_GZIP)


class GzipCodec:
    """It supplies the parts of a `Codec` that follow from the gzip format alone."""

    empty_body = compress(b"")

    def uncompressed_size(self, body: bytes) -> int:
        return int.from_bytes(body[-4:], "little")
