"""A name has one colour on every dashboard."""

_BY_LABEL = {
    "state": {
        "success": "green",
        "failed": "red",
        "skipped": "#ff9eb5",
        "stopped": "orange",
        "unknown": "#8e8e8e",
        "waiting": "yellow",
        "running": "blue",
        "deferred": "purple",
        "scheduled": "#d2b48c",
        "queued": "dark-yellow",
        "up_for_retry": "light-orange",
        "up_for_reschedule": "#40e0d0",
        "active": "blue",
        "connected": "blue",
        "idle": "super-light-blue",
        "idle_in_transaction": "orange",
        "blocked": "red",
        "complete": "green",
        "followed": "green",
        "empty": "super-light-green",
        "shipping": "yellow",
        "withheld": "orange",
        "lost": "red",
        "unreadable": "red",
    },
    "stage": {"waiting": "yellow", "overhead": "orange", "execution": "blue", "deferred": "purple"},
    "phase": {
        "Pending": "yellow",
        "Running": "blue",
        "scheduled": "#d2b48c",
        "queued": "dark-yellow",
        "execution": "blue",
        "deferred": "purple",
    },
    "part": {
        "used": "blue",
        "idle": "super-light-blue",
        "startup": "orange",
        "failed": "red",
        "components": "purple",
    },
}
_BY_NAME = {"limit": "red", "request": "orange", "peak": "blue", "used": "blue"}


def choose_colours(legend: str) -> dict[str, str]:
    """The colours of the series that a legend's template can name."""
    if legend in _BY_NAME:
        return {legend: _BY_NAME[legend]}
    return _BY_LABEL.get(legend.strip("{}"), {})
