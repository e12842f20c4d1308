"""What the agent says of an attempt's lines."""

import msgspec


class Shipped(
    msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True, tag="shipped", gc=False
):
    """Totals for one segment of an attempt's lines in one container.

    A segment is named by its pod, `container`, `restart` and `since`. It is reported when it opens,
    when it loses or withholds lines, when it is read to its end, and when it is delivered. A
    container that printed nothing has a segment too.
    """

    container: str
    restart: int
    since: float
    lines: int = 0
    size_bytes: int = 0
    lost: dict[str, int] = {}
    """Lines by reason."""
    withheld: dict[str, int] = {}
    """Lines kept from the stores on purpose, by reason: `unmasked`, `sidecar` or `relayed`."""
    gap: bool = False
    """An unknown number of lines was never read, so the log cannot be called complete."""
    read: bool = False
    """It was read to its end."""
    delivered: bool = False
    """It was read to its end, and every line that is not lost has been acknowledged."""
