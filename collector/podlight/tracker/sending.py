"""Takes messages through the outbox to their routes, with Apprise. No URL is ever printed."""

import logging
import re
from collections.abc import Iterable, Sequence
from contextvars import ContextVar
from http.client import responses
from pathlib import Path
from typing import Any

from podlight.config.base import read_secret
from podlight.config.tracker import Route
from podlight.ledger import outbox
from podlight.ledger.writer import Transaction
from podlight.model.errors import PodlightError
from podlight.model.metrics.cost import MESSAGES
from podlight.net.exposition import MemoryCounters
from podlight.tracker.message import (
    Message,
    decode_message,
    encode_message,
    format_markdown,
    format_plain,
    format_title,
)

CHANNEL = "notices"
KEEP_SECONDS = 30 * 86400
_RENDERS_MARKDOWN = ("Discord", "Mattermost")
"""They do so even with what Apprise sends as plain text."""
_MAIL_BODY_LENGTH = 32768
_HTTP_STATUS = re.compile(r"\b(?:error|status)(?:[ _]code)?[=:] ?([45]\d\d)\b")
_SMTP_REPLY = re.compile(r"^Socket Exception: (\{.*?)?\(([45]\d\d), b?['\"]")
_ABOUT_THE_MESSAGE = (400, 413, 414, 415, 422, 550, 552, 554)
"""The HTTP statuses, then the SMTP replies, that a service gives for a message that it rejects."""
_log_entries: ContextVar[list[str] | None] = ContextVar("log_entries", default=None)


def _divert(record: logging.LogRecord) -> bool:
    """Keep Apprise's log from every handler: it quotes URLs, and hides only some secrets."""
    if (entries := _log_entries.get()) is not None:
        entries.append(record.getMessage())
    return False


def open_service(name: str, route: Route) -> Any:
    import apprise

    logger = logging.getLogger("apprise")
    logger.addFilter(_divert)
    logger.setLevel(logging.DEBUG)
    asset = apprise.AppriseAsset(
        app_id="Podlight", app_desc="Podlight", app_url="", image_url_mask="", image_url_logo=""
    )
    url = read_secret(route.url, route.url_file)
    if not url or not (service := apprise.Apprise.instantiate(url, asset=asset)):
        raise PodlightError(
            f"wrong configuration: tracker.routes.{name}: Apprise does not accept its URL"
        )
    return service


def _is_smtp(service: Any) -> bool:
    return type(service).__name__ == "NotifyEmail"


class RouteClient:
    """Posts and delivers messages. Each route, and each recipient of mail, has its own queue."""

    def __init__(self, routes: dict[str, Route], stats: MemoryCounters) -> None:
        self._routes = routes
        self._stats = stats
        for outcome in ("sent", "dropped"):
            stats.add(MESSAGES, (outcome,), 0)

    def check_routes(self) -> None:
        """A file may be missing for now, as one team's Secret must not stop the exporter."""
        for name, route in self._routes.items():
            if route.url or Path(route.url_file).exists():
                open_service(name, route)

    def post(self, transaction: Transaction, name: str, message: Message) -> None:
        try:
            service = open_service(name, self._routes[name])
            recipients = [address for _, address in service.targets] if _is_smtp(service) else []
        except PodlightError:
            recipients = []  # Delivery reports that, and tries again.
        payload = encode_message(message)
        destinations = [f"{name}\n{one}" for one in dict.fromkeys(recipients)] or [name]
        outbox.post(transaction, CHANNEL, [(destination, payload) for destination in destinations])

    def deliver(self, destination: str, payloads: Sequence[bytes]) -> None:
        """Give it one payload at a time, or a failure would repeat those before it."""
        (payload,) = payloads
        name, _, recipient = destination.partition("\n")
        service = open_service(name, self._routes[name]) if name in self._routes else None
        if service and recipient and _is_smtp(service):
            service.targets = [one for one in service.targets if one[1] == recipient][:1]
            service = service if service.targets else None
        if not service:
            self._stats.add(MESSAGES, ("dropped",))
            return
        entries: list[str] = []
        _log_entries.set(entries)
        if not _notify(service, decode_message(payload)):
            why, refused = _explain_failure(entries)
            whom = f" for {recipient}" if recipient else ""
            problem = f"route {name} ({service.service_name}) did not take a message{whom}: {why}"
            raise outbox.MessageRefused(problem) if refused else PodlightError(problem)
        self._stats.add(MESSAGES, ("sent",))


def _explain_failure(entries: Iterable[str]) -> tuple[str, bool]:
    """Return the reason in Apprise's log, and whether it is the message that was refused.

    Only a status is taken from there, since an entry or a service's reply may quote a secret.
    """
    why = "it gave no status"
    for entry in entries:
        if found := _HTTP_STATUS.search(entry):
            code = int(found[1])
            return (
                f"HTTP {code} {responses.get(code, '')}",
                code < 500 and code in _ABOUT_THE_MESSAGE,
            )
        if found := _SMTP_REPLY.search(entry):
            code, whose = int(found[2]), " to the recipient" if found[1] else ""
            return f"SMTP {code}{whose}", not whose and code in _ABOUT_THE_MESSAGE
        if "connection error" in entry.lower():
            why = "it cannot be reached"
    return why, False


def _notify(service: Any, message: Message) -> bool:
    from apprise import Apprise, NotifyFormat

    body, form = format_plain(message), NotifyFormat.TEXT
    roomy = service.body_maxlen >= _MAIL_BODY_LENGTH
    if message.html and roomy and service.resolve_format() == NotifyFormat.HTML:
        body, form = message.html, NotifyFormat.HTML
    elif service.resolve_format(form) == NotifyFormat.MARKDOWN:
        body, form = format_markdown(message), NotifyFormat.MARKDOWN
    elif str(service.service_name) in _RENDERS_MARKDOWN:
        body, form = format_markdown(message), service.resolve_format(form)
    title = format_title(message)
    return bool(Apprise(service).notify(body, title, message.kind, body_format=form))
