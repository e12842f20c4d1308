"""The error that a user can act on."""


class PodlightError(Exception):
    """A mistake in the set-up or the input. Commands print it as one line, with no traceback."""
