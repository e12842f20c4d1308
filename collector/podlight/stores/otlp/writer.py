"""This module posts bodies over OTLP/HTTP, and reads the replies as the specification says."""

import re
from collections.abc import Mapping
from contextlib import suppress
from pkgutil import resolve_name
from typing import Any

from podlight.config.base import read_secret
from podlight.config.stores import Otlp
from podlight.net.client import Client, HttpReply, describe_reply
from podlight.stores.http_writer import HttpWriter, retry_status
from podlight.stores.writing import Accepted, Invalid, Retry, SendResult, TooLarge

_NAME = "the OTLP receiver"
_RETRYABLE = (429, 502, 503, 504)
# The specification would drop the lines for these too. But they fault the address, the credentials
# or the connection, not the lines, which a corrected setting then delivers.
_NOT_RECEIVED = (401, 402, 403, 404, 405, 407, 408, 415)
_ALL_ACCEPTED = (b"", b"\n\0")
"""The reply without a `partial_success`, and with an empty one."""
_STATUS = "google.rpc.status_pb2:Status"
_RESPONSE = "opentelemetry.proto.collector.logs.v1.logs_service_pb2:ExportLogsServiceResponse"
_TOO_OLD = re.compile("too old|too far (?:behind|in the past)")


class OtlpWriter(HttpWriter):
    """It sends to one receiver, with the headers that its vendor wants."""

    def __init__(self, settings: Otlp) -> None:
        headers = {"Content-Type": "application/x-protobuf", "Content-Encoding": "gzip"}
        super().__init__(Client(settings), "/v1/logs", {**settings.headers, **headers})
        self._header_files = settings.header_files

    def _read_headers(self) -> Mapping[str, str]:
        secrets = {name: read_secret("", file) for name, file in self._header_files.items()}
        return {**self._headers, **secrets}

    def _judge(self, reply: HttpReply, lines: int) -> SendResult:
        status = reply.status
        if 200 <= status < 300:
            return _judge_success(reply, lines)
        error = _parse(reply, _STATUS)
        problem = describe_reply(_NAME, status, error.message.encode() or reply.data)
        if status < 400 or status in _RETRYABLE + _NOT_RECEIVED:
            return retry_status(status, problem)
        if status == 413:
            return TooLarge(problem)
        if status == 400 or not lines:
            return Invalid(problem, too_old=bool(_TOO_OLD.search(problem)))
        return Accepted(lines, problem)


def _judge_success(reply: HttpReply, lines: int) -> SendResult:
    """A partial success is never sent again. With no line rejected, its message is a warning."""
    if "html" in reply.headers.get("Content-Type", ""):  # A proxy's sign-in page, for example.
        return Retry("rejected", describe_reply(_NAME, reply.status, reply.data))
    if reply.data in _ALL_ACCEPTED:
        return Accepted()
    response = _parse(reply, _RESPONSE)
    message = response.partial_success.error_message
    refused = max(0, min(response.partial_success.rejected_log_records, lines))
    if not (refused or message):
        return Accepted()
    problem = describe_reply(_NAME, reply.status, message.encode())
    return Accepted(refused, problem, too_old=refused if _TOO_OLD.search(problem) else 0)


def _parse(reply: HttpReply, kind: str) -> Any:
    """Return the reply's message, or an empty one. Some vendors answer protobuf with JSON."""
    # Protobuf takes 4 MiB, which an agent whose lines are all accepted does not need.
    from google.protobuf import json_format
    from google.protobuf.message import DecodeError

    message = resolve_name(kind)()
    with suppress(DecodeError, json_format.ParseError, UnicodeError):
        if "json" in reply.headers.get("Content-Type", ""):
            json_format.Parse(reply.data, message, ignore_unknown_fields=True)
        else:
            message.ParseFromString(reply.data)
    return message
