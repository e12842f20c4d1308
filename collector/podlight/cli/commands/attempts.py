"""`podlight attempts`."""

import time
from datetime import UTC, datetime
from pathlib import Path

import click

from podlight.cli import options
from podlight.cli.text import print_json, print_note, split_task


@click.command(cls=options.Command)
@options.argument("dag", required=False, help="The DAG's id. Default: every DAG.")
@options.argument("task", required=False, help="The task's id. Default: every task.")
@click.option("--run", help="The run's id.")
@click.option("--map-index", type=int, help="The index of a mapped task.")
@click.option("--try", "try_number", type=int, help="The try's number.")
@options.execution
@options.install
@options.team
@options.owner
@click.option(
    "--state", help="waiting, running, deferred, success, failed, skipped, stopped or unknown."
)
@click.option("--cause", help="Such as oom_killed, evicted or exception.")
@click.option(
    "--since",
    default="",
    help="Those that began since a date, a time, or an age such as 90m or 30d.",
)
@click.option("--until", default="", help="Those that began before a date, a time or an age.")
@click.option(
    "--sort",
    default="began",
    show_default=True,
    help="began, duration, cpu or memory; greatest first.",
)
@click.option("--limit", default=50, show_default=True, help="At most this many, up to 10,000.")
@options.json
@options.config
def command(
    dag: str | None,
    task: str | None,
    run: str | None,
    map_index: int | None,
    try_number: int | None,
    execution: int | None,
    install: str | None,
    team: str | None,
    owner: str | None,
    state: str | None,
    cause: str | None,
    since: str,
    until: str,
    sort: str,
    limit: int,
    json: bool,
    config: Path | None,
) -> None:
    """List attempts, with their state, wait, duration, CPU and peak memory."""
    from podlight.cli.attempt_views import format_attempts
    from podlight.cli.client import explain_absence, fetch_attempts, make_request
    from podlight.config.load import load_settings
    from podlight.explain.fields import name_fields

    settings = load_settings(config)
    task, map_index = split_task(task, map_index)
    request = make_request(
        install=install or settings.install or None,
        team=team,
        owner=owner,
        dag_id=dag,
        task_id=task,
        run_id=run,
        map_index=map_index,
        try_number=try_number,
        execution=execution,
        state=state,
        cause=cause,
        since=_check_time("--since", since),
        until=_check_time("--until", until),
        sort=sort,
        limit=limit,
    )
    summaries = fetch_attempts(settings, request)
    if json:
        print_json([name_fields(summary) for summary in summaries])
    elif summaries:
        print(*format_attempts(summaries, time.time()), sep="\n")
        if len(summaries) == limit:
            print_note("there may be more: raise --limit, or filter")
    else:
        print_note(explain_absence(settings, request))


def _check_time(option: str, text: str) -> str | None:
    """An age becomes Unix seconds here. A date needs the time zone, which the exporter knows."""
    from podlight.tracker.periods import parse_time

    if not text:
        return None
    at = parse_time(option, text, time.time(), UTC)
    return datetime.fromisoformat(text).isoformat() if text[-1] not in "smhd" else repr(at)
