"""Declares the metrics that the agent serves about its own work."""

from podlight.model.metrics import Metric

_INSTALL_AND_STORE = ("install", "store")

LINES_READ = Metric(
    "podlight_agent_lines_read_total", "counter", "Lines read and spooled.", ("install",)
)
BYTES_READ = Metric(
    "podlight_agent_read_bytes_total", "counter", "The text of those lines.", ("install",)
)
LINES_SENT = Metric(
    "podlight_agent_lines_sent_total",
    "counter",
    "Lines that a store acknowledged.",
    _INSTALL_AND_STORE,
)
LINES_LOST = Metric(
    "podlight_agent_lines_lost_total",
    "counter",
    "Lines that will never reach a store: `spool_full`, `refused` or `damaged`.",
    (*_INSTALL_AND_STORE, "reason"),
)
LINES_TOO_OLD = Metric(
    "podlight_agent_lines_too_old_total",
    "counter",
    "Lines from before collection began that a store refused as too old. They are not a loss.",
    _INSTALL_AND_STORE,
)
LINES_WITHHELD = Metric(
    "podlight_agent_lines_withheld_total",
    "counter",
    "Lines kept from the stores on purpose: `unmasked`, `sidecar` or `relayed`.",
    ("install", "reason"),
)
GAPS = Metric(
    "podlight_agent_gaps_total",
    "counter",
    "Times that an unknown number of lines may have been lost, as when a file was deleted unread.",
    ("install",),
)
CORRUPT_RECORDS = Metric(
    "podlight_agent_corrupt_records_total",
    "counter",
    "Records that were not in the CRI format. They are shipped as they stand.",
    ("install",),
)
INVALID_FACTS = Metric(
    "podlight_agent_invalid_facts_total",
    "counter",
    "Facts on a console that were skipped as malformed, too large or of an unknown kind.",
    ("install",),
)
ERRORS = Metric(
    "podlight_agent_errors_total",
    "counter",
    "Unexpected errors, each confined to one `log`, `pod` or `fact`. The agent's log has details.",
    ("source",),
)
UNIDENTIFIED_LOGS = Metric(
    "podlight_agent_unidentified_logs_total",
    "counter",
    "Deleted logs that were given up, as nothing ever said whether their pod was Airflow's.",
)
SEND_ERRORS = Metric(
    "podlight_agent_send_errors_total",
    "counter",
    "Requests that failed and are tried again. The store `facts` is the exporter.",
    (*_INSTALL_AND_STORE, "reason"),
)
SPOOL = Metric(
    "podlight_agent_spool_bytes", "gauge", "The disk that waiting batches take.", _INSTALL_AND_STORE
)
SPOOL_LIMIT = Metric("podlight_agent_spool_limit_bytes", "gauge", "The most that they may take.")
LAG = Metric(
    "podlight_agent_lag_seconds",
    "gauge",
    "How long the oldest waiting batch has waited.",
    _INSTALL_AND_STORE,
)
LOGS = Metric(
    "podlight_agent_logs",
    "gauge",
    "Container logs that are `followed`, `waiting` to be identified, `withheld` or `unreadable`.",
    ("state",),
)
PROBLEMS = Metric(
    "podlight_agent_problem",
    "gauge",
    "1 while the agent works around a fault: `kubernetes`, `inotify`, `disk`, `open_files` or"
    " `permissions`.",
    ("cause",),
)
