"""Parses CRI records: `<RFC 3339 time> <stdout|stderr> <F|P> <text>`.

`parse_record` is the definition. `parse_chunks` gives the same result several times faster, by
reading eight bytes of every record at once as one integer.
"""

import functools
import itertools
import re
from collections.abc import Sequence
from datetime import datetime

import numpy as np
from numpy.typing import NDArray

from podlight.agent.lines import table
from podlight.agent.lines.table import CORRUPT, PARTIAL, STDERR, Column, Lines
from podlight.stores.copying import at_every_byte

EARLIEST = 10**18
"""September 2001, from when a time in nanoseconds has 19 digits."""

HEADER = re.compile(
    rb"(?P<minute>\d{4}-\d\d-\d\dT\d\d:\d\d):(?P<second>[0-5]\d|60)(?:\.(?P<fraction>\d{0,9})\d*)?"
    rb"(?P<zone>Z|[+-]\d\d:\d\d) (?P<stream>stdout|stderr) (?P<tag>[FP])(?::\S*)?(?: |$)"
)
_FIRST_BYTES = np.array([(1 << 8 * min(count, 8)) - 1 for count in range(16)], np.uint64)

Words = NDArray[np.uint64]


def _word(text: bytes) -> int:
    return int.from_bytes(text, "little")


@functools.lru_cache(maxsize=256)
def _minute(stamp: bytes, zone: bytes) -> int:
    """The nanoseconds at the start of a minute, or 0 if there is no such minute."""
    if not HEADER.match(b"%b:00%b stdout F " % (stamp, zone)):
        return 0
    try:
        time = int(datetime.fromisoformat((stamp + zone).decode()).timestamp()) * 10**9
    except ValueError:
        return 0
    return time if EARLIEST <= time < 9 * EARLIEST else 0


def parse_record(record: bytes) -> tuple[int, bytes, int]:
    """A record's time, text and flags. A corrupt one is kept whole, with the time 0."""
    header = HEADER.match(record)
    if not header or not (minute := _minute(header["minute"], header["zone"])):
        return 0, record, CORRUPT | table.SUSPECT
    nanos = int(header["second"] + (header["fraction"] or b"").ljust(9, b"0"))
    text = record[header.end() :]
    flags = PARTIAL * (header["tag"] == b"P") | STDERR * (header["stream"] == b"stderr")
    return minute + nanos, text, flags | table.classify(text)


def cut_record(start: bytes) -> tuple[bytes, bytes]:
    """Make the *start* of an overlong record a partial one. Also return a header for the rest."""
    if header := HEADER.match(start):
        tag = header.start("tag")
        return b"%bP%b\n" % (start[:tag], start[tag + 1 :]), header[0]
    return start + b"\n", b""


def parse_chunks(chunks: Sequence[bytes | memoryview]) -> list[Lines]:
    """The records of each chunk, in one buffer. A chunk ends with a newline."""
    data = bytearray().join([*chunks, table.PADDING])
    columns, starts, ends, odd = _parse_usual(data)
    lines = Lines(data, columns)
    for at in odd.tolist():
        lines.replace(at, *parse_record(bytes(data[starts[at] : ends[at]])))
    bounds = ends.searchsorted([0, *itertools.accumulate(map(len, chunks))]).tolist()
    return [lines[first:last] for first, last in itertools.pairwise(bounds)]


