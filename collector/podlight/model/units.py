"""Figures as people read them."""

_BYTES = ("B", "KiB", "MiB", "GiB", "TiB", "PiB")


def format_number(number: float) -> str:
    """About three significant digits, and never an exponent."""
    if abs(number) >= 100:
        return f"{number:,.0f}"
    return f"{number:.{1 if abs(number) >= 10 else 2}f}".rstrip("0").rstrip(".")


def format_bytes(size: float) -> str:
    power = min(max(int(size).bit_length() - 1, 0) // 10, len(_BYTES) - 1)
    return f"{format_number(size / 1024**power)} {_BYTES[power]}"


def format_seconds(seconds: float) -> str:
    if 0 < seconds < 0.0095:
        return f"{format_number(seconds * 1000)} ms"
    if seconds < 59.95:
        return f"{format_number(seconds)} s"
    minutes, rest = divmod(round(seconds), 60)
    if minutes < 60:
        return f"{minutes} min {rest} s" if rest else f"{minutes} min"
    hours, minutes = divmod(minutes, 60)
    if hours < 48:
        return f"{hours} h {minutes} min" if minutes else f"{hours} h"
    return f"{hours // 24} d {hours % 24} h"


def format_count(count: float, noun: str) -> str:
    return f"{format_number(count)} {noun}{'' if count == 1 else 's'}"
