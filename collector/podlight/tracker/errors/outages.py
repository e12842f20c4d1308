"""Gives a platform route one message for an error that many DAGs share, instead of each notice."""

from collections import defaultdict
from collections.abc import Sequence

from podlight.config.settings import Settings
from podlight.config.tracker import Route
from podlight.explain.errors import ErrorGroup, format_clock, name_error
from podlight.ledger.database import load_rows, upsert
from podlight.ledger.writer import Transaction
from podlight.model.units import format_count
from podlight.tracker.errors.listing import build_groups, count_groups
from podlight.tracker.errors.tables import outages
from podlight.tracker.message import Message, Text
from podlight.tracker.notices.notice import Notice
from podlight.tracker.scope import Scope
from podlight.tracker.storage import hash_key

MIN_DAGS = 3
"""An error is an outage once it has hit this many DAGs within the hour."""
_HOUR = 3600
_REMINDER_SECONDS = 86400


def is_platform_route(route: Route) -> bool:
    """Return whether the route takes the notices of every task, and so may name any."""
    return not (route.installs or route.teams or route.owners or route.tags)


def replace_outages(
    transaction: Transaction, settings: Settings, route: str, notices: Sequence[Notice]
) -> tuple[list[Notice], list[Message]]:
    """Return the notices that belong to no outage, and a message for each outage not yet sent."""
    connection, now = transaction.connection, transaction.now
    by_group = defaultdict(list)
    for notice in notices:
        by_group[notice.error_group].append(notice)
    rest, messages = by_group.pop("", []), []
    for group_id, own in by_group.items():
        key = hash_key(route, group_id)
        known = next(iter(load_rows(connection, outages, [key])), None)
        if known and now - known.last_at < _HOUR and now - known.announced_at < _REMINDER_SECONDS:
            upsert(connection, outages, [{**known._asdict(), "last_at": now}])
            continue
        counted = [
            found
            for found in count_groups(connection, settings, Scope(), now - _HOUR, None, group_id)
            if len({(one.install, one.dag_id) for one in found.entries}) >= MIN_DAGS
        ]
        if not (groups := build_groups(connection, settings, counted, now)):
            rest += own
            continue
        upsert(connection, outages, [{"key": key, "announced_at": now, "last_at": now}])
        since = min(one.first_at for one in counted[0].entries)
        clock = format_clock(since, settings.tracker.load_zone())
        messages.append(_write_message(groups[0], clock, own[0]))
    return rest, messages


def _write_message(group: ErrorGroup, since: str, example: Notice) -> Message:
    tasks, dags = format_count(group.task_count, "task"), format_count(group.dag_count, "DAG")
    lines = [Text(name_error(group)), Text(f"Hit {tasks} of {dags} since {since}.")]
    lines += [Text(f"Teams: {', '.join(group.teams)}")] if group.teams else []
    by_install = defaultdict(list)
    for task in group.tasks:
        by_install[task.install].append(f"{task.dag_id}.{task.task_id}")
    lines += [Text(f"{name}: {', '.join(some)}") for name, some in sorted(by_install.items())]
    if rest := group.task_count - len(group.tasks):
        lines.append(Text(f"And {rest:,} more."))
    attempt = example.attempt
    lines.append(Text(f"For example {attempt.dag_id}.{attempt.task_id}: {example.lines[0]}"))
    lines += example.list_links()
    lines.append(
        Text(
            "While this error goes on, this route gets one message a day about it. "
            f"`podlight errors --group {group.id}` lists its tasks."
        )
    )
    new = "New error" if group.status == "new" else "One error"
    return Message(f"{new} in {tasks} of {dags}: {group.title}", "failure", lines)
