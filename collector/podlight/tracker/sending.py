"""Takes messages through the outbox to their routes, with Apprise. No URL is ever printed."""

import logging
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import msgspec

from podlight.config.base import read_secret
from podlight.config.tracker import Route
from podlight.ledger import outbox
from podlight.ledger.writer import Transaction
from podlight.model.errors import PodlightError
from podlight.tracker.message import Message, format_markdown, format_plain, format_title

CHANNEL = "notices"
KEEP_SECONDS = 30 * 86400
_RENDERS_MARKDOWN = ("Discord", "Mattermost")
"""They do so even with what Apprise sends as plain text."""
_MAIL_BODY_LENGTH = 32768


def open_service(name: str, route: Route) -> Any:
    import apprise

    # Its messages quote URLs, and not every secret in one is hidden.
    logging.getLogger("apprise").disabled = True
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
    """A lane is a route or, for mail, one of its recipients: one who is refused stops no other."""

    def __init__(self, routes: dict[str, Route], count: Callable[[str], None]) -> None:
        self._routes = routes
        self._count = count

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
        payload = msgspec.msgpack.encode(message)
        lanes = [f"{name}\n{one}" for one in dict.fromkeys(recipients)] or [name]
        outbox.post(transaction, CHANNEL, [(lane, payload) for lane in lanes])

    def __call__(self, lane: str, payloads: Sequence[bytes]) -> None:
        """Give it one payload at a time, or a failure would repeat those before it."""
        (payload,) = payloads
        name, _, recipient = lane.partition("\n")
        service = open_service(name, self._routes[name]) if name in self._routes else None
        if service and recipient and _is_smtp(service):
            service.targets = [one for one in service.targets if one[1] == recipient][:1]
            service = service if service.targets else None
        if not service:
            self._count("dropped")
            return
        if not _notify(service, msgspec.msgpack.decode(payload, type=Message)):
            whom = f" for {recipient}" if recipient else ""
            raise PodlightError(
                f"route {name} ({service.service_name}) cannot be reached, or refused a message"
                f"{whom}; it will be sent again"
            )
        self._count("sent")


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
