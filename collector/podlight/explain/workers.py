"""What shared workers came to in a report's period, beside what the advice predicted."""

import msgspec

from podlight.explain.advice import WarmPool
from podlight.model.units import format_count, format_money, format_number, format_seconds

_PER_ATTEMPTS = 1000


class MovedQueue(msgspec.Struct, frozen=True, kw_only=True):
    """The tasks of a queue that once had pods of their own, and now run on shared workers."""

    queue: str
    advice: WarmPool
    """The advice for those tasks, from their last week in pods of their own."""
    attempts: int
    starts: int
    cost: float
    """With their share, by attempts, of the hours in which a worker ran no task at all."""


class WorkerTotals(msgspec.Struct, frozen=True, kw_only=True):
    """One install's shared workers."""

    install: str
    starts: int
    start_seconds: float
    """The sum over those cold starts, from a pod's creation until its main container ran."""
    seconds: float
    idle_seconds: float
    scale_down_kills: int
    """Attempts that died as their worker was deleted."""
    moved_queues: list[MovedQueue] = []


def describe_workers(workers: WorkerTotals, currency: str) -> list[str]:
    """Return a sentence on the workers, then one for each queue that has moved to them."""
    starts = format_count(workers.starts, "cold start")
    if workers.starts:
        starts += f", of {format_seconds(workers.start_seconds / workers.starts)} on average"
    idle = workers.idle_seconds / workers.seconds if workers.seconds else 0
    killed = format_count(workers.scale_down_kills, "attempt")
    return [
        f"{starts}. Idle for {idle:.0%} of {format_seconds(workers.seconds)}. "
        f"{killed} killed by a scale-down or rollout.",
        *(_describe_queue(one, currency) for one in workers.moved_queues),
    ]


def _describe_queue(moved: MovedQueue, currency: str) -> str:
    def describe(cost: float, pods: int, attempts: int) -> str:
        scale = _PER_ATTEMPTS / attempts
        return f"{format_money(cost * scale, currency)} and {format_number(pods * scale)} pods"

    advice = moved.advice
    return (
        f"Queue {moved.queue or '(unknown)'}, for each {_PER_ATTEMPTS:,} attempts: "
        f"{describe(moved.cost, moved.starts, moved.attempts)} on warm workers. "
        f"The advice predicted {describe(advice.model.cost, advice.model.pods, advice.attempts)}. "
        f"Before the move: {describe(advice.recorded.cost, advice.recorded.pods, advice.attempts)}."
    )
