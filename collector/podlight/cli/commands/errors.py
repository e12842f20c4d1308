"""`podlight errors`."""

from typing import Annotated

from typer import Argument, Option

from podlight.cli.options import Config, InstallName, Json, Owner, Team
from podlight.cli.text import print_json, print_note


def command(
    dag: Annotated[str | None, Argument(help="The DAG's id. Default: every DAG.")] = None,
    task: Annotated[str | None, Argument(help="The task's id. Default: every task.")] = None,
    install: InstallName = None,
    team: Team = None,
    owner: Owner = None,
    group: Annotated[str | None, Option(help="One group's id, to list its tasks.")] = None,
    status: Annotated[str | None, Option(help="new, returned or ongoing.")] = None,
    since: Annotated[
        str | None, Option(help="A date, a time, or an age such as 90m. Default: 7d.")
    ] = None,
    until: Annotated[str | None, Option(help="A date, a time or an age.")] = None,
    limit: Annotated[int, Option(help="At most this many groups, up to 500.")] = 50,
    json: Json = False,
    config: Config = None,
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
