"""Where the standard `OTEL_*` variables send spans. The SDK is loaded only to send some."""

import os
import re
from collections.abc import Mapping
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from opentelemetry.sdk.trace.export import SpanExporter


def choose_protocol(environ: Mapping[str, str] = os.environ) -> str:
    """The OTLP protocol to send spans with. Empty if none are to be sent."""

    def read(key: str) -> str:
        names = (f"OTEL_EXPORTER_OTLP_TRACES_{key}", f"OTEL_EXPORTER_OTLP_{key}")
        return next((environ[name].strip() for name in names if environ.get(name)), "")

    endpoint = read("ENDPOINT")
    disabled = environ.get("OTEL_SDK_DISABLED", "").lower() == "true"
    if not endpoint or disabled or "otlp" not in (environ.get("OTEL_TRACES_EXPORTER") or "otlp"):
        return ""
    return read("PROTOCOL") or ("grpc" if re.search(r":4317/?$", endpoint) else "http/protobuf")


def open_exporter(protocol: str) -> "SpanExporter":
    """The SDK's exporter for a protocol that `choose_protocol` gave. It reads the rest itself."""
    if protocol == "grpc":
        from opentelemetry.exporter.otlp.proto.grpc import trace_exporter as grpc

        return grpc.OTLPSpanExporter()
    from opentelemetry.exporter.otlp.proto.http import trace_exporter as http

    return http.OTLPSpanExporter()
