"""`podlight runs`."""

import time
from pathlib import Path
from typing import get_args

import click

from podlight.cli import options
from podlight.cli.text import print_json, print_note


@click.command(cls=options.Command)
@options.argument("dag", required=False, help="The DAG's id. Default: all.")
@click.option("--state", help="queued, running, success, failed or unknown.")
@click.option("--late", is_flag=True, help="Only runs that took longer than usual.")
@click.option("--since", help="An age such as 24h, or a date.")
@click.option("--until", help="The same.")
@options.install
@options.team
@options.owner
@click.option("--limit", default=50, show_default=True, help="How many to list.")
@options.json
@options.config
def command(
    dag: str | None,
    state: str | None,
    late: bool,
    since: str | None,
    until: str | None,
    install: str | None,
    team: str | None,
    owner: str | None,
    limit: int,
    json: bool,
    config: Path | None,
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
