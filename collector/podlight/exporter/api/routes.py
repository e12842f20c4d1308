"""The exporter's HTTP routes."""

import threading
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import falcon
import msgspec
from isal import igzip

from podlight.config.settings import Settings
from podlight.exporter.api.access import Access
from podlight.exporter.api.admission import ByteLimiter
from podlight.exporter.metrics.self_metrics import SelfMetrics
from podlight.ledger.queries import find_absence, find_attempts
from podlight.ledger.writer import Ledger
from podlight.model.errors import PodlightError
from podlight.model.facts import Fact
from podlight.model.facts.reading import read_facts
from podlight.model.metrics.exporter import FACTS, REFUSED
from podlight.model.query import Answer, Query
from podlight.net.exposition import CONTENT_TYPE
from podlight.tracker.errors import WrongQuestion
from podlight.tracker.requests import AdviceQuestion, ReportQuestion

MAX_BODY_BYTES = 4 << 20
Question = TypeVar("Question", Query, ReportQuestion, AdviceQuestion)


class Api:
    def __init__(
        self,
        settings: Settings,
        access: Access,
        ledger: Ledger,
        health: SelfMetrics,
        submit: Callable[[Sequence[Fact]], None],
        scrape: Callable[[], bytes],
    ) -> None:
        self._settings = settings
        self._access = access
        self._ledger = ledger
        self._health = health
        self._submit = submit
        self._scrape = scrape
        # Each of these takes tens of MiB in a large cluster.
        self._room = ByteLimiter(2 * MAX_BODY_BYTES, patience_seconds=2)
        self._querying = threading.Semaphore(2)
        self._reporting = threading.Lock()
        for route in ("facts", "api"):
            health.count(REFUSED, route, 0)

    def build_app(self) -> "falcon.App[Any, Any]":
        app = falcon.App()
        app.req_options.keep_blank_qs_values = True
        app.add_route("/healthz", self, suffix="health")
        app.add_route("/readyz", self, suffix="health")
        app.add_route("/metrics", self, suffix="metrics")
        app.add_route("/v1/facts", self, suffix="facts")
        app.add_route("/v1/attempts", self, suffix="attempts")
        app.add_route("/v1/absence", self, suffix="absence")
        app.add_route("/v1/report", self, suffix="report")
        app.add_route("/v1/advice", self, suffix="advice")
        app.add_error_handler(PodlightError, self._on_outage)
        return app

    def _on_outage(
        self, request: falcon.Request, reply: falcon.Response, error: Exception, _: object
    ) -> None:
        self._health.report("api", error)
        raise falcon.HTTPServiceUnavailable(description="see the exporter's log", retry_after=2)

    def on_get_health(self, request: falcon.Request, reply: falcon.Response) -> None:
        reply.content_type, reply.text = falcon.MEDIA_TEXT, "ok\n"

    def on_get_metrics(self, request: falcon.Request, reply: falcon.Response) -> None:
        body = self._scrape()
        if "gzip" in (request.get_header("Accept-Encoding") or ""):
            body = igzip.compress(body, 1)
            reply.set_header("Content-Encoding", "gzip")
        reply.content_type, reply.data = CONTENT_TYPE, body

    def on_post_facts(self, request: falcon.Request, reply: falcon.Response) -> None:
        if not self._access.admits_agent(_read_token(request)):
            raise self._refuse("facts", "only agents may send facts")
        if request.content_length is None:
            raise falcon.HTTPLengthRequired()
        if request.content_length > MAX_BODY_BYTES:
            raise falcon.HTTPBadRequest(description=f"the body is over {MAX_BODY_BYTES} bytes")
        with self._room.take(request.content_length) as granted:
            if not granted:
                raise falcon.HTTPServiceUnavailable(description="it is catching up", retry_after=1)
            body = request.bounded_stream.read()
            if len(body) < request.content_length:
                raise falcon.HTTPError(falcon.HTTP_408, description="the body was cut short")
            self._take_facts(body)
        reply.status = falcon.HTTP_204

    def _take_facts(self, body: bytes) -> None:
        facts, skipped = read_facts(body, self._ledger.clock())
        if installs := self._settings.installs:
            skipped["foreign"] = sum(fact.install not in installs for fact in facts)
            facts = [fact for fact in facts if fact.install in installs]
        if skipped["too_new"]:
            self._health.count(FACTS, "too_new", skipped["too_new"])
            # The agent keeps the body until this exporter has been upgraded too.
            raise PodlightError("an agent sends facts of a newer Podlight: upgrade the exporter")
        if facts:
            self._submit(facts)
        for outcome, count in skipped.items():
            self._health.count(FACTS, outcome, count)

    def on_get_attempts(self, request: falcon.Request, reply: falcon.Response) -> None:
        query = self._read_question(request, Query)
        with self._querying, self._ledger.read() as connection:
            reply.data = msgspec.json.encode(Answer(find_attempts(connection, query)))

    def on_get_absence(self, request: falcon.Request, reply: falcon.Response) -> None:
        query = self._read_question(request, Query)
        with self._querying, self._ledger.read() as connection:
            reply.data = msgspec.json.encode(find_absence(connection, query))

    def on_get_report(self, request: falcon.Request, reply: falcon.Response) -> None:
        reply.data = self._ask_tracker(self._read_question(request, ReportQuestion))

    def on_get_advice(self, request: falcon.Request, reply: falcon.Response) -> None:
        reply.data = self._ask_tracker(self._read_question(request, AdviceQuestion))

    def _ask_tracker(self, question: ReportQuestion | AdviceQuestion) -> bytes:
        with self._reporting, self._ledger.read() as connection:
            try:
                answer = question.answer(connection, self._settings, self._ledger.clock())
            except WrongQuestion as error:
                raise falcon.HTTPBadRequest(description=str(error)) from None
        return msgspec.json.encode(answer)

    def _read_question(self, request: falcon.Request, kind: type[Question]) -> Question:
        """Narrowed to the install that the request's token is good for."""
        if not (grant := self._access.find_grant(_read_token(request))):
            raise self._refuse("api", "the API needs a valid token")
        try:
            query = msgspec.convert(request.params, kind, strict=False)
        except msgspec.ValidationError as error:
            raise falcon.HTTPBadRequest(description=str(error)) from None
        if grant.installs is not None:
            if query.install is None and len(grant.installs) == 1:
                query = msgspec.structs.replace(query, install=min(grant.installs))
            if query.install not in grant.installs:
                names = ", ".join(sorted(grant.installs))
                raise falcon.HTTPForbidden(description=f"this token is good only for {names}")
        return query

    def _refuse(self, route: str, why: str) -> falcon.HTTPUnauthorized:
        self._health.count(REFUSED, route)
        return falcon.HTTPUnauthorized(description=why, challenges=["Bearer"])


def _read_token(request: falcon.Request) -> str:
    scheme, _, token = (request.auth or "").partition(" ")
    return token.strip() if scheme.lower() == "bearer" else ""
