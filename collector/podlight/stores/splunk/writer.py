"""This module posts bodies to Splunk's HTTP Event Collector, and says what each reply means."""

import itertools
import uuid
from collections.abc import Collection

import msgspec

from podlight.config.stores import Splunk
from podlight.model.errors import PodlightError
from podlight.net.client import Client, HttpReply, describe_reply
from podlight.stores.gzipped import decompress
from podlight.stores.http_writer import HttpWriter, retry_status
from podlight.stores.writing import Accepted, Retry, SendResult, Stopped, TooLarge

_TAKEN = (0, 17)
_NEARLY_FULL = (24, 25)
_NO_DATA = 5
_BAD_FORMAT = 6
_BAD_EVENT = (_BAD_FORMAT, 12, 13, 15)
_BAD_INDEX = 7
_NO_CHANNEL = (10, 28)
_BAD_TOKEN = (21, 22)


class _HecReply(msgspec.Struct):
    code: int | None = None
    ack_id: int | None = msgspec.field(default=None, name="ackId")
    event: int | None = msgspec.field(default=None, name="invalid-event-number")
    acks: dict[int, bool] = {}


_decode = msgspec.json.Decoder(_HecReply, strict=False).decode


class SplunkWriter(HttpWriter):
    """It posts events and, with `splunk.ack`, asks whether they have been indexed."""

    def __init__(self, settings: Splunk) -> None:
        self._ack = settings.ack
        self._ack_headers = {"Content-Type": "application/json"}
        if settings.ack:
            self._ack_headers["X-Splunk-Request-Channel"] = str(uuid.uuid4())
        headers = {**self._ack_headers, "Content-Encoding": "gzip"}
        super().__init__(Client(settings, "Splunk"), "/services/collector/event", headers)
        # Splunk's ids start again from 0 when it restarts or a channel expires; receipts never do.
        self._receipts = itertools.count()
        self._ack_ids: dict[int, int] = {}
        self._last_ack_id = -1

    def send(self, body: bytes, lines: int) -> SendResult:
        result = super().send(body, lines)
        if isinstance(result, Stopped) and result.taken < lines:
            return result._replace(problem=f"{result.problem} {_name_event(body, result.taken)}")
        return result

    def _judge(self, reply: HttpReply, lines: int) -> SendResult:
        if not lines and _parse(reply.data).code == _NO_DATA:
            return Accepted()
        result = judge_reply(reply.status, reply.data, lines)
        if not isinstance(result, Accepted):
            return result
        if not self._ack:
            return result._replace(receipt=None)
        if result.receipt is None:
            return result._replace(problem="splunk.ack is set, but the token gives no ack ids")
        return result._replace(receipt=self._issue_receipt(result.receipt))

    def _issue_receipt(self, ack_id: int) -> int:
        if ack_id <= self._last_ack_id:
            self._ack_ids.clear()
        self._last_ack_id = ack_id
        receipt = next(self._receipts)
        self._ack_ids[receipt] = ack_id
        return receipt

    def confirm(self, receipts: Collection[int]) -> set[int]:
        oldest = min(receipts, default=0)
        self._ack_ids = {one: ack_id for one, ack_id in self._ack_ids.items() if one >= oldest}
        asked = {self._ack_ids[one]: one for one in receipts if one in self._ack_ids}
        if not asked:
            return set()
        body = msgspec.json.encode({"acks": list(asked)})
        try:
            reply = self._post("/services/collector/ack", body, self._ack_headers)
        except PodlightError:
            return set()
        acks = _parse(reply.data).acks
        return {receipt for ack_id, receipt in asked.items() if acks.get(ack_id)}


def judge_reply(status: int, body: bytes, lines: int) -> SendResult:
    """Judge a reply to *lines* events. An `Accepted` holds Splunk's own ack id."""
    reply = _parse(body)
    if status == 200 and reply.code in _TAKEN + _NEARLY_FULL:
        return Accepted(receipt=reply.ack_id, slow_down=reply.code in _NEARLY_FULL)
    problem = describe_reply("Splunk", status, body)
    if status == 413:
        return TooLarge(problem)
    if status != 400:
        return retry_status(status, problem)
    if reply.code == _BAD_INDEX:
        # For this code alone, the number is one past the event at fault.
        taken = max(0, min(reply.event or 0, lines) - 1)
        return Stopped(taken, False, f"{problem}; the token must allow the index")
    if reply.code == _BAD_FORMAT and not reply.event and lines > 1:
        return TooLarge(problem)  # Splunk Cloud's answer to an oversize request.
    if reply.code in _BAD_EVENT and reply.event is not None and 0 <= reply.event < lines:
        return Stopped(reply.event, True, problem)
    if reply.code in _NO_CHANNEL:
        return Retry("rejected", f"{problem}; this token needs splunk.ack")
    return Retry("credentials" if reply.code in _BAD_TOKEN else "rejected", problem)


def _name_event(body: bytes, position: int) -> str:
    """Name the index and the pod of an event, which Splunk's reply gives only by position."""
    event = msgspec.json.decode(decompress(body).split(b"\n", position + 1)[position])
    index = f"index {event['index']}" if "index" in event else "the token's default index"
    fields = event["fields"]
    return (
        f"({index}, pod {fields['namespace']}/{fields['pod']})" if "pod" in fields else f"({index})"
    )


def _parse(body: bytes) -> _HecReply:
    try:
        return _decode(body)
    except (msgspec.DecodeError, UnicodeError):
        return _HecReply()
