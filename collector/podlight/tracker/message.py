"""Stores a message for a route, and formats it so that users' text stays text."""

import re
from typing import Literal, NamedTuple

import msgspec

_UNPRINTABLE = re.compile(r"[\x00-\x20\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069]+")
_MENTION = re.compile(r"(?<![\w.])@(?=[\w!&])")
_MARKDOWN = re.compile(r"[\\`*_\[\]<>~|#&]")
_MARKUP_IN_TITLE = re.compile(r"[\\`*\[\]<>~|#&@]")
_MOST_TITLE = 200


class Text(NamedTuple):
    """One line of a message, which may be a link."""

    text: str
    link: str = ""


class Message(NamedTuple):
    """A digest of notices, or a report, on its way to a route."""

    title: str
    kind: Literal["info", "warning", "failure"]
    lines: list[Text]
    html: str = ""
    """What mail gets instead of the lines."""


class _StoredMessage(msgspec.Struct, array_like=True):
    """A `Message` in the outbox. Add a field only at the end, with a default."""

    title: str
    kind: Literal["info", "warning", "failure"]
    lines: list[tuple[str, str]]
    html: str = ""


def encode_message(message: Message) -> bytes:
    lines = [(line.text, line.link) for line in message.lines]
    return msgspec.msgpack.encode(_StoredMessage(message.title, message.kind, lines, message.html))


def decode_message(payload: bytes) -> Message:
    stored = msgspec.msgpack.decode(payload, type=_StoredMessage)
    return Message(stored.title, stored.kind, [Text(*line) for line in stored.lines], stored.html)


def _flatten(text: str) -> str:
    """Return it on one line, with a zero-width space in what a chat would take for a mention."""
    return _MENTION.sub("@\u200b", _UNPRINTABLE.sub(" ", text))


def format_title(message: Message) -> str:
    """Some services render a title as Markdown and others do not, so none can be escaped."""
    return _MARKUP_IN_TITLE.sub("?", _UNPRINTABLE.sub(" ", message.title))[:_MOST_TITLE]


def format_plain(message: Message) -> str:
    return "\n".join(_flatten(text) + (f": {link}" if link else "") for text, link in message.lines)


def format_markdown(message: Message) -> str:
    lines = []
    for text, link in message.lines:
        escaped = _MARKDOWN.sub(r"\\\g<0>", _flatten(text))
        lines.append(f"[{escaped}]({link})" if link else escaped)
    return "\n\n".join(filter(None, lines))
