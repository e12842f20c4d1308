"""Puts a store's unwelcome reply into words."""


def describe_reply(store: str, status: int, body: bytes) -> str:
    """One short line that is safe for a terminal, whatever a server or a proxy sent."""
    words = " ".join(body[:2000].decode(errors="replace").split())
    text = "".join(filter(str.isprintable, words))[:300]
    return f"{store} answered {status}{': ' if text else ''}{text}"
