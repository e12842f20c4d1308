"""The states of an attempt, and how Airflow's own states map to them."""

from typing import Literal

State = Literal[
    "waiting", "running", "deferred", "success", "failed", "skipped", "stopped", "unknown"
]
"""`stopped`: someone cleared, marked or deleted it. `unknown`: no source said how it ended."""

OPEN_STATES: tuple[State, ...] = ("waiting", "running", "deferred")

FINAL_STATES: dict[str, State] = {
    "success": "success",
    "skipped": "skipped",
    "failed": "failed",
    "up_for_retry": "failed",
    "upstream_failed": "failed",
    "server_terminated": "stopped",
    "restarting": "stopped",
    "removed": "stopped",
}
"""Airflow's states that end an attempt, each with the attempt's state."""
PAUSED_STATES = ("deferred", "up_for_reschedule", "awaiting_input")
"""After these, another process carries on with the same attempt."""
