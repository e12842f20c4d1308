"""`podlight explain`."""

import time
from typing import Annotated

from typer import Argument, Option

from podlight.cli.options import Config, Json
from podlight.cli.text import split_task
from podlight.model.errors import PodlightError


def command(
    dag: Annotated[str, Argument(help="The DAG's id.")],
    task: Annotated[str, Argument(help="The task's id.")],
    run: Annotated[str | None, Option(help="The run's id. Default: the latest.")] = None,
    map_index: Annotated[int | None, Option(help="Default: the latest to begin.")] = None,
    try_number: Annotated[int | None, Option("--try", help="Default: the latest.")] = None,
    loop: Annotated[str | None, Option(help="The pass of a looping task group.")] = None,
    install: Annotated[str | None, Option(help="Default: the configured one, or any.")] = None,
    json: Json = False,
    config: Config = None,
) -> None:
    """Say where an attempt's time went, what it used and why it died."""
    from podlight.cli import attempt_views
    from podlight.cli.client import ask_ledger, explain_absence, make_query
    from podlight.cli.explanation import explain
    from podlight.config.load import load_settings

    settings = load_settings(config)
    task_id, map_index = split_task(task, map_index)
    query = make_query(
        install=install or settings.install or None,
        dag_id=dag,
        task_id=task_id,
        run_id=run,
        map_index=map_index,
        try_number=try_number,
        loop=loop,
        limit=1,
    )
    if not (found := ask_ledger(settings, query)):
        raise PodlightError(explain_absence(settings, query))
    if json:
        attempt_views.print_json(attempt_views.flatten(found[0]))
    else:
        print("\n".join(explain(found[0], time.time())))
