"""Words a notice about an attempt, and stores it until it is sent."""

from collections.abc import Sequence
from typing import NamedTuple
from urllib.parse import quote, urlencode

import msgspec

from podlight.config.settings import Settings
from podlight.config.tracker import Event
from podlight.explain.attempt import describe_outcome, describe_time, describe_usage
from podlight.explain.stack import describe_silence
from podlight.model.attempt import AttemptId
from podlight.model.summary import Summary
from podlight.model.units import format_count, format_money, format_number, format_seconds
from podlight.tracker.cost.pricing import compose_cost_line, price_attempt
from podlight.tracker.notices.rules import find_limits, measure_size, time_run


class Notice(NamedTuple):
    """Holds the text for an attempt's owners, and the values that routes filter on."""

    event: Event
    install: str
    attempt: AttemptId
    owner: str
    tags: tuple[str, ...]
    cause: str
    """A few words that many attempts can share."""
    lines: list[str]
    link: str
    error_group: str = ""
    """The id of a failure's group."""
    glue_job: str = ""
    """If set, it is about a Glue run, and `attempt` holds the account, the job and the run's id."""
    team: str = ""
    """If set, routes go by this instead of the install's team."""


class _StoredNotice(msgspec.Struct, array_like=True):
    """A `Notice` in the ledger. Add a field only at the end, with a default."""

    event: Event
    install: str
    attempt: AttemptId
    owner: str
    tags: tuple[str, ...]
    cause: str
    lines: list[str]
    link: str
    error_group: str = ""
    glue_job: str = ""
    team: str = ""


def encode_notice(notice: Notice) -> bytes:
    return msgspec.msgpack.encode(_StoredNotice(**notice._asdict()))


def decode_notice(stored: bytes) -> Notice:
    return Notice(**msgspec.structs.asdict(msgspec.msgpack.decode(stored, type=_StoredNotice)))


def write_notice(
    event: Event, summaries: Sequence[Summary], settings: Settings, now: float, lead: str = ""
) -> Notice:
    """Word it for the first of *summaries*. Only `too_large` has others, which run beside it.

    The notice of a stall begins with *lead*, which compares it with the task's history.
    """
    summary, prices = summaries[0], settings.tracker.prices
    limits = find_limits(settings.tracker.thresholds, summary)
    over = summary.ended_at is not None
    if event == "too_long":
        took, limit = format_seconds(time_run(summary, now)), format_seconds(limits.minutes * 60)
        lines = [f"{'Ran' if over else 'Still running, now'} for {took}. The threshold is {limit}."]
        lines += [describe_silence(summary.location, now)] if summary.location and not over else []
    elif event == "stalled" and summary.location:
        lines = [lead, describe_silence(summary.location, now)]
    elif event == "too_large":
        held = measure_size(summaries, prices, now)
        bounds = [format_count(limits.cores, "core")] if limits.cores else []
        bounds += [f"{format_number(limits.gib)} GiB"] if limits.gib else []
        lines = [
            f"{'Held' if over else 'Holds'} {format_count(held.cores, 'core')} and "
            f"{format_number(held.gib)} GiB in {format_count(len(summaries), 'attempt')}. "
            f"The threshold is {' or '.join(bounds)}."
        ]
    else:
        retry = {True: " Airflow will retry it.", None: " Whether it will be retried is not known."}
        failed = summary.state == "failed"
        lines = [describe_outcome(summary) + (retry.get(summary.will_retry, "") if failed else "")]
    lines += [describe_time(summary) if over else "", describe_usage(summary)]
    if over:
        lines += [line.text for line in compose_cost_line(summary, prices)]
    elif cost := sum(
        sum(price_attempt(msgspec.structs.replace(one, ended_at=now), prices)) for one in summaries
    ):
        lines.append(f"Estimated cost so far: {format_money(cost, prices.currency)}.")
    return Notice(
        event,
        summary.install,
        summary.attempt,
        summary.context.owner,
        summary.context.tags,
        summary.cause.text if summary.cause and over else "",
        list(filter(None, lines)),
        link_attempt(settings.resolve_install(summary.install).airflow_url, summary),
    )


def link_attempt(airflow_url: str, summary: Summary) -> str:
    """Airflow 2's pages take no try's number, so there the link opens the task instance's logs."""
    if not airflow_url:
        return ""
    attempt = summary.attempt
    dag = f"{airflow_url.rstrip('/')}/dags/{quote(attempt.dag_id, safe='')}"
    if summary.context.airflow_version.startswith("2."):
        query = {"dag_run_id": attempt.run_id, "task_id": attempt.task_id, "tab": "logs"}
        index = {"map_index": attempt.map_index} if attempt.map_index >= 0 else {}
        return f"{dag}/grid?{urlencode({**query, **index})}"
    run, task = quote(attempt.run_id, safe=""), quote(attempt.task_id, safe="")
    mapped = f"/mapped/{attempt.map_index}" if attempt.map_index >= 0 else ""
    return f"{dag}/runs/{run}/tasks/{task}{mapped}?try_number={attempt.try_number}"
