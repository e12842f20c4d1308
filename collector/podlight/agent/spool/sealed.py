"""Every file that the agent keeps has this envelope: a format version, and a checksum."""

import struct

from isal.isal_zlib import crc32

from podlight.model.errors import PodlightError

VERSION = 1
_MAGIC = b"PODL"
_FRONT = struct.Struct("<4sIII")
FRONT_BYTES = _FRONT.size


class Damaged(Exception):
    """A file is not as it was written."""


def seal(content: bytes) -> bytes:
    checksum = crc32(content, VERSION)
    return _FRONT.pack(_MAGIC, VERSION, len(content), checksum) + content


def sealed_size(front: bytes) -> int:
    """Return the size of the envelope that begins with *front*."""
    if len(front) < FRONT_BYTES or not front.startswith(_MAGIC):
        raise Damaged
    size: int = _FRONT.unpack_from(front)[2]
    return FRONT_BYTES + size


def unseal(data: bytes) -> bytes:
    """Return the content of the envelope at the start of *data*."""
    content = data[FRONT_BYTES : sealed_size(data)]
    _, version, size, checksum = _FRONT.unpack_from(data)
    if len(content) != size or crc32(content, version) != checksum:
        raise Damaged
    if version > VERSION:
        raise PodlightError(
            f"the state folder has format {version}, from a newer Podlight: upgrade this one"
        )
    return content
