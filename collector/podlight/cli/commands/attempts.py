"""`podlight attempts`."""

import time
from datetime import UTC, datetime
from typing import Annotated

from typer import Argument, Option

from podlight.cli.options import Config, ExecutionNumber, InstallName, Json, Owner, Team
from podlight.cli.text import print_json, print_note, split_task


def command(
    dag: Annotated[str | None, Argument(help="The DAG's id. Default: every DAG.")] = None,
    task: Annotated[str | None, Argument(help="The task's id. Default: every task.")] = None,
    run: Annotated[str | None, Option(help="The run's id.")] = None,
    map_index: Annotated[int | None, Option(help="The index of a mapped task.")] = None,
    try_number: Annotated[int | None, Option("--try", help="The try's number.")] = None,
    execution: ExecutionNumber = None,
    install: InstallName = None,
    team: Team = None,
    owner: Owner = None,
    state: Annotated[
        str | None,
        Option(help="waiting, running, deferred, success, failed, skipped, stopped or unknown."),
    ] = None,
    cause: Annotated[str | None, Option(help="Such as oom_killed, evicted or exception.")] = None,
    since: Annotated[
        str, Option(help="Those that began since a date, a time, or an age such as 90m or 30d.")
    ] = "",
    until: Annotated[str, Option(help="Those that began before a date, a time or an age.")] = "",
    sort: Annotated[str, Option(help="began, duration, cpu or memory; greatest first.")] = "began",
    limit: Annotated[int, Option(help="At most this many, up to 10,000.")] = 50,
    json: Json = False,
    config: Config = None,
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
