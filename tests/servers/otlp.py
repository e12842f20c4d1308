"""A strict stand-in for a receiver of OTLP logs over HTTP, which decodes with protobuf itself."""

import gzip
import time

from google.protobuf.message import DecodeError
from google.protobuf.unknown_fields import UnknownFieldSet
from google.rpc.status_pb2 import Status
from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import (
    ExportLogsServiceRequest,
    ExportLogsServiceResponse,
)

from tests.servers.store import Entry, Fault, StoreServer

PROTOBUF = {"Content-Type": "application/x-protobuf"}


def otlp_failure(status, message="", headers=None):
    """Return a failure with the body that the specification asks for. It serves as a fault."""
    return Fault(status, Status(message=message).SerializeToString(), PROTOBUF | (headers or {}))


def otlp_success(rejected=0, message=""):
    partial = {"rejected_log_records": rejected, "error_message": message}
    return Fault(
        200, ExportLogsServiceResponse(partial_success=partial).SerializeToString(), PROTOBUF
    )


class OtlpReceiver(StoreServer):
    """An entry's fields are its resource's attributes."""

    max_request_bytes = 4 << 20
    max_age = None
    """Nanoseconds. Older records are rejected in a partial success."""
    poison = None
    """A request with a record that holds this text is refused whole, with a 400."""

    def __init__(self, **options):
        super().__init__(**options)
        self.required_headers = {}
        self.forbidden_retries = 0
        """How many requests came again after a reply that forbids that."""
        self._final = set()

    def answer(self, request):
        if (request.command, request.route) != ("POST", "/v1/logs"):
            return otlp_failure(404)
        if any(request.headers[name] != value for name, value in self.required_headers.items()):
            return otlp_failure(401, "invalid key")
        kind = request.headers["Content-Type"], request.headers["Content-Encoding"]
        if kind != ("application/x-protobuf", "gzip"):
            return otlp_failure(415)
        body = gzip.decompress(request.body)
        self.forbidden_retries += body in self._final
        reply = self._export(body)
        if reply != otlp_success():
            self._final.add(body)
        return reply

    def _export(self, body):
        if len(body) > self.max_request_bytes:
            return otlp_failure(413)
        try:
            entries = list(_list_entries(ExportLogsServiceRequest.FromString(body)))
        except (DecodeError, ValueError) as error:
            return otlp_failure(400, str(error))
        if self.poison and any(self.poison in entry.line for entry in entries):
            return otlp_failure(400, "a record is invalid")
        oldest = time.time_ns() - self.max_age if self.max_age else 0
        kept = [entry for entry in entries if entry.time >= oldest]
        self.entries += kept
        rejected = len(entries) - len(kept)
        return otlp_success(rejected, "records are too old" if rejected else "")


def _list_entries(request):
    for logs in request.resource_logs:
        fields = {pair.key: pair.value.string_value for pair in logs.resource.attributes}
        if len(fields) < len(logs.resource.attributes) or "service.name" not in fields:
            raise ValueError("a resource needs unique keys, and service.name among them")
        for scope in logs.scope_logs:
            for record in scope.log_records:
                if any(len(UnknownFieldSet(one)) for one in (logs, scope, record, record.body)):
                    raise ValueError("a message has an unknown field")
                if not record.time_unix_nano or record.body.WhichOneof("value") != "string_value":
                    raise ValueError("a record needs a time and a string body")
                yield Entry(record.time_unix_nano, record.body.string_value, fields)
