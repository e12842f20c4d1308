"""Defines the exporter's HTTP routes, and how much each may hold before it answers 503."""

from collections.abc import Callable, Sequence
from concurrent.futures import Future
from functools import cache, partial
from typing import get_args

import msgspec

from podlight.config.settings import Settings
from podlight.exporter.api.access import Access, Grant
from podlight.exporter.metrics.self_metrics import SelfMetrics
from podlight.ledger.writer import Ledger
from podlight.model.errors import PodlightError
from podlight.model.facts import Fact
from podlight.model.facts.reading import read_facts
from podlight.model.metrics.exporter import FACTS, REFUSED
from podlight.model.query import InvalidRequest
from podlight.net.exposition import metrics_route
from podlight.net.http_routes import HttpError, HttpRoute, Request, Response, probe_route
from podlight.tracker import openapi
from podlight.tracker.errors.requests import ErrorsRequest
from podlight.tracker.log_requests import LogsRequest
from podlight.tracker.requests import ApiRequest, AttemptsRequest, encode_answer

MAX_BODY_BYTES = 4 << 20
MAX_WAITING_BYTES = 2 * MAX_BODY_BYTES
MAX_WAITING_FACT_BYTES = 6 * MAX_BODY_BYTES
MAX_WAITING_REQUESTS = 512
"""With the bytes, this bounds the facts that wait for a commit. They wait without a thread."""
_THREADS = {AttemptsRequest: 2, LogsRequest: 4}
"""Other requests get one: an answer takes tens of MiB in a large cluster."""


@cache
def _encode_document() -> bytes:
    return msgspec.json.encode(openapi.build_document())


class Api:
    """Answers agents and commands. *submit* hands facts to ingest."""

    def __init__(
        self,
        settings: Settings,
        access: Access,
        ledger: Ledger,
        stats: SelfMetrics,
        submit: Callable[[Sequence[Fact]], Future[None]],
    ) -> None:
        self._settings = settings
        self._access = access
        self._ledger = ledger
        self._stats = stats
        self._submit = submit
        for route in ("facts", "api"):
            stats.add(REFUSED, (route,), 0)

    def build_routes(self, scrape: Callable[[], bytes]) -> dict[str, HttpRoute]:
        return {
            "/healthz": probe_route(),
            "/readyz": probe_route(),
            "/metrics": metrics_route(scrape, self._access.check_scraper),
            "/v1/scraper": HttpRoute(
                self._access.answer_agent, threads=2, max_waiting=256, authorize=self._check_agent
            ),
            "/v1/facts": HttpRoute(
                self._take_facts,
                "POST",
                threads=12,
                max_waiting=MAX_WAITING_REQUESTS,
                authorize=self._check_agent,
                max_body_bytes=MAX_BODY_BYTES,
                max_held_bytes=MAX_WAITING_FACT_BYTES,
            ),
            openapi.PATH: HttpRoute(lambda _: Response(200, _encode_document())),
            **{
                kind.PATH: HttpRoute(
                    partial(self._answer, kind),
                    "GET, POST",
                    threads=_THREADS.get(kind, 1),
                    max_waiting=64,
                    authorize=self._check_reader,
                    max_body_bytes=MAX_BODY_BYTES,
                    max_held_bytes=MAX_WAITING_BYTES,
                )
                for kind in get_args(ApiRequest)
            },
        }

    def _check_agent(self, request: Request) -> None:
        if not self._access.admits_agent(request.token):
            raise self._refuse("facts", "only agents may send facts")

    def _check_reader(self, request: Request) -> Grant:
        if not (grant := self._access.find_grant(request.token)):
            raise self._refuse("api", "the API needs a valid token")
        return grant

    def _take_facts(self, request: Request) -> Future[Response]:
        """Answer once the facts are committed. Those that cannot be used are skipped and counted.

        To refuse them would make the agent hold back, and in the end drop, all its other facts.
        """
        found, skipped = read_facts(request.body, self._ledger.clock())
        request.body = b""  # The request stays in memory until it is answered.
        facts = [fact for fact in found if self._settings.collects_install(fact.install)]
        skipped["foreign"] = len(found) - len(facts)
        response: Future[Response] = Future()

        def answer(committed: Future[None]) -> None:
            if error := committed.exception():
                response.set_exception(error)
                return
            for outcome, count in skipped.items():
                self._stats.add(FACTS, (outcome,), count)
            if skipped["too_new"]:
                problem = "skipped facts from a newer agent: upgrade the exporter"
                self._stats.report("api", PodlightError(problem), "too_new")
            response.set_result(Response(204))

        self._submit(facts).add_done_callback(answer)
        return response

    def _answer(self, kind: type[ApiRequest], request: Request) -> Response:
        query = self._read_query(request, kind)
        try:
            if isinstance(query, LogsRequest):
                return self._read_store(query)
            with self._ledger.read() as connection:
                answer = query.answer(connection, self._settings, self._ledger.clock())
        except InvalidRequest as error:
            raise HttpError(400, str(error)) from None
        return Response(200, encode_answer(answer))

    def _read_store(self, query: LogsRequest) -> Response:
        """A store may be slow, so this holds no connection to the ledger."""
        try:
            page = query.answer(None, self._settings, self._ledger.clock())
        except InvalidRequest:
            raise
        except PodlightError as error:
            raise HttpError(502, str(error)) from None
        return Response(200, encode_answer(page))

    def _read_query(self, request: Request, kind: type[ApiRequest]) -> ApiRequest:
        """Return the request's parameters, narrowed to the install that its token is good for."""
        grant = self._check_reader(request)
        try:
            if request.method == "GET":
                query = msgspec.convert(request.params, kind, strict=False)
            elif request.params:
                raise HttpError(400, "a POST takes its parameters as a JSON body")
            else:
                query = msgspec.json.decode(request.body, type=kind)
        except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
            raise HttpError(400, str(error)) from None
        if grant.installs is not None:
            if query.install is None and len(grant.installs) == 1:
                query = msgspec.structs.replace(query, install=min(grant.installs))
            if query.install not in grant.installs and not self._grants_team(grant.installs, query):
                names = ", ".join(sorted(grant.installs))
                raise HttpError(403, f"this token is good only for {names}")
        return query

    def _grants_team(self, granted: frozenset[str], query: ApiRequest) -> bool:
        """Return whether the request is for a team whose every install the token is good for."""
        if not isinstance(query, LogsRequest | ErrorsRequest) or query.install or not query.team:
            return False
        installs = self._settings.list_team(query.team)
        return bool(installs) and granted.issuperset(installs)

    def _refuse(self, route: str, why: str) -> HttpError:
        self._stats.add(REFUSED, (route,))
        return HttpError(401, why, {"WWW-Authenticate": "Bearer"})
