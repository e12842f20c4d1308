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
from podlight.model.log_format import DUPLICATE_SUFFIX
from podlight.stores import scanning
from podlight.stores.copying import gather

EARLIEST = 10**18
"""September 2001, from when a time in nanoseconds has 19 digits."""

HEADER = re.compile(
    rb"(?P<minute>\d{4}-\d\d-\d\dT\d\d:\d\d):(?P<second>[0-5]\d|60)(?:\.(?P<fraction>\d{0,9})\d*)?"
    rb"(?P<zone>Z|[+-]\d\d:\d\d) (?P<stream>stdout|stderr) (?P<tag>[FP])(?::\S*)?(?: |$)"
)
_FIRST_BYTES = np.array([(1 << 8 * min(count, 8)) - 1 for count in range(10)], np.uint64)

Words = NDArray[np.uint64]


@functools.cache
def _word(text: bytes) -> np.uint64:
    return np.uint64(int.from_bytes(text, "little"))


@functools.lru_cache(maxsize=256)
def _minute(stamp: bytes, zone: bytes) -> int:
    """Return the nanoseconds at the start of a minute, or 0 if there is no such minute."""
    if not HEADER.match(b"%b:00%b stdout F " % (stamp, zone)):
        return 0
    try:
        time = int(datetime.fromisoformat((stamp + zone).decode()).timestamp()) * 10**9
    except ValueError:
        return 0
    return time if EARLIEST <= time < 9 * EARLIEST else 0


def parse_record(record: bytes) -> tuple[int, bytes, int]:
    """Return a record's time, text and flags. A corrupt one is kept whole, with the time 0."""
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
    """Return the records of each chunk, in one buffer. A chunk ends with a newline."""
    bounds = [0, *itertools.accumulate(map(len, chunks))]
    size = bounds[-1] + len(table.PADDING) + -bounds[-1] % scanning.GROUP
    # What is cut off again stays allocated, so that the texts that get changed fit without a move.
    data = bytearray().join([*chunks, bytes(size - bounds[-1] + size // 16)])
    del data[size:]
    columns, starts, ends, odd = _parse_usual(data)
    lines = Lines(data, columns)
    for at in odd.tolist():
        lines.replace(at, *parse_record(bytes(data[starts[at] : ends[at]])))
    firsts = ends.searchsorted(bounds).tolist()
    return [lines[first:last] for first, last in itertools.pairwise(firsts)]


def _parse_usual(data: bytearray) -> tuple[Column, Column, Column, Column]:
    """Return the table, where each record starts and ends, and which are not written as usual."""
    view = np.frombuffer(data, np.uint8)
    ends = scanning.find_byte(view, 10)
    starts = np.concatenate([[0], ends[:-1] + 1])
    fronts = gather(data, starts, 64)
    # The time ends at the first blank; the text begins ten bytes after that.
    widths = scanning.first_true(fronts == 32)
    begins = starts + widths + 10
    zones, kinds, first, second = gather(data, begins - 16, 32).view(np.uint64).T.copy()
    times, valid = _read_times(fronts.view(np.uint64)[:, :4].T.copy(), zones, widths)

    partial = kinds >> 48 == _word(b"P ")
    stderr = kinds << 16 == _word(b"\0\0tderr ")
    valid &= partial | (kinds >> 48 == _word(b"F "))
    valid &= stderr | (kinds << 16 == _word(b"\0\0tdout "))
    sizes = ends - begins
    record = first == _word(table.RECORD_START)
    piece = record & (second == _word(table.PIECE_START[8:]))
    last = gather(data, ends - 8, 8).view(np.uint64)[:, 0]
    traceback = (last == _word(table.TRACEBACK_END)) & (sizes >= 8)
    flags = partial * np.uint8(PARTIAL) | stderr * np.uint8(STDERR)
    flags |= record * np.uint8(table.RECORD) | piece * np.uint8(table.PIECE)
    flags |= traceback * np.uint8(table.TRACEBACK)
    if (marked := last >> 64 - 8 * len(DUPLICATE_SUFFIX) == _word(DUPLICATE_SUFFIX)).any():
        flags[marked & (sizes >= len(DUPLICATE_SUFFIX))] |= table.DUPLICATE
    flags[ends.searchsorted(scanning.find_suspects(view))] |= table.SUSPECT
    odd = (~valid | (sizes < 0)).nonzero()[0]
    return np.array([times, begins, sizes, flags]), starts, ends, odd


def _read_times(fronts: Words, zones: Words, widths: Column) -> tuple[Column, NDArray[np.bool_]]:
    """Return each record's time, and whether it is written in the usual way.

    The rows of *fronts* are the records' first four words; *zones* are those around the blank.
    """
    days, clocks, third, fourth = fronts
    utc = zones >> 40 == _word(b"Z s")
    valid = zones >> 48 == _word(b" s")
    zones *= ~utc

    # The minute and the zone seldom change, so Python reads them only where they do.
    changed = (days[1:] != days[:-1]) | (clocks[1:] != clocks[:-1]) | (zones[1:] != zones[:-1])
    bounds = np.concatenate([[0], changed.nonzero()[0] + 1, [len(days)]])
    at = bounds[:-1]
    stamps = np.array([days[at], clocks[at], zones[at]]).T.copy().view("V24")
    minutes = [
        _minute(stamp[:16], stamp[16:22] if stamp[23] else b"Z") for stamp in stamps[:, 0].tolist()
    ]
    times = np.array(minutes).repeat(bounds[1:] - at)
    valid &= times > 0

    # XOR turns digits into their values, and `:` and `.` in their places into zeros.
    digits = widths - 26 + utc * 5
    seconds = (third ^ _word(b":00.")) & 0xFFFFFFFF
    fraction = (third >> 32 | fourth << 32) ^ _word(b"00000000")
    fraction &= _FIRST_BYTES.take(digits, mode="clip")
    ninth = ((fourth >> 32 ^ _word(b"0")) & 0xFF) * (digits == 9)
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
