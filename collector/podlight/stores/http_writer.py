"""This module holds what all writers over HTTP share: the request, and the common failures."""

import time
from collections.abc import Mapping
from email.utils import mktime_tz, parsedate_tz

from podlight.model.errors import PodlightError
from podlight.net.client import Client, HttpReply, Unreachable
from podlight.stores.writing import Retry, SendResult, StoreWriter

MAX_REPLY_BYTES = 8 << 20
"""Loki lists each line that it refuses, so an honest reply can be long."""
_LONGEST_WAIT = 300


class HttpWriter(StoreWriter):
    """It posts each body to one path. A subclass says what the store's replies mean."""

    def __init__(self, client: Client, path: str, headers: Mapping[str, str]) -> None:
        self._client = client
        self._path = path
        self._headers = headers

    def send(self, body: bytes, lines: int) -> SendResult:
        try:
            reply = self._post(self._path, body, self._read_headers())
        except PodlightError as error:  # No answer, or a token or certificate cannot be read.
            reason = "unreachable" if isinstance(error, Unreachable) else "credentials"
            return Retry(reason, str(error))
        result = self._judge(reply, lines)
        if isinstance(result, Retry):
            return result._replace(after_seconds=_parse_wait(reply.headers.get("Retry-After", "")))
        return result

    def close(self) -> None:
        self._client.close()

    def _judge(self, reply: HttpReply, lines: int) -> SendResult:
        raise NotImplementedError

    def _read_headers(self) -> Mapping[str, str]:
        return self._headers

    def _post(self, path: str, body: bytes, headers: Mapping[str, str]) -> HttpReply:
        return self._client.request(
            "POST", path, body=body, headers=headers, max_bytes=MAX_REPLY_BYTES
        )


def retry_status(status: int, problem: str) -> Retry:
    """Keep the lines, for a reason that follows from the HTTP status alone."""
    if status in (401, 403, 407):
        return Retry("credentials", problem)
    if status == 429:
        return Retry("rate_limited", problem)
    return Retry("server_error" if status >= 500 or status == 408 else "rejected", problem)


def _parse_wait(header: str) -> float:
    """Return the seconds that `Retry-After` asks for, as a number or as a date."""
    try:
        date = parsedate_tz(header)
        seconds = mktime_tz(date) - time.time() if date else float(header)
    except (ValueError, OverflowError):
        return 0
    return min(seconds, _LONGEST_WAIT) if seconds > 0 else 0
