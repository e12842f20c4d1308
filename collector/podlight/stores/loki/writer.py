"""This module pushes bodies to Loki, and says what each reply means."""

import re

from podlight.config.stores import Loki
from podlight.net.client import Client, HttpReply
from podlight.stores.http_writer import HttpWriter, retry_status
from podlight.stores.loki import NO_TENANT, describe_failure
from podlight.stores.writing import Accepted, Retry, SendResult, TooLarge

_REFUSALS_BEFORE_SPLIT = 3
_INVALID_ENTRY = re.compile(
    rb"(?:(\d{1,9}) errors like: )?(?:entry for stream( '[^'\n]*+' has timestamp too old)?"
    rb"|[Mm]ax entry size|stream '[^'\n]*+' has (?:structured metadata too|too many structured))"
)


class LokiWriter(HttpWriter):
    """It pushes to one tenant."""

    def __init__(self, settings: Loki) -> None:
        headers = {"Content-Type": "application/x-protobuf"}
        if settings.tenant:
            headers["X-Scope-OrgID"] = settings.tenant
        super().__init__(Client(settings), "/loki/api/v1/push", headers)
        self._refusals = 0

    def _judge(self, reply: HttpReply, lines: int) -> SendResult:
        # Newer versions answer a push without lines with a 422, once they have admitted it.
        if reply.status == 204 or (reply.status == 422 and not lines):
            self._refusals = 0
            return Accepted()
        # A push above the tenant's burst never fits, and its 429 reads like any other. Loki stored
        # none of it, so splitting one that keeps failing is safe even if that guess is wrong.
        self._refusals = self._refusals + 1 if _exceeds_rate(reply.data) else 0
        if self._refusals >= _REFUSALS_BEFORE_SPLIT and lines > 1:
            self._refusals = 0
            return TooLarge(describe_failure("Loki", reply.status, reply.data))
        return judge_failure(reply.status, reply.data, lines)


def judge_failure(status: int, body: bytes, lines: int) -> SendResult:
    """Judge any reply but 204, which is the only one with which Loki stores a whole push."""
    problem = describe_failure("Loki", status, body)
    if 200 <= status < 300:
        return Retry("blocked", problem)
    if status == 413 or (status == 500 and b"larger than max" in body):
        return TooLarge(problem)
    if status in (400, 401) and NO_TENANT in body:
        return Retry("tenant", problem)
    if status == 400:
        refused, too_old = _count_refused(body, lines)
        if refused:
            return Accepted(refused, problem, too_old=too_old)
    return retry_status(status, problem)


def _count_refused(body: bytes, lines: int) -> tuple[int, int]:
    """Count the lines that a 400 refuses for good, and those of them that are too old.

    Both are zero if it blames the request or Loki's configuration.
    """
    if b"is disallowed" in body:  # Structured metadata is off: an operator can turn it on.
        return 0, 0
    if re.search(rb"label names; limit|label \w+ too long|duplicate label|parsing labels", body):
        return lines, 0  # Whole streams were dropped, and Loki does not say how long they were.
    ignored = sum(map(int, re.findall(rb"total ignored: (\d{1,9}) out of", body)))
    invalid = [(int(times or 1), old) for times, old in _INVALID_ENTRY.findall(body)]
    refused = ignored + sum(times for times, _ in invalid)
    too_old = ignored + sum(times for times, old in invalid if old)
    if not refused:
        refused = too_old = len(re.findall(rb"too far behind|out of order|too old", body))
    return min(refused, lines), min(too_old, lines)


def _exceeds_rate(body: bytes) -> bool:
    """Say whether the tenant's rate limit refused a push of more than a second's worth."""
    found = re.search(rb"\(limit: (\d+) bytes/sec\).*? totaling '(\d+)' bytes", body[:2000])
    return found is not None and 0 < int(found[1]) < int(found[2])
