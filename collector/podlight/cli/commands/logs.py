"""`podlight logs`."""

import sys
import time
from collections.abc import Iterable
from typing import Annotated, get_args

from typer import Argument, Option

from podlight.cli.options import Config, ExecutionNumber, Json, Team
from podlight.cli.text import print_note, split_task
from podlight.model.errors import PodlightError

_IDS = ("dag_id", "task_id", "run_id", "map_index", "try_number", "loop")
"""A component's own lines have none of these, though their text often names some."""


def command(
    dag: Annotated[str | None, Argument(help="The DAG's id.")] = None,
    task: Annotated[str | None, Argument(help="The task's id. Default: every task.")] = None,
    run: Annotated[
        str | None, Option(help="The run's id. Default: the latest; with --grep, all.")
    ] = None,
    map_index: Annotated[int | None, Option(help="Default: every index.")] = None,
    try_number: Annotated[int | None, Option("--try", help="Default: every try.")] = None,
    loop: Annotated[str | None, Option(help="The pass of a looping task group.")] = None,
    execution: ExecutionNumber = None,
    component: Annotated[
        str | None, Option(help="Instead of a DAG: scheduler, worker, triggerer and so on.")
    ] = None,
    install: Annotated[str | None, Option(help="Default: the configured one.")] = None,
    team: Team = None,
    grep: Annotated[
        str | None, Option(help="Only the lines that hold this text, in every run. Case counts.")
    ] = None,
    store: Annotated[str | None, Option(help="Its kind, such as loki, if several are set.")] = None,
    since: Annotated[str, Option(help="A date, a time, or an age such as 90m.")] = "7d",
    follow: Annotated[bool, Option("--follow", "-f", help="Keep printing new lines.")] = False,
    json: Json = False,
    config: Config = None,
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
