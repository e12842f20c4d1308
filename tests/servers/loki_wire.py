"""Decodes Loki's push request. It shares no code with the encoder that it checks."""

import json
import re

import cramjam

_PAIR = r'\s*([a-zA-Z_]\w*)\s*=\s*("(?:[^"\\]|\\.)*")\s*'


def parse_pairs(text, separator):
    """`a="b", c="d"` as a list of names and values. Raises ValueError for anything else."""
    if not re.fullmatch(f"{_PAIR}(?:{re.escape(separator)}{_PAIR})*", text):
        raise ValueError(f"cannot parse {text!r}")
    return [(name, json.loads(value)) for name, value in re.findall(_PAIR, text)]


def decompress(body):
    try:
        return bytes(cramjam.snappy.decompress_raw(body))
    except cramjam.DecompressionError:
        raise ValueError("snappy: corrupt input") from None


def decode_push(request):
    """Each stream's labels text, with its entries as (nanoseconds, line bytes, metadata pairs)."""
    streams, known_pairs = [], {}
    try:
        for _, stream in _fields(request, {0x0A}):
            fields = _fields(stream, {0x0A, 0x12, 0x18})
            labels = next((value for tag, value in fields if tag == 0x0A), b"")
            entries = [_entry(value, known_pairs) for tag, value in fields if tag == 0x12]
            streams.append((labels.decode(), entries))
    except IndexError:
        raise ValueError("proto: unexpected EOF") from None
    return streams


def _entry(message, known_pairs):
    time, line, at = 0, b"", 0
    while at < len(message) and message[at] in (0x0A, 0x12):
        tag, value, at = _field(message, at)
        if tag == 0x12:
            line = value
        else:
            stamp = dict(_fields(value, {0x08, 0x10}))
            if stamp.get(0x10, 0) >= 10**9:
                raise ValueError("proto: timestamp has nanos out of range")
            time = stamp.get(0x08, 0) * 10**9 + stamp.get(0x10, 0)
    rest = message[at:]
    if rest not in known_pairs:
        pairs = [dict(_fields(pair, {0x0A, 0x12})) for _, pair in _fields(rest, {0x1A})]
        known_pairs[rest] = tuple(
            (one[0x0A].decode(), one.get(0x12, b"").decode()) for one in pairs
        )
    return time, line, known_pairs[rest]


def _fields(message, tags):
    fields, at = [], 0
    while at < len(message):
        if message[at] not in tags:
            raise ValueError(f"proto: illegal tag {message[at]}")
        tag, value, at = _field(message, at)
        fields.append((tag, value))
    return fields


def _field(message, at):
    """A tag, its value and where it ends. As in protobuf, a varint may be padded."""
    tag, number = message[at], 0
    for shift in range(0, 70, 7):
        at += 1
        number |= (message[at] & 0x7F) << shift
        if message[at] < 0x80:
            break
    else:
        raise ValueError("proto: integer overflow")
    at += 1
    if tag & 7 == 0:
        return tag, number, at
    if at + number > len(message):
        raise IndexError
    return tag, message[at : at + number], at + number
