"""The error that the exporter's API tells apart from an outage."""

from podlight.model.errors import PodlightError


class WrongQuestion(PodlightError):
    """The question is at fault, and not the ledger."""
