"""Reads from the standard `OTEL_*` variables whether spans are wanted, without loading the SDK."""

import os
import re
from collections.abc import Mapping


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
