"""`podlight advise`."""

from pathlib import Path

import click

from podlight.cli import options
from podlight.cli.text import print_json, split_task


@click.command(cls=options.Command)
@options.argument("dag", default="", help="The DAG's id. Default: every DAG.")
@options.argument("task", default="", help="The task's id. Default: every task.")
@options.install
@options.team
@options.owner
@options.json
@options.config
def command(
    dag: str,
    task: str,
    install: str | None,
    team: str | None,
    owner: str | None,
    json: bool,
    config: Path | None,
) -> None:
    """Say which tasks to resize, to move to warm workers or to defer, and what that saves."""
    import msgspec

    from podlight.cli.client import fetch_answer
    from podlight.cli.report_views import format_advice
    from podlight.config.load import load_settings
    from podlight.explain.advice import Advice
    from podlight.tracker.requests import AdviceRequest

    settings = load_settings(config)
    request = AdviceRequest(
        install=install or settings.install or None,
        team=team,
        owner=owner,
        dag_id=dag,
        task_id=split_task(task, None)[0] or "",
    )
    advice = fetch_answer(settings, request, Advice)
    if json:
        print_json(msgspec.to_builtins(advice))
    else:
        print(*format_advice(advice, list_all=bool(dag)), sep="\n")
