"""Splits a line that is too long for a store into marked parts."""

CONTINUES = " [podlight: line continues]"
"""Ends every part of a split line but the last. Readers join the parts again."""


def find_cut(text: bytes, limit: int) -> int:
    """The greatest position up to *limit* at which UTF-8 *text* can be cut between characters."""
    for at in range(limit, limit - 4, -1):
        if at >= len(text) or text[at] & 0xC0 != 0x80:
            return at
    return limit


def split_line(text: bytes, limit: int) -> list[bytes]:
    """*text* as marked parts of at most *limit* bytes."""
    mark = CONTINUES.encode()
    parts, start = [], 0
    while len(text) - start > limit:
        end = find_cut(text, start + limit - len(mark))
        parts.append(text[start:end] + mark)
        start = end
    return [*parts, text[start:]]
