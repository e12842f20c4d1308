"""Formats figures, money and times as people read them."""

from datetime import UTC, datetime, time, tzinfo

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


def format_money(amount: float, currency: str = "", per: str = "") -> str:
    """Always two decimals, so that amounts line up and compare, or `<0.01`.

    If the amount is that of one *per*, such as an attempt, a small one is also given for many.
    """
    unit = f" {currency}" if currency else ""
    if abs(amount) < 5e-9:
        return f"0.00{unit}"
    text = f"{amount:,.2f}{unit}" if abs(amount) >= 0.01 else f"<0.01{unit}"
    if not per or amount >= 0.01:
        return text
    many, name = (1e3, "thousand") if amount >= 1e-4 else (1e6, "million")
    return f"{text} ({format_money(amount * many, currency)} per {name} {per}s)"


def format_time(at: float) -> str:
    """A Unix time in UTC, to the second."""
    return f"{datetime.fromtimestamp(at, UTC):%Y-%m-%d %H:%M:%S}"


def format_moment(at: float, zone: tzinfo) -> str:
    """A local date for a sentence, with the time of day unless it is midnight."""
    moment = datetime.fromtimestamp(at, zone)
    return f"{moment.day} {moment:%b %Y}" + (f", {moment:%H:%M}" if moment.time() != time() else "")
