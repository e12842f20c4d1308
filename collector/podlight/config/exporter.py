"""The exporter's settings."""

from podlight.config.base import Section, parse_address


class Exporter(Section, frozen=True, kw_only=True):
    """The process that keeps the ledger."""

    listen: str = "127.0.0.1:9465"
    """The address of `/metrics` and the API."""

    def __post_init__(self) -> None:
        parse_address(self.listen)
