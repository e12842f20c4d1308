"""Serves the agent's `/metrics` only to scrapers that the exporter accepts.

The series name every install on the node and show how much it logs. An agent sees only its own
node's pods, so it cannot tell a Prometheus from a task by itself.
"""

import time
from collections.abc import Callable, Iterable

from podlight.config.base import Endpoint
from podlight.config.settings import Settings
from podlight.model.errors import PodlightError
from podlight.model.metrics import Sample
from podlight.net.client import Client
from podlight.net.exposition import metrics_route, render
from podlight.net.http_routes import HttpError, HttpRoute, Request, Response

_TRUST_SECONDS = 120
_RETRY_SECONDS = 10


def guard_metrics(settings: Settings, samples: Callable[[], Iterable[Sample]]) -> HttpRoute:
    """Return the route. A scraper of which the exporter has said nothing gets no install's series.

    So an agent is not reported down because the exporter is.
    """
    constant, agent = {"cluster": settings.cluster}, settings.agent
    whole = metrics_route(lambda: render(samples(), constant))
    if not agent.exporter_url:
        return whole
    partial = metrics_route(
        lambda: render((one for one in samples() if "install" not in one[0].labels), constant)
    )
    check = _ScraperCheck(Endpoint(url=agent.exporter_url, token_file=agent.exporter_token_file))
    return HttpRoute(lambda request: (whole if check.allows(request) else partial).handle(request))


class _ScraperCheck:
    """Asks the exporter about scrapers, and keeps those that it accepted through its outages."""

    def __init__(self, exporter: Endpoint) -> None:
        self._client = Client(exporter)
        self._accepted_at: dict[tuple[str, str], float] = {}
        self._retry_at = 0.0

    def allows(self, request: Request) -> bool:
        """Return False if it is not known. Raises `HttpError` if the exporter refuses."""
        if request.peer in ("127.0.0.1", "::1"):
            return True
        if len(request.token) > 4096 or not (
            request.token.isascii() and request.token.isprintable()
        ):
            raise HttpError(403, "the token is not valid")
        key, now = (request.peer, request.token), time.monotonic()
        accepted_at = self._accepted_at.get(key)
        if now < self._retry_at or (accepted_at and now < accepted_at + _TRUST_SECONDS):
            return bool(accepted_at)
        answer = self._ask(request)
        if answer.status == 403:
            self._accepted_at.pop(key, None)
            raise HttpError(403, f"the exporter answered {answer.body.decode(errors='replace')}")
        # An exporter that lacks the route is older, and shows its own metrics to everyone.
        if answer.status in (204, 404):
            newest = sorted(self._accepted_at.items(), key=lambda item: item[1])[-31:]
            self._accepted_at = {**dict(newest), key: now}
        else:
            self._retry_at = time.monotonic() + _RETRY_SECONDS
        return key in self._accepted_at

    def _ask(self, request: Request) -> Response:
        try:
            reply = self._client.request(
                "GET",
                "/v1/scraper",
                query={"address": request.peer},
                headers={"Podlight-Scraper-Token": request.token},
                timeout=2,
                max_bytes=4096,
            )
        except PodlightError:
            return Response(503)
        return Response(reply.status, reply.data)
