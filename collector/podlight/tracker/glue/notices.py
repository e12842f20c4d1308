"""Decides which Glue runs call for a notice, and words it."""

from podlight.config.glue import GlueAccount
from podlight.config.tracker import Event
from podlight.explain.glue import describe_glue_error, describe_glue_run
from podlight.model.attempt import AttemptId
from podlight.model.glue import GlueRun
from podlight.model.summary import Context
from podlight.model.units import format_count, format_seconds
from podlight.tracker.notices.notice import Notice

_ENDS: dict[str, Event] = {
    "FAILED": "failed",
    "ERROR": "failed",
    "TIMEOUT": "timed_out",
    "STOPPED": "stopped",
}


def list_glue_events(run: GlueRun, account: GlueAccount) -> list[Event]:
    """Return all that the run calls for as it is now. A streaming job is meant to run on."""
    events = [_ENDS[run.state]] if run.state in _ENDS else []
    if 0 < account.max_workers < run.allocated_workers:
        events.append("too_large")
    if 0 < account.max_minutes * 60 < run.elapsed_seconds and run.job_type != "gluestreaming":
        events.append("too_long")
    return events


def write_glue_notice(event: Event, run: GlueRun, account: GlueAccount, task: Context) -> Notice:
    """*task* is the context of the attempt that started the run, which routes may filter on."""
    lines = [describe_glue_run(run)]
    if event == "too_large":
        lines.append(f"The threshold is {format_count(account.max_workers, 'worker')}.")
    elif event == "too_long":
        lines.append(f"The threshold is {format_seconds(account.max_minutes * 60)}.")
    elif error := describe_glue_error(run):
        lines.append(error)
    if one := run.attempt:
        lines.append(f"Started by {one.dag_id}.{one.task_id}, run {one.run_id}.")
    name = AttemptId(run.account, run.job, run.run_id, -1, run.retry + 1)
    return Notice(
        event,
        run.install,
        name,
        task.owner,
        task.tags,
        "",
        lines,
        run.url,
        glue_job=run.job,
        team=run.team,
    )
