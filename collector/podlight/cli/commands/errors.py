"""`podlight errors`."""

from pathlib import Path

import click

from podlight.cli import options
from podlight.cli.text import print_json, print_note


@click.command(cls=options.Command)
@options.argument("dag", required=False, help="The DAG's id. Default: every DAG.")
@options.argument("task", required=False, help="The task's id. Default: every task.")
@options.install
@options.team
@options.owner
@click.option("--group", help="One group's id, to list its tasks.")
@click.option("--status", help="new, returned or ongoing.")
@click.option("--since", help="A date, a time, or an age such as 90m. Default: 7d.")
@click.option("--until", help="A date, a time or an age.")
@click.option("--limit", default=50, show_default=True, help="At most this many groups, up to 500.")
@options.json
@options.config
def command(
    dag: str | None,
    task: str | None,
    install: str | None,
    team: str | None,
    owner: str | None,
    group: str | None,
    status: str | None,
    since: str | None,
    until: str | None,
    limit: int,
    json: bool,
    config: Path | None,
) -> None:
    """List failures grouped by error, and say which errors are new."""
    import msgspec

    from podlight.cli.client import (
        convert_options,
        explain_absence,
        fetch_answer,
        fetch_attempts,
        make_request,
    )
    from podlight.cli.error_views import format_errors
    from podlight.config.load import load_settings
    from podlight.explain.errors import ErrorList
    from podlight.tracker.errors.requests import ErrorsRequest

    settings = load_settings(config)
    request = convert_options(
        ErrorsRequest,
        install=install or settings.install or None,
        team=team,
        owner=owner,
        dag_id=dag,
        task_id=task,
        group=group,
        status=status,
        since=since,
        until=until,
        limit=limit,
    )
    found = fetch_answer(settings, request, ErrorList)
    if json:
        print_json(msgspec.to_builtins(found.groups))
    else:
        print(*format_errors(found, all_tasks=bool(group)), sep="\n")
    if not found.total and (dag or owner or install) and not team:
        names = {"install": request.install, "owner": owner, "dag_id": dag, "task_id": task}
        attempts = make_request(**names, limit=1)
        if not fetch_attempts(settings, attempts):
            print_note(explain_absence(settings, attempts))
    if (rest := found.total - len(found.groups)) > 0:
        print_note(f"there are {rest:,} more: raise --limit, or filter")
