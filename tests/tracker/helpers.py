"""Runs the tracker's jobs in an `InProcessExporter`, and reads what they made."""

from podlight.ledger import outbox
from podlight.tracker.cost.store import trim_tracker
from podlight.tracker.message import decode_message
from podlight.tracker.requests import AdviceRequest, ReportRequest
from podlight.tracker.sending import CHANNEL

UNUSED_URL = "json://127.0.0.1/unused"
"""For routes whose messages stay in the outbox."""


def run_jobs(in_process, seconds=0):
    in_process.wait(seconds)
    in_process.run_jobs("shared_pods", "thresholds", "digests", "reports")
    trim_tracker(in_process.ledger)


def ask_report(in_process, **question):
    with in_process.ledger.read() as connection:
        return ReportRequest(**question).answer(connection, in_process.settings, in_process.now)


def ask_advice(in_process, **question):
    with in_process.ledger.read() as connection:
        return AdviceRequest(**question).answer(connection, in_process.settings, in_process.now)


def list_posted(in_process, route="all"):
    with in_process.ledger.read() as connection:
        messages = outbox.peek(connection, CHANNEL, route, 1000)
    return [decode_message(message.payload) for message in messages]