def _parse_usual(data: bytearray) -> tuple[Column, Column, Column, Column]:
    """The table, where each record starts and ends, and which ones are not written as usual."""
    # One search finds newlines, tabs and, as they are negative, the bytes that are not ASCII.
    signed = np.frombuffer(data, np.int8, len(data) - len(table.PADDING))
    places = (signed <= 10).nonzero()[0]
    found = signed[places]
    ends = places[found == 10]
    starts = np.concatenate([[0], ends[:-1] + 1])
    words: Words = np.ndarray((len(data) - 7,), np.uint64, data, strides=(1,))

    # The time ends at the first blank, 20 to 35 bytes in; the text begins ten bytes after that.
    window = at_every_byte(data, 16)[starts + 20]
    blanks = (window.view(np.uint8).reshape(-1, 16) == 32).argmax(axis=1) + starts + 20
    begins = blanks + 10
    times, valid = _read_times(words, starts, blanks)

    kinds = words[blanks + 2]
    partial = kinds >> 48 == _word(b"P ")
    stderr = kinds << 16 == _word(b"\0\0tderr ")
    valid &= partial | (kinds >> 48 == _word(b"F "))
    valid &= stderr | (kinds << 16 == _word(b"\0\0tdout "))
    sizes = ends - begins
    record = words[begins] == _word(table.RECORD_START)
    traceback = (words[ends - 8] == _word(table.TRACEBACK_END)) & (sizes >= 8)
    flags = partial * PARTIAL + stderr * STDERR + record * table.RECORD
    flags += traceback * table.TRACEBACK
    heads = np.zeros(len(ends), np.int64)
    if record.any():
        flags += (record & (words[begins + 8] == _word(table.PIECE_START[8:]))) * table.PIECE
        tabs = np.append(places[found == 9], len(data))
        heads = tabs[tabs.searchsorted(begins)] - begins
        heads *= heads < sizes
    if len(found) > len(ends) and not _is_utf8(places, found):
        flags[ends.searchsorted(places[found < 0])] |= table.SUSPECT
    odd = (~valid | (sizes < 0)).nonzero()[0]
    return np.array([times, begins, sizes, flags, heads]), starts, ends, odd


def _is_utf8(places: Column, found: NDArray[np.int8]) -> bool:
    """Whether the bytes that were *found* make characters, and lie together in their *places*."""
    try:
        found.tobytes().decode()
    except UnicodeDecodeError:
        return False
    continuing = (found < -64).nonzero()[0]
    return bool((places[continuing] - places[continuing - 1] == 1).all())


def _read_times(words: Words, starts: Column, blanks: Column) -> tuple[Column, NDArray[np.bool_]]:
    """Each record's time, and whether it is written in the usual way."""
    zones = words[blanks - 6]
    utc = zones >> 40 == _word(b"Z s")
    valid = zones >> 48 == _word(b" s")
    zones[utc] = 0

    # The minute and the zone seldom change, so Python reads them only where they do.
    days, clocks = words[starts], words[starts + 8]
    changed = np.ones(len(starts), bool)
    changed[1:] = (days[1:] != days[:-1]) | (clocks[1:] != clocks[:-1]) | (zones[1:] != zones[:-1])
    stamps = np.stack([days[changed], clocks[changed], zones[changed]], axis=1).view("V24")
    minutes = [
        _minute(stamp[:16], stamp[16:22] if stamp[23] else b"Z") for stamp in stamps[:, 0].tolist()
    ]
    times = np.array(minutes)[changed.cumsum() - 1]
    valid &= times > 0

    # XOR turns digits into their values, and `:` and `.` in their places into zeros.
    digits = blanks - starts - np.where(utc, 21, 26)
    seconds = (words[starts + 16] ^ _word(b":00.")) & 0xFFFFFFFF
    fraction = (words[starts + 20] ^ _word(b"00000000")) & _FIRST_BYTES[digits]
    ninth = ((words[starts + 28] ^ _word(b"0")) & 0xFF) * (digits == 9)
    valid &= (digits > 0) & (digits <= 9) & (ninth <= 9)
    valid &= ((seconds + 0x7F767A7F) | seconds) & 0x80808080 == 0
    valid &= ((fraction + 0x7676767676767676) | fraction) & 0x8080808080808080 == 0

    # Neighbouring digits combine into pairs, then fours, then all eight.
    fraction = (fraction * 10 + (fraction >> 8)) & 0x00FF00FF00FF00FF
    fraction = (fraction * 100 + (fraction >> 16)) & 0x0000FFFF0000FFFF
    fraction = (fraction * 10_000 + (fraction >> 32)) & 0xFFFFFFFF
    seconds = (seconds >> 8 & 0xFF) * 10 + (seconds >> 16)
    times += (seconds * 10**9 + fraction * 10 + ninth).view(np.int64)
    return times, valid
