"""The states of an attempt, and what Airflow's own words mean in them."""

from typing import Literal

State = Literal[
    "waiting", "running", "deferred", "success", "failed", "skipped", "stopped", "unknown"
]
"""`stopped`: someone cleared the task or set its state. `unknown`: it is over, but how is not."""

OPEN_STATES: tuple[State, ...] = ("waiting", "running", "deferred")

FINAL_WORDS: dict[str, State] = {
    "success": "success",
    "skipped": "skipped",
    "failed": "failed",
    "up_for_retry": "failed",
    "upstream_failed": "failed",
    "server_terminated": "stopped",
    "restarting": "stopped",
    "removed": "stopped",
}
PAUSE_WORDS = ("deferred", "up_for_reschedule", "awaiting_input")
"""After these, another process carries on with the same attempt."""
