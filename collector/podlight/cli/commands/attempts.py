"""`podlight attempts`."""

import time
from typing import Annotated

from typer import Argument, Option

from podlight.cli.options import Config, Json
from podlight.cli.text import parse_age, say, split_task


def command(
    dag: Annotated[str | None, Argument(help="The DAG's id. Default: every DAG.")] = None,
    task: Annotated[str | None, Argument(help="The task's id. Default: every task.")] = None,
    run: Annotated[str | None, Option(help="The run's id.")] = None,
    map_index: Annotated[int | None, Option(help="The index of a mapped task.")] = None,
    try_number: Annotated[int | None, Option("--try", help="The try's number.")] = None,
    install: Annotated[str | None, Option(help="Default: the configured one, or all.")] = None,
    state: Annotated[
        str | None,
        Option(help="waiting, running, deferred, success, failed, skipped, stopped or unknown."),
    ] = None,
    cause: Annotated[str | None, Option(help="Such as oom_killed, evicted or exception.")] = None,
    since: Annotated[str | None, Option(help="Those that began in the last 90m, 12h, 30d.")] = None,
    sort: Annotated[str, Option(help="began, duration, cpu or memory; greatest first.")] = "began",
    limit: Annotated[int, Option(help="At most this many, up to 10,000.")] = 50,
    json: Json = False,
    config: Config = None,
) -> None:
    """List attempts, with their state, duration, CPU and peak memory."""
    from podlight.cli import attempt_views
    from podlight.cli.client import ask_ledger, explain_absence, make_query
    from podlight.config.load import load_settings

    settings = load_settings(config)
    task, map_index = split_task(task, map_index)
    query = make_query(
        install=install or settings.install or None,
        dag_id=dag,
        task_id=task,
        run_id=run,
        map_index=map_index,
        try_number=try_number,
        state=state,
        cause=cause,
        since=time.time() - parse_age("--since", since) if since else None,
        sort=sort,
        limit=limit,
    )
    summaries = ask_ledger(settings, query)
    if json:
        attempt_views.print_json([attempt_views.flatten(summary) for summary in summaries])
    elif summaries:
        attempt_views.print_attempts(summaries, time.time(), more=len(summaries) == limit)
    else:
        say(explain_absence(settings, query))
