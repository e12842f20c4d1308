"""This module holds the settings of each kind of store."""

import re
from typing import Annotated, Literal

import msgspec

from podlight.config.base import Endpoint, Positive, Section, check_url

LineBytes = Annotated[int, msgspec.Meta(ge=256, le=1 << 20)]
BatchBytes = Annotated[int, msgspec.Meta(ge=1024, le=16 << 20)]


def _trim_url(endpoint: Endpoint, path: str) -> None:
    """Make a base URL of the whole one, which is what other agents' configurations hold."""
    msgspec.structs.force_setattr(endpoint, "url", re.sub(rf"{path}/?(?=\?|$)", "", endpoint.url))


class Loki(Endpoint, frozen=True, kw_only=True):
    """Grafana Loki, 3.0 or newer."""

    tenant: str = ""
    """Sent as `X-Scope-OrgID`."""
    max_line_bytes: LineBytes = 250_000
    """A longer line is split and marked. Keep it under Loki's `max_line_size`."""
    batch_bytes: BatchBytes = 3_000_000
    """The most that one push holds, before compression. If refused, they are halved."""
    read: Endpoint | None = None
    """Where to query, and with which credentials, if not as above."""
    page_lines: Positive = 1000
    """Lines asked for in one query. A page that Loki cannot serve in time is halved."""
    grafana_url: str = ""
    """Grafana's address. Airflow's log view links each attempt to the logs dashboard there."""
    grafana_datasource: str = ""
    """The name of this Loki's data source in Grafana, which the logs dashboard then selects."""

    def __post_init__(self) -> None:
        super().__post_init__()
        _trim_url(self, "/loki/api/v1/push")
        if self.grafana_url:
            check_url("grafana_url", self.grafana_url)
        if not (self.tenant.isascii() and self.tenant.isprintable()):
            raise ValueError("tenant must be one line of ASCII")


class Splunk(Endpoint, frozen=True, kw_only=True):
    """Splunk's HTTP Event Collector."""

    index: str = ""
    """Where events go. Without it, the token's default index."""
    allowed_indexes: tuple[str, ...] = ()
    """The indexes that a pod may choose with the `splunk.com/index` annotation."""
    sourcetype: str = ""
    """Without it, `kube:container:<container>`. A pod's `splunk.com/sourcetype` overrides both."""
    field_names: tuple[Literal["otel", "connect"], ...] = ("otel",)
    """Also index the names that Splunk's OpenTelemetry chart or Connect for Kubernetes uses."""
    container_details: bool = False
    """Also index the pod's UID and the container's id and image, which adds 300 bytes a line."""
    pod_labels: tuple[str, ...] = ("app",)
    """Pod labels to index under those charts' names."""
    ack: bool = False
    """Keep each batch until the indexers acknowledge it. The token must have that enabled."""
    max_line_bytes: LineBytes = 10_000
    """A longer line is split and marked. Keep it within the sourcetype's `TRUNCATE`."""
    batch_bytes: BatchBytes = 5_000_000
    """The most that one request holds, before compression. If refused, they are halved."""
    read: Endpoint | None = None
    """The search API (port 8089) and its credentials."""
    max_searches: Positive = 3
    """The most searches that one process runs at once. Keep it within the role's quota."""
    web_url: str = ""
    """Splunk Web's address. Airflow's log view links each attempt to a search there."""

    def __post_init__(self) -> None:
        super().__post_init__()
        _trim_url(self, r"/services/collector(/event)?(/1\.0)?")
        if self.web_url:
            check_url("web_url", self.web_url)


class Local(Section, frozen=True, kw_only=True):
    """Files on this machine."""

    path: str
    """The folder that holds them."""
    max_mib: Positive = 1024
    """The most disk that they take. Past it, the oldest lines make room."""


class Otlp(Endpoint, frozen=True, kw_only=True):
    """A receiver of OTLP logs over HTTP, such as an OpenTelemetry Collector. It is only written."""

    headers: dict[str, str] = {}
    """Further headers, by name."""
    header_files: dict[str, str] = {}
    """Headers whose value is in a file, such as a vendor's key. It is read for each request."""
    max_line_bytes: LineBytes = 250_000
    """A longer line is split and marked."""
    batch_bytes: BatchBytes = 1_000_000
    """The most that one request holds, before compression. If refused, they are halved."""

    def __post_init__(self) -> None:
        super().__post_init__()
        _trim_url(self, "/v1/logs")
        if not all(
            re.fullmatch(r"[\w.-]+", name, re.A) for name in self.headers | self.header_files
        ):
            raise ValueError("a header's name may hold only letters, digits and . _ -")


Store = Loki | Splunk | Local | Otlp


class Stores(Section, frozen=True, kw_only=True):
    """Any of the stores may be set, or several at once. Each has an entry in the store registry."""

    loki: Loki | None = None
    splunk: Splunk | None = None
    local: Local | None = None
    otlp: Otlp | None = None

    def stores(self) -> dict[str, Store]:
        """Return those that are set, by kind."""
        return {kind: store for kind in STORE_KINDS if (store := getattr(self, kind))}


STORE_KINDS = Stores.__struct_fields__
"""The settings' key for each kind of store."""
