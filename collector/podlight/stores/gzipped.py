"""This module holds what the codecs with gzipped bodies share."""

from isal import igzip_lib


def compress(data: bytes | memoryview) -> bytes:
    return igzip_lib.compress(data, 1, igzip_lib.COMP_GZIP)


def decompress(body: bytes) -> bytes:
    return igzip_lib.decompress(body, igzip_lib.DECOMP_GZIP)


class GzipCodec:
    """It supplies the parts of a `Codec` that follow from the gzip format alone."""

    empty_body = compress(b"")

    def uncompressed_size(self, body: bytes) -> int:
        return int.from_bytes(body[-4:], "little")
