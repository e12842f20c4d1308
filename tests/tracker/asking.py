"""What the tracker in a `Desk` has to say."""

import msgspec

from podlight.ledger import outbox
from podlight.tracker.message import Message
from podlight.tracker.questions import AdviceQuestion, ReportQuestion
from podlight.tracker.sending import CHANNEL

UNUSED_URL = "json://127.0.0.1/unused"
"""For routes whose messages stay in the outbox."""


def run_jobs(desk, seconds=0):
    desk.wait(seconds)
    for _, job in desk.process.tracking.jobs.values():
        job()


def ask_report(desk, **question):
    with desk.ledger.read() as connection:
        return ReportQuestion(**question).answer(connection, desk.settings, desk.now)


def ask_advice(desk, **question):
    with desk.ledger.read() as connection:
        return AdviceQuestion(**question).answer(connection, desk.settings, desk.now)


def list_posted(desk, route="all"):
    with desk.ledger.read() as connection:
        payloads = outbox.peek(connection, CHANNEL, route, 1000).values()
    return [msgspec.msgpack.decode(payload, type=Message) for payload in payloads]
