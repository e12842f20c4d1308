"""Renders error groups for a terminal."""

import shlex
from collections.abc import Iterator
from datetime import tzinfo
from zoneinfo import ZoneInfo

from podlight.cli.text import format_cell, format_table
from podlight.explain.attempt import name_task
from podlight.explain.errors import ErrorGroup, ErrorList, describe_group, name_error
from podlight.model.units import format_count, format_moment

_MOST_TASKS = 5


def format_errors(found: ErrorList, all_tasks: bool) -> Iterator[str]:
    zone = ZoneInfo(found.timezone)
    since, until = (format_moment(at, zone) for at in (found.since, found.until))
    count = format_count(found.total, "error") if found.total else "No failure"
    yield f"{count} from {since} to {until} ({found.timezone})"
    several = len({name for group in found.groups for name in group.installs}) > 1
    for group in found.groups:
        yield from ("", format_cell(f"[{group.status}] {name_error(group)}"))
        yield from (f"  {line}" for line in _format_details(group, zone, several, all_tasks))


def _format_details(
    group: ErrorGroup, zone: tzinfo, several: bool, all_tasks: bool
) -> Iterator[str]:
    yield format_cell(describe_group(group, zone))
    names = [
        (f"[{one.install}] " if several else "") + f"{one.dag_id}.{one.task_id}"
        for one in group.tasks[: None if all_tasks else _MOST_TASKS]
    ]
    example, rest = group.example, group.task_count - len(names)
    rows: list[tuple[str, str]] = []
    if all_tasks:
        for name, task in zip(names, group.tasks, strict=True):
            rows.append(("" if rows else "Tasks", f"{name}: {task.count:,}"))
        rows += [("", f"and {rest:,} more")] if rest else []
    elif several or group.task_count > 1:
        rows.append(("Tasks", ", ".join(names) + (f" and {rest:,} more" if rest else "")))
    if example.message and example.message != group.pattern:
        rows.append(("Example", example.message))
    if example.frames:
        rows.append(("Raised in", example.frames[-1]))
    words = ["podlight", "explain", example.dag_id, name_task(example.attempt)]
    words += ["--run", example.run_id, "--try", str(example.try_number)]
    words += ["--install", example.install] if several else []
    yield from format_table([*rows, ("Latest", shlex.join(words)), ("Group", group.id)])
