"""The failures that mean the same from any HTTP store."""

from podlight.model.errors import PodlightError
from podlight.net.client import Unreachable
from podlight.stores.writing import Retry

_LONGEST_WAIT = 300


def retry_error(error: PodlightError) -> Retry:
    """A request got no answer, or its token or certificate could not be read."""
    return Retry("unreachable" if isinstance(error, Unreachable) else "credentials", str(error))


def retry_status(status: int, problem: str, retry_after: str) -> Retry:
    """*retry_after* is the header of that name."""
    if status in (401, 403, 407):
        reason = "credentials"
    elif status == 429:
        reason = "rate_limited"
    elif status >= 500 or status == 408:
        reason = "server_error"
    else:
        reason = "rejected"
    seconds = float(retry_after) if retry_after.isdecimal() else 0
    return Retry(reason, problem, min(seconds, _LONGEST_WAIT))
