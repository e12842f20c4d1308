"""Words a notice about an attempt, and stores it until it is sent."""

from collections.abc import Sequence
from typing import NamedTuple

import msgspec

from podlight.config.settings import Settings
from podlight.config.tracker import Event
from podlight.explain.attempt import describe_outcome, describe_time, describe_usage
from podlight.explain.links import AirflowLinks, strip_login
from podlight.explain.stack import describe_silence
from podlight.model.attempt import AttemptId
from podlight.model.summary import Summary
from podlight.model.units import format_count, format_money, format_number, format_seconds
from podlight.tracker.cost.pricing import compose_cost_line, price_attempt
from podlight.tracker.message import Text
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
    page: str = ""
    """The address of the attempt's page. `link` is that of its log."""

    def list_links(self) -> list[Text]:
        named = ("Open in Airflow", self.link), ("Open in Podlight", self.page)
        return [Text(name, address) for name, address in named if address]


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
    page: str = ""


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
    url = settings.resolve_install(summary.install).airflow_url
    links = AirflowLinks(strip_login(url), summary.context.airflow_version)
    return Notice(
        event,
        summary.install,
        summary.attempt,
        summary.context.owner,
        summary.context.tags,
        summary.cause.text if summary.cause and over else "",
        list(filter(None, lines)),
        links.link_log(summary.attempt) if url else "",
        page=links.link_attempt(summary.attempt) if url else "",
    )
