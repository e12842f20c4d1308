"""These functions write the parts of a protobuf message that NumPy does not fill in."""


def encode_field(number: int, payload: bytes) -> bytes:
    """Return a length-delimited field: a string, or a nested message."""
    return begin_field(number, len(payload)) + payload


def begin_field(number: int, size: int) -> bytes:
    """Return the tag and the length of a field whose *size* bytes follow."""
    return bytes([number << 3 | 2]) + encode_varint(size)


def encode_varint(value: int) -> bytes:
    if value < 0x80:
        return bytes([value])
    return bytes([value & 0x7F | 0x80]) + encode_varint(value >> 7)
