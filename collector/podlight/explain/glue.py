"""Words an AWS Glue run, by itself and as a part of the attempt that follows it."""

import shlex
from urllib.parse import quote

from podlight.model.glue import FAILED_STATES, LOST, GlueRun
from podlight.model.summary import Summary
from podlight.model.units import format_count, format_money, format_number, format_seconds

_STATES = {
    "STARTING": "is starting",
    "RUNNING": "is running",
    "STOPPING": "is stopping",
    "WAITING": "is waiting for capacity",
    "SUCCEEDED": "succeeded",
    "FAILED": "failed",
    "ERROR": "failed in the Glue service",
    "STOPPED": "was stopped",
    "TIMEOUT": "timed out",
    "EXPIRED": "expired",
    LOST: "was deleted before its end was seen",
}
_CONSOLES = {"cn": "console.amazonaws.cn", "us-gov": "console.amazonaws-us-gov.com"}
_CLOCK_SLACK_SECONDS = 10


def link_glue_run(region: str, job: str, run_id: str) -> str:
    """Return the address of the run's page in the AWS console."""
    hosts = (host for prefix, host in _CONSOLES.items() if region.startswith(f"{prefix}-"))
    page = f"job/{quote(job, safe='')}/run/{quote(run_id, safe='')}"
    return (
        f"https://{next(hosts, 'console.aws.amazon.com')}/gluestudio/home?region={region}#/{page}"
    )


def describe_glue_state(state: str) -> str:
    return _STATES.get(state, f"is in the state {state}")


def describe_workers(run: GlueRun) -> str:
    if run.job_type == "pythonshell":
        return f"Python shell, {run.dpus:g} DPU"
    if run.worker_type and run.workers:
        text = format_count(run.workers, f"{run.worker_type} worker")
    else:
        text = format_count(run.dpus, "DPU")
    if run.mean_workers < run.allocated_workers:
        text = f"up to {text}, {format_number(run.mean_workers)} on average"
    return text + (", Flex" if run.execution_class == "FLEX" else "")


def describe_glue_run(run: GlueRun) -> str:
    """Say its state, times, workers and cost, but not its error."""
    times = [f"ran {format_seconds(run.runtime_seconds)}"] if run.runtime_seconds else []
    times += [f"waited {format_seconds(run.wait_seconds)}"] if run.wait_seconds >= 1 else []
    cost = f"about {format_money(run.cost, run.currency)}{'' if run.ended_at else ' so far'}"
    retry = f" (Glue's retry {run.retry})" if run.retry else ""
    details = "; ".join(filter(None, (", ".join(times), describe_workers(run), cost)))
    return f"Glue job {run.job}{retry} {describe_glue_state(run.state)}: {details}."


def describe_glue_error(run: GlueRun) -> str:
    """Quote why it failed or why it waits. This is the job's own text."""
    if run.error and run.state != "SUCCEEDED":
        return f"Error: {run.error.rstrip('.')}."
    return f"{run.state_detail.rstrip('.')}." if run.state == "WAITING" and run.state_detail else ""


def is_left_running(run: GlueRun, summary: Summary) -> bool:
    """Return whether the run is known to have gone on after the attempt failed or was stopped."""
    if summary.ended_at is None or summary.state not in ("failed", "stopped"):
        return False
    if run.ended_at is None:
        return run.checked_at >= summary.ended_at and run.state != "STOPPING"
    return run.state != "STOPPED" and run.ended_at > summary.ended_at + _CLOCK_SLACK_SECONDS


def has_problem(run: GlueRun, summary: Summary) -> bool:
    return run.state in FAILED_STATES or is_left_running(run, summary)


def describe_relation(run: GlueRun, summary: Summary, last_try: int) -> list[str]:
    """Say how the run outlasts the attempt. *last_try* is the latest try that follows the run."""
    sentences, own = [], summary.attempt.try_number
    if run.attempt and run.attempt != summary.attempt:
        sentences.append(f"Try {run.attempt.try_number} started it, and its cost counts there.")
    if last_try > own:
        sentences.append(f"Try {last_try} reattached to it.")
    elif is_left_running(run, summary) and run.ended_at and summary.ended_at:
        after = format_seconds(run.ended_at - summary.ended_at)
        sentences.append(f"It was left running for {after} after the task ended.")
    elif is_left_running(run, summary):
        stop = ["aws", "glue", "batch-stop-job-run", f"--region={run.region}"]
        stop += (f"--job-name={run.job}", f"--job-run-ids={run.run_id}")
        sentences.append(
            f"It was left running after the task ended. To stop it: {shlex.join(stop)}"
        )
    return sentences
