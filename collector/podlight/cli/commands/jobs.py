"""`podlight jobs`."""

from pathlib import Path
from typing import TYPE_CHECKING

import click

from podlight.cli import options
from podlight.cli.text import format_table, print_json, print_note

if TYPE_CHECKING:
    from podlight.model.glue import GlueRun


@click.command(cls=options.Command)
@options.argument("job", required=False, help="The job's name. Default: all.")
@click.option("--state", help="Glue's state, such as running or failed.")
@click.option("--dag", help="Only runs that this DAG's tasks started.")
@click.option("--since", help="An age such as 24h, or a date.")
@click.option("--until", help="The same.")
@options.install
@options.team
@click.option("--limit", default=50, show_default=True, help="How many to list.")
@options.json
@options.config
def command(
    job: str | None,
    state: str | None,
    dag: str | None,
    since: str | None,
    until: str | None,
    install: str | None,
    team: str | None,
    limit: int,
    json: bool,
    config: Path | None,
) -> None:
    """List the runs of AWS Glue jobs, with their state, workers and cost."""
    import msgspec

    from podlight.cli.client import convert_options, fetch_answer
    from podlight.config.load import load_settings
    from podlight.model.glue import GlueRunList
    from podlight.tracker.glue.requests import JobsRequest

    settings = load_settings(config)
    request = convert_options(
        JobsRequest,
        install=install or settings.install or None,
        team=team,
        job=job,
        dag_id=dag,
        state=state,
        since=since,
        until=until,
        limit=limit,
    )
    runs = fetch_answer(settings, request, GlueRunList).runs
    if json:
        print_json(msgspec.to_builtins(runs))
    elif runs:
        print(*_format_runs(runs), sep="\n")
    if not runs:
        whose = f" in install {request.install}" if request.install else ""
        print_note(f"the ledger has no such Glue run{whose}; the exporter reads those under `glue`")


def _format_runs(runs: "list[GlueRun]") -> list[str]:
    from podlight.explain.glue import describe_workers
    from podlight.model.units import format_money, format_seconds, format_time

    header = "STARTED (UTC)", "JOB", "STATE", "RUNTIME", "WORKERS", runs[0].currency, "TASK", "RUN"
    rows = [
        (
            format_time(run.started_at),
            run.job,
            run.state.lower(),
            format_seconds(run.runtime_seconds),
            describe_workers(run),
            format_money(run.cost),
            f"{run.attempt.dag_id}.{run.attempt.task_id}" if run.attempt else "-",
            run.run_id,
        )
        for run in runs
    ]
    return format_table([header, *rows], right=(3, 5))
