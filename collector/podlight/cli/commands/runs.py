"""`podlight runs`."""

import time
from typing import Annotated, get_args

from typer import Argument, Option

from podlight.cli.options import Config, InstallName, Json, Owner, Team
from podlight.cli.text import print_json, print_note


def command(
    dag: Annotated[str | None, Argument(help="The DAG's id. Default: all.")] = None,
    state: Annotated[
        str | None, Option(help="queued, running, success, failed or unknown.")
    ] = None,
    late: Annotated[bool, Option("--late", help="Only runs that took longer than usual.")] = False,
    since: Annotated[str | None, Option(help="An age such as 24h, or a date.")] = None,
    until: Annotated[str | None, Option(help="The same.")] = None,
    install: InstallName = None,
    team: Team = None,
    owner: Owner = None,
    limit: Annotated[int, Option(help="How many to list.")] = 50,
    json: Json = False,
    config: Config = None,
) -> None:
    """List DAG runs, with their state, duration and usual duration."""
    import msgspec

    from podlight.cli.client import convert_options, fetch_answer
    from podlight.cli.run_views import format_runs
    from podlight.config.load import load_settings
    from podlight.explain.run import RunList
    from podlight.model.errors import PodlightError
    from podlight.model.runs.record import RunState
    from podlight.tracker.run_requests import RunsRequest

    if state not in (None, *get_args(RunState)):
        raise PodlightError(f"--state must be one of {', '.join(get_args(RunState))}")
    settings = load_settings(config)
    request = convert_options(
        RunsRequest,
        install=install or settings.install or None,
        team=team,
        owner=owner,
        dag_id=dag,
        state=state,
        late=late,
        since=since,
        until=until,
        limit=limit,
    )
    runs = fetch_answer(settings, request, RunList).runs
    if json:
        print_json(msgspec.to_builtins(runs))
    elif runs:
        print(*format_runs(runs, time.time()), sep="\n")
    if not runs:
        print_note(f"the ledger has no matching run{f' of the DAG {dag!r}' if dag else ''}")
