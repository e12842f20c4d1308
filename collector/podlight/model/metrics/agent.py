"""The agent's own metrics."""

from podlight.model.metrics import Metric

_LANE = ("install", "store")

LINES_READ = Metric(
    "podlight_agent_lines_read_total", "counter", "Lines read and spooled.", ("install",)
)
BYTES_READ = Metric(
    "podlight_agent_read_bytes_total", "counter", "The text of those lines.", ("install",)
)
LINES_SENT = Metric(
    "podlight_agent_lines_sent_total", "counter", "Lines that a store acknowledged.", _LANE
)
LINES_LOST = Metric(
    "podlight_agent_lines_lost_total",
    "counter",
    "Lines that will never reach a store: `spool_full`, `refused` or `damaged`.",
    (*_LANE, "reason"),
)
LINES_WITHHELD = Metric(
    "podlight_agent_lines_withheld_total",
    "counter",
    "Lines kept from the stores on purpose: `unmasked` or `relayed`.",
    ("install", "reason"),
)
GAPS = Metric(
    "podlight_agent_gaps_total",
    "counter",
    "Times that an unknown number of lines may have been lost, as when a file went unread.",
    ("install",),
)
CORRUPT_RECORDS = Metric(
    "podlight_agent_corrupt_records_total",
    "counter",
    "Records that were not in the CRI format. They are shipped as they stand.",
    ("install",),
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
    (*_LANE, "reason"),
)
SPOOL = Metric("podlight_agent_spool_bytes", "gauge", "The disk that waiting batches take.", _LANE)
SPOOL_LIMIT = Metric("podlight_agent_spool_limit_bytes", "gauge", "The most that they may take.")
LAG = Metric(
    "podlight_agent_lag_seconds", "gauge", "How long the oldest waiting batch has waited.", _LANE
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
    "1 while the agent works around a fault: `kubernetes`, `inotify` or `disk`.",
    ("cause",),
)
