"""`podlight advise`."""

import textwrap
from typing import Annotated

from typer import Argument, Option

from podlight.cli.options import Config, Json
from podlight.cli.text import escape_control_chars, split_task


def command(
    dag: Annotated[str, Argument(help="The DAG's id. Default: every DAG.")] = "",
    task: Annotated[str, Argument(help="The task's id. Default: every task.")] = "",
    install: Annotated[str | None, Option(help="Default: the configured one, or all.")] = None,
    team: Annotated[str | None, Option(help="Only this team's installs.")] = None,
    owner: Annotated[str | None, Option(help="Only the tasks of this Airflow owner.")] = None,
    json: Json = False,
    config: Config = None,
) -> None:
    """Say which tasks to resize, to move to warm workers or to defer, and what that saves."""
    import msgspec

    from podlight.cli.attempt_views import format_cell, print_json
    from podlight.cli.client import ask_tracker
    from podlight.config.load import load_settings
    from podlight.tracker.advice.types import Advice
    from podlight.tracker.advice.wording import describe_saving, list_tips
    from podlight.tracker.requests import AdviceQuestion

    settings = load_settings(config)
    question = AdviceQuestion(
        install=install or settings.install or None,
        team=team,
        owner=owner,
        dag_id=dag,
        task_id=split_task(task, None)[0] or "",
    )
    advice = ask_tracker(settings, "/v1/advice", question, Advice)
    if json:
        print_json(msgspec.to_builtins(advice))
        return
    if not (tips := list_tips(advice)):
        print(
            "No advice: nothing is worth changing, or no task has run this week with "
            f"{advice.min_samples} attempts on record in pods of its own."
        )
        return
    for tip in tips:
        saving = describe_saving(tip.weekly_saving, advice.currency)
        print(format_cell(f"[{tip.install}] {tip.title}: {saving}"))
        for detail in tip.details:
            print(f"  {format_cell(detail)}")
        print(
            f"\n{textwrap.indent(escape_control_chars(tip.snippet), '    ')}\n"
            if tip.snippet
            else ""
        )
    print("Savings are estimates over the last seven days, and can overlap.")
    if advice.sizing:
        print("The snippets need: from kubernetes.client import models as k8s")
