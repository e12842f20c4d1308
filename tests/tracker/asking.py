"""What the tracker in a `Desk` has to say."""

import msgspec

from podlight.ledger import outbox
from podlight.tracker.message import Message
from podlight.tracker.requests import AdviceQuestion, ReportQuestion
from podlight.tracker.sending import CHANNEL

UNUSED_URL = "json://127.0.0.1/unused"
"""For routes whose messages stay in the outbox."""


def run_jobs(in_process, seconds=0):
    in_process.wait(seconds)
    for _, job in in_process.process.tracking.jobs.values():
        job()


def ask_report(in_process, **question):
    with in_process.ledger.read() as connection:
        return ReportQuestion(**question).answer(connection, in_process.settings, in_process.now)


def ask_advice(in_process, **question):
    with in_process.ledger.read() as connection:
        return AdviceQuestion(**question).answer(connection, in_process.settings, in_process.now)


def list_posted(in_process, route="all"):
    with in_process.ledger.read() as connection:
        payloads = outbox.peek(connection, CHANNEL, route, 1000).values()
    return [msgspec.msgpack.decode(payload, type=Message) for payload in payloads]
