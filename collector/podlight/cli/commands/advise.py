"""`podlight advise`."""

from typing import Annotated

from typer import Argument

from podlight.cli.options import Config, InstallName, Json, Owner, Team
from podlight.cli.text import print_json, split_task


def command(
    dag: Annotated[str, Argument(help="The DAG's id. Default: every DAG.")] = "",
    task: Annotated[str, Argument(help="The task's id. Default: every task.")] = "",
    install: InstallName = None,
    team: Team = None,
    owner: Owner = None,
    json: Json = False,
    config: Config = None,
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
