"""Defines the metrics of the exporter's own work."""

from podlight.model.metrics import Metric

INFO = Metric("podlight_exporter_info", "gauge", "Always 1.", ("version",))
FACTS = Metric(
    "podlight_exporter_facts_total",
    "counter",
    "Facts by what became of them: merged, or skipped as invalid, too_new (from a newer agent) "
    "or foreign (of an install that is not collected).",
    ("outcome",),
)
REFUSED = Metric(
    "podlight_exporter_refused_requests_total",
    "counter",
    "Requests without good credentials, by what they asked for: facts or api.",
    ("route",),
)
ERRORS = Metric(
    "podlight_exporter_errors_total",
    "counter",
    "Failures of the exporter's own work, by job. `ledger` means that facts could not be stored.",
    ("job",),
)
EVENTS = Metric(
    "podlight_exporter_events",
    "gauge",
    "Changes of attempts that a consumer (closing, cost, notices or spans) has yet to act on, by "
    "state: pending, or set_aside because it failed on them. Those are retried, hourly at least.",
    ("consumer", "state"),
)
SKIPPED_OBJECTS = Metric(
    "podlight_exporter_watch_skipped_total",
    "counter",
    "Changes from Kubernetes that could not be read or handled, and were skipped.",
    ("resource",),
)
WATCH_UP = Metric(
    "podlight_exporter_watch_up",
    "gauge",
    "1 while changes of this resource arrive from Kubernetes: pods, events or nodes.",
    ("resource",),
)
NODES = Metric(
    "podlight_exporter_nodes",
    "gauge",
    "Linux nodes that are ready and can run an agent. Compare it with the agents that are up.",
)
HELD = Metric(
    "podlight_exporter_held_records",
    "gauge",
    "Records in memory, by kind: attempts or pods that have not ended.",
    ("kind",),
)
HELD_LIMIT = Metric(
    "podlight_exporter_held_records_limit", "gauge", "The cap on each kind: `exporter.max_open`."
)
NOT_HELD = Metric(
    "podlight_exporter_unheld_records",
    "gauge",
    "Those beyond the cap. The ledger keeps them, but gauges and thresholds leave them out.",
    ("kind",),
)
OWNED_INSTALLS = Metric(
    "podlight_exporter_owned_installs", "gauge", "The installs that this replica serves."
)
LEASE = Metric(
    "podlight_exporter_lease_valid",
    "gauge",
    "1 while this replica's heartbeats reach PostgreSQL. At 0 it serves no install's series.",
)
INBOX_FACTS = Metric(
    "podlight_exporter_inbox_facts",
    "gauge",
    "Facts that replicas have accepted and their owners have yet to merge. Each reports them all.",
)
INBOX_AGE = Metric(
    "podlight_exporter_inbox_oldest_seconds", "gauge", "How long the oldest of them has waited."
)
LEDGER_SIZE = Metric("podlight_ledger_size_bytes", "gauge", "What the ledger holds.")
LEDGER_LIMIT = Metric(
    "podlight_ledger_limit_bytes", "gauge", "The size beyond which old attempts are deleted early."
)
LEDGER_OLDEST = Metric(
    "podlight_ledger_oldest_timestamp_seconds", "gauge", "When its oldest attempt began."
)
OUTBOX = Metric(
    "podlight_outbox_messages",
    "gauge",
    "Messages that wait to be sent, by channel, such as `lines` for closing lines.",
    ("channel",),
)
OUTBOX_AGE = Metric(
    "podlight_outbox_oldest_seconds", "gauge", "How long the oldest has waited.", ("channel",)
)
OUTBOX_REFUSED = Metric(
    "podlight_outbox_refused_total",
    "counter",
    "Messages that their destination refused, and that were set aside. The log says why.",
    ("channel",),
)
OUTBOX_SET_ASIDE = Metric(
    "podlight_outbox_set_aside_messages",
    "gauge",
    "Those of them that are still kept, and retried now and then.",
    ("channel",),
)
OUTBOX_EXPIRED = Metric(
    "podlight_outbox_expired_total",
    "counter",
    "Messages dropped as too old (a day, for closing lines), or as the oldest of 200,000.",
    ("channel",),
)
CLOSING_LINES = Metric(
    "podlight_closing_lines_total",
    "counter",
    "Closing lines by what became of them: sent, or refused by the store.",
    ("outcome",),
)
SPANS = Metric(
    "podlight_exporter_spans_total",
    "counter",
    "Lifecycle spans by stage: `made`, then `sent` or `failed`. "
    "What is made and never gets further was dropped from a full queue.",
    ("stage",),
)
