"""Pushes bodies to Loki, and says what each reply means."""

import re
from collections.abc import Collection

from podlight.config.stores import Loki
from podlight.model.errors import PodlightError
from podlight.net.client import Client
from podlight.stores.replies import describe_reply
from podlight.stores.retrying import retry_error, retry_status
from podlight.stores.writing import Accepted, Retry, SendResult, TooLarge

_REFUSALS_BEFORE_SPLIT = 3


class LokiSender:
    def __init__(self, settings: Loki) -> None:
        self._client = Client(settings)
        self._headers = {"Content-Type": "application/x-protobuf"}
        if settings.tenant:
            self._headers["X-Scope-OrgID"] = settings.tenant
        self._refusals = 0

    def send(self, body: bytes, lines: int) -> SendResult:
        try:
            reply = self._client.request(
                "POST", "/loki/api/v1/push", body=body, headers=self._headers
            )
        except PodlightError as error:
            return retry_error(error)
        # Newer versions answer a push without lines with a 422, once they have admitted it.
        if reply.status == 204 or (reply.status == 422 and not lines):
            self._refusals = 0
            return Accepted()
        # A push above the tenant's burst never fits, and its 429 reads like any other. Loki stored
        # none of it, so splitting one that keeps failing is safe even if that guess is wrong.
        self._refusals = self._refusals + 1 if _exceeds_rate(reply.data) else 0
        if self._refusals >= _REFUSALS_BEFORE_SPLIT and lines > 1:
            self._refusals = 0
            return TooLarge(describe_reply("Loki", reply.status, reply.data))
        return judge_failure(reply.status, reply.data, lines, reply.headers.get("Retry-After", ""))

    def confirm(self, receipts: Collection[int]) -> set[int]:
        return set(receipts)


def judge_failure(status: int, body: bytes, lines: int, retry_after: str = "") -> SendResult:
    """What to do about any reply but 204, the only one with which Loki stores a whole push."""
    problem = describe_reply("Loki", status, body)
    if 200 <= status < 300:
        return Retry("blocked", problem)
    if status == 413 or (status == 500 and b"larger than max" in body):
        return TooLarge(problem)
    if status == 400 and b"no org id" in body:
        return Retry("credentials", f"{problem}; set loki.tenant")
    if status == 400 and (refused := _count_refused(body, lines)):
        return Accepted(refused, problem)
    return retry_status(status, problem, retry_after)


def _count_refused(body: bytes, lines: int) -> int:
    """How many lines a 400 refuses for good. Zero if it blames the request or Loki's set-up."""
    if b"is disallowed" in body:  # Structured metadata is off: an operator can mend that.
        return 0
    ignored = sum(map(int, re.findall(rb"total ignored: (\d+) out of", body)))
    invalid = re.findall(
        rb"(?:(\d+) errors like: )?(?:entry for stream|[Mm]ax entry size"
        rb"|stream '[^\n]*?' has (?:structured metadata too large|too many structured))",
        body,
    )
    if re.search(rb"label names; limit|label \w+ too long|duplicate label|parsing labels", body):
        return lines  # Whole streams were dropped, and Loki does not say how long they were.
    counted = ignored + sum(int(times or 1) for times in invalid)
    return min(lines, counted or len(re.findall(rb"too far behind|out of order|too old", body)))


def _exceeds_rate(body: bytes) -> bool:
    """Whether the tenant's rate limit refused a push of more than a second's worth."""
    found = re.search(rb"\(limit: (\d+) bytes/sec\).*? totaling '(\d+)' bytes", body[:2000])
    return found is not None and 0 < int(found[1]) < int(found[2])
