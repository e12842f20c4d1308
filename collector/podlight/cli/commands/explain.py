"""`podlight explain`."""

import time
from pathlib import Path

import click

from podlight.cli import options
from podlight.cli.text import print_json, print_note, split_task
from podlight.model.errors import PodlightError


@click.command(cls=options.Command)
@options.argument("dag", help="The DAG's id.")
@options.argument("task", required=False, help="The task's id. Default: the whole run.")
@click.option("--run", help="The run's id. Default: the latest.")
@click.option("--map-index", type=int, help="Default: a summary of them all.")
@click.option("--try", "try_number", type=int, help="Default: the latest.")
@click.option("--loop", help="The pass of a looping task group.")
@options.execution
@click.option("--install", help="Default: the configured one, or any.")
@click.option(
    "--profile", type=options.PATH, metavar="FILE", help="Write its profile for speedscope."
)
@options.json
@options.config
def command(
    dag: str,
    task: str | None,
    run: str | None,
    map_index: int | None,
    try_number: int | None,
    loop: str | None,
    execution: int | None,
    install: str | None,
    profile: Path | None,
    json: bool,
    config: Path | None,
) -> None:
    """Say why a run was late or failed, or where an attempt's time went and why it died."""
    from msgspec import to_builtins
    from msgspec.structs import replace

    from podlight.cli.attempt_views import format_explanation, format_mapped_task
    from podlight.cli.client import (
        explain_absence,
        fetch_attempts,
        fetch_profile,
        fetch_sections,
        make_request,
    )
    from podlight.cli.profile_views import name_profile_fields, write_profile
    from podlight.config.load import load_settings
    from podlight.explain.explanation import explain_attempt, summarize_instances
    from podlight.explain.fields import name_fields
    from podlight.model.query import MAX_LIMIT

    settings = load_settings(config)
    if task is None:
        if (map_index, try_number, loop, profile) != (None,) * 4:
            raise PodlightError("--map-index, --try, --loop and --profile need a TASK")
        from podlight.cli.run_views import print_run

        install = install or settings.install or None
        print_run(settings, json, install=install, dag_id=dag, run_id=run, execution=execution)
        return
    task_id, map_index = split_task(task, map_index)
    request = make_request(
        install=install or settings.install or None,
        dag_id=dag,
        task_id=task_id,
        run_id=run,
        map_index=map_index,
        try_number=try_number,
        loop=loop,
        execution=execution,
        limit=1,
    )
    if not (found := fetch_attempts(settings, request)):
        raise PodlightError(explain_absence(settings, request))
    summary, mapped = found[0], None
    if map_index is None and summary.attempt.map_index >= 0:
        ids = {"run_id": summary.attempt.run_id, "loop": summary.attempt.loop}
        every = replace(request, install=summary.install, limit=MAX_LIMIT, **ids)
        found = fetch_attempts(settings, every)
        if len(found) == MAX_LIMIT:
            print_note(f"only the latest {MAX_LIMIT:,} attempts of this task are counted")
        mapped = summarize_instances(found)
        summary = mapped.first
    if summary.execution and execution is None:
        print_note("this run was deleted and created again: --execution 0 is its first execution")
    sections = fetch_sections(settings, summary)
    inside = fetch_profile(settings, summary, required=profile is not None)
    explanation = explain_attempt(summary, time.time())
    if profile:
        write_profile(profile, inside, explanation.title)
        print_note(f"wrote {profile}, which speedscope opens")
    if json:
        added = {one.name: to_builtins(one.data) for one in sections if one.data is not None}
        added |= name_profile_fields(inside)
        print_json(name_fields(summary) | added | ({"instances": mapped.states} if mapped else {}))
        return
    if mapped:
        print(*format_mapped_task(mapped), "", sep="\n")
    sections = [*inside.sections, *sections]
    print(*format_explanation(explanation, sections, inside.curves), sep="\n")
