"""`podlight logs`."""

import sys
import time
from collections.abc import Iterable
from pathlib import Path
from typing import get_args

import click

from podlight.cli import options
from podlight.cli.text import print_note, split_task
from podlight.model.errors import PodlightError

_IDS = ("dag_id", "task_id", "run_id", "map_index", "try_number", "loop")
"""A component's own lines have none of these, though their text often names some."""


@click.command(cls=options.Command)
@options.argument("dag", required=False, help="The DAG's id.")
@options.argument("task", required=False, help="The task's id. Default: every task.")
@click.option("--run", help="The run's id. Default: the latest; with --grep, all.")
@click.option("--map-index", type=int, help="Default: every index.")
@click.option("--try", "try_number", type=int, help="Default: every try.")
@click.option("--loop", help="The pass of a looping task group.")
@options.execution
@click.option("--component", help="Instead of a DAG: scheduler, worker, triggerer and so on.")
@click.option("--install", help="Default: the configured one.")
@options.team
@click.option("--grep", help="Only the lines that hold this text, in every run. Case counts.")
@click.option("--store", help="Its kind, such as loki, if several are set.")
@click.option(
    "--since", default="7d", show_default=True, help="A date, a time, or an age such as 90m."
)
@click.option("--follow", "-f", is_flag=True, help="Keep printing new lines.")
@options.json
@options.config
def command(
    dag: str | None,
    task: str | None,
    run: str | None,
    map_index: int | None,
    try_number: int | None,
    loop: str | None,
    execution: int | None,
    component: str | None,
    install: str | None,
    team: str | None,
    grep: str | None,
    store: str | None,
    since: str,
    follow: bool,
    json: bool,
    config: Path | None,
) -> None:
    """Print what a DAG's tasks logged, or search the logs."""
    from podlight.cli import log_lines
    from podlight.config.load import load_settings
    from podlight.model.origin import Component
    from podlight.stores.readers import name_own_install
    from podlight.stores.reading import CLOCK_SKEW, SECOND, Match, join_parts
    from podlight.stores.searching import keep_showing, search_lines
    from podlight.tracker.periods import parse_time

    if grep is not None:
        log_lines.check_search_text(grep)
    elif not (dag or component):
        raise PodlightError(
            "name a DAG, as in `podlight logs my_dag my_task`, or a --component, or give --grep"
        )
    if component and component not in get_args(Component):
        raise PodlightError(f"--component must be one of {', '.join(get_args(Component))}")
    is_own = component not in (None, "", "task", "exporter")
    if is_own and (dag or run or loop or map_index is not None or try_number is not None):
        raise PodlightError(f"the lines of --component {component} belong to no DAG, run or try")
    if execution is not None and (follow or grep or not dag):
        raise PodlightError("--execution needs a DAG, and cannot be given with --follow or --grep")
    if team and follow:
        raise PodlightError("--follow reads one install: give --install instead of --team")

    settings = load_settings(config)
    zone = settings.tracker.load_zone()
    start = max(0, int(parse_time("--since", since, time.time(), zone) * SECOND))
    task, map_index = split_task(task, map_index)
    install = install or ("" if team else name_own_install(settings))
    reader = log_lines.choose_reader(settings, install, team, store)
    given = {
        "cluster": settings.cluster,
        "install": install,
        "component": component,
        "dag_id": dag,
        "task_id": task,
        "run_id": run,
        "map_index": map_index,
        "try_number": try_number,
        "loop": loop,
    }
    match: Match = {name: str(value) for name, value in given.items() if value not in (None, "")}
    if is_own:
        match = {**dict.fromkeys(_IDS, ""), **match}

    if follow:
        lines = join_parts(log_lines.follow(reader, match, start))
        lines = keep_showing(lines, grep) if grep else lines
    elif grep:
        lines = search_lines(reader, match, grep, start, time.time_ns() + CLOCK_SKEW)
        lines = log_lines.require_some(lines, reader, match, grep, start)
    else:
        match, lines = log_lines.read_latest(reader, match, start, execution)
        if dag and not (run and install):
            print_note(f"install {match['install']}, run {match['run_id']}")
        lines = join_parts(lines)
    if json:
        texts: Iterable[str] = map(log_lines.format_json, lines)
    else:
        texts = log_lines.format_for_people(lines, match, with_places=bool(grep))
    sys.stdout.writelines(f"{text}\n" for text in texts)
