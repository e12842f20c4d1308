"""Connections to an install's databases. `database` is `metadata`, or a key of `databases`.

What cannot be read is absent, never low.
"""

from podlight.model.metrics import Metric

_DATABASE = ("install", "database")

DATABASE_UP = Metric(
    "podlight_database_up",
    "gauge",
    "1 if the last poll of a view worked: `connections`, `pooler` or `scheduler`. "
    "At 0, the exporter's log says why.",
    (*_DATABASE, "view"),
)
DATABASE_POLL = Metric(
    "podlight_database_poll_seconds",
    "gauge",
    "How long the last poll of a view took.",
    (*_DATABASE, "view"),
)
DATABASE_CONNECTIONS = Metric(
    "podlight_database_connections",
    "gauge",
    "Connections to the whole server, a pooler's included, by state: "
    "`active`, `blocked` (by a lock), `idle` or `idle_in_transaction`.",
    (*_DATABASE, "state"),
)
DATABASE_LIMIT = Metric(
    "podlight_database_connection_limit",
    "gauge",
    "How many connections the server accepts from ordinary users.",
    _DATABASE,
)
DATABASE_HELD = Metric(
    "podlight_database_held_connections",
    "gauge",
    "Connections by holder, direct or through a pooler, each counted once. `component` is `task`, "
    "an Airflow component, or `other`. Tasks beyond the 50 that hold most have an empty `task_id`.",
    (*_DATABASE, "component", "dag_id", "task_id"),
)
POOLER_CLIENTS = Metric(
    "podlight_pooler_clients",
    "gauge",
    "Connections to the poolers, by state: `connected`, or `waiting` for a server connection.",
    (*_DATABASE, "state"),
)
POOLER_LIMIT = Metric(
    "podlight_pooler_client_limit", "gauge", "How many clients the poolers accept.", _DATABASE
)
POOLER_WAIT = Metric(
    "podlight_pooler_longest_wait_seconds",
    "gauge",
    "How long the oldest waiting client has waited.",
    _DATABASE,
)
