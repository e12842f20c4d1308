"""Words a run's explanation, for the command, the report and the pages alike."""

import shlex
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from podlight.explain.attempt import name_task
from podlight.explain.critical_path import PathPhase
from podlight.explain.run import LateDag, PathStep, RunFailure, WaterfallRow
from podlight.model.attempt import AttemptId
from podlight.model.runs.record import RunAttempt, RunSummary
from podlight.model.units import format_count, format_seconds, format_time

_MOST_REASONS = 3
_MOST_NAMES = 3
_MIN_SHARE = 0.1
"""A smaller share of a run's delay is not worth a place in its first sentence."""
_LATE_START_SECONDS = 60
_WAITS: dict[PathPhase, str] = {
    "scheduler": "waited {} for the scheduler",
    "pool": "waited {} for a free slot",
    "queue": "waited {} in the queue",
    "node": "waited {} for a node",
    "image_pull": "spent {} on image pull and init",
    "boot": "took {} to boot",
    "execution": "took {}",
    "deferred": "was deferred for {}",
    "retry_delay": "waited {} to be retried",
    "cleared": "waited {} until it was cleared and run again",
}


class Delay(NamedTuple):
    """Time that one task instance spent on the path, beyond what it usually does."""

    seconds: float
    text: str
    phase: PathPhase | None = None
    """Set if the task's usual time in this phase is known."""


def name_step(step: PathStep | RunFailure | WaterfallRow | RunAttempt) -> str:
    """Return the task as tables show it, such as `load[3]`."""
    return name_task(AttemptId("", step.task_id, "", step.map_index, step.try_number, step.loop))


def name_target(dag_id: str, task_id: str) -> str:
    """Return a task of another DAG or, with no *task_id*, that DAG, as a sentence names it."""
    return f"`{dag_id}.{task_id}`" if task_id else f"the DAG `{dag_id}`"


def name_path_phase(phase: PathPhase) -> str:
    return phase.replace("_", " ")


def round_seconds(seconds: float) -> str:
    """Format a time with no more precision than a sentence needs."""
    unit = 60 if seconds >= 600 else 1 if seconds >= 9.5 else 0.1
    return format_seconds(round(seconds / unit) * unit or seconds)


def describe_run(
    run: RunSummary, path: Sequence[PathStep], failure: RunFailure | None, idle: str = ""
) -> str:
    """Return the answer that a run's explanation opens with. *idle* is from `describe_idle_run`."""
    if run.state == "queued":
        return "Queued: it has not started yet."
    seconds = run.duration_seconds or sum(step.seconds for step in path)
    took, late = round_seconds(seconds), round_seconds(run.late_seconds or 0)
    usual = "" if run.usual_seconds is None else round_seconds(run.usual_seconds)
    if run.state == "failed":
        lateness = f", {late} later than usual" if run.late_seconds else ""
        why = _describe_failure(failure) if failure else "No task's failure was recorded."
        return f"Failed after {took}{lateness}. {why}"
    if run.state == "unknown":
        opening = f"No source reported how it ended; its last task ended after {took}."
    elif run.state == "running" and run.late_seconds:
        opening = f"Running for {took}, which is already {late} longer than usual."
    elif run.state == "running":
        opening = f"Running for {took}{usual and f'; it usually takes {usual}'}."
    elif run.late_seconds:
        opening = f"Finished {late} later than usual."
    else:
        opening = f"Finished in {took}{usual and f'; it usually takes {usual}'}."
    parts = [opening, idle or describe_path(path, run.late_seconds)]
    if failure:
        parts.append(_describe_failure(failure))
    return " ".join(filter(None, parts))


def describe_path(path: Sequence[PathStep], late_seconds: float | None) -> str:
    """Say what made a late run late. Of any other, say which part of its path was the longest."""
    if late_seconds:
        delays = list(_list_delays(path, compare=True))
        least = late_seconds * _MIN_SHARE
        delays += _add_up_by_phase([one for one in delays if one.seconds < least])
        reasons = sorted(delays, key=lambda one: -one.seconds)[:_MOST_REASONS]
        if texts := [one.text for one in reasons if one.seconds >= least]:
            return f"{'; '.join(texts)}."
    longest = max(_list_delays(path, compare=False), key=lambda one: one.seconds, default=None)
    lead = "No single task stands out; the longest part" if late_seconds else "The longest part"
    return f"{lead}: {longest.text}." if longest else ""


def _list_delays(path: Sequence[PathStep], compare: bool) -> Iterator[Delay]:
    """Yield the time in each instance's phases. Its earlier tries count together, as one delay."""
    instances = defaultdict(list)
    for step in path:
        instances[step.task_id, step.map_index, step.loop].append(step)
    for *earlier, last in instances.values():
        name, phases = f"`{name_step(last)}`", dict(last.phases)
        if earlier:
            lost = sum(step.seconds for step in earlier)
            lost += phases.pop("retry_delay", 0) + phases.pop("cleared", 0)
            failures = sum(step.state == "failed" for step in earlier)
            what = f"lost {round_seconds(lost)} to {format_count(failures, 'failed attempt')}"
            if "cleared" in last.phases or not failures:
                what = f"was cleared and run again, which added {round_seconds(lost)}"
            yield Delay(lost, f"{name} {what}")
        for phase, seconds in phases.items():
            usual = last.usual_phases.get(phase, 0) if compare else 0
            if (excess := seconds - usual) > 0:
                # Where the usual time is next to none, the whole time says the same more plainly.
                longer = usual > 0 if phase == "execution" else usual > excess * _MIN_SHARE
                amount = f"{round_seconds(excess)} longer" if longer else round_seconds(seconds)
                text = _describe_phase(last, phase, amount)
                if compare and last.changed and phase in ("execution", "image_pull", "boot"):
                    text += f" (changed: {', '.join(last.changed)})"
                elif compare and phase == "execution" and last.usual_seconds is None:
                    text += " (it does not usually run)"
                yield Delay(excess, f"{name} {text}", None if last.usual_seconds is None else phase)


def _add_up_by_phase(delays: Sequence[Delay]) -> Iterator[Delay]:
    """Many small delays of one kind, such as a wait for each node, may together be the reason."""
    for phase, wording in _WAITS.items():
        if len(some := [one.seconds for one in delays if one.phase == phase]) > 1:
            text = wording.format(f"{round_seconds(sum(some))} longer").replace("was ", "were ")
            yield Delay(sum(some), f"{len(some)} tasks together {text}")


def _describe_phase(step: PathStep, phase: PathPhase, amount: str) -> str:
    if phase in ("execution", "deferred") and (other := step.waited_for):
        return f"waited {amount} for {name_target(other.dag_id, other.task_id)}"
    if phase == "pool" and step.slot_held_by:
        return f"{_WAITS[phase].format(amount)} (mostly held by `{step.slot_held_by}`)"
    return _WAITS[phase].format(amount)


def _describe_failure(failure: RunFailure) -> str:
    text = f"`{name_step(failure)}` failed"
    if failure.other_failures:
        text = f"`{name_step(failure)}` was the first of {failure.other_failures + 1:,} to fail"
    if failure.try_number > 1:
        text += f", on try {failure.try_number}"
    if failure.blocked:
        text += f", and blocked {_list_tasks(failure.blocked, failure.blocked_count)}"
    return f"{text}."


def _list_tasks(task_ids: Sequence[str], count: int) -> str:
    names = [f"`{name}`" for name in task_ids[: _MOST_NAMES + (count == _MOST_NAMES + 1)]]
    if rest := count - len(names):
        names.append(f"{rest:,} other tasks")
    return " and ".join(filter(None, (", ".join(names[:-1]), names[-1])))


def describe_idle_run(task_ids: Sequence[str], seconds: float) -> str:
    """Say that a run has had no open attempt for so many *seconds*, and which tasks are next."""
    text = f"No task has run for {round_seconds(seconds)}"
    return f"{text}; next: {_list_tasks(task_ids, len(task_ids))}." if task_ids else f"{text}."


def list_notes(run: RunSummary, first_began_at: float | None, has_graph: bool) -> Iterator[str]:
    """Yield what a reader must know to read the run's figures rightly."""
    if run.execution:
        yield "It was deleted and created again; this is a later execution of the same run id."
    if run.cleared and first_began_at:
        yield (
            f"It first ran at {format_time(first_began_at)} UTC and was cleared. As in Airflow, "
            "its duration counts from its new start."
        )
    delay = run.started_at - (run.run_after or run.started_at)
    if run.run_type == "scheduled" and not run.cleared and delay >= _LATE_START_SECONDS:
        yield f"It started {round_seconds(delay)} after it was due."
    if first_began_at and not has_graph:
        yield (
            "No task reported this DAG's dependencies, so the path follows the order of the "
            "attempts. Install or upgrade the plugin."
        )


def describe_late_dag(dag: LateDag, name_install: bool) -> tuple[str, str]:
    """Return a report's sentences on a DAG's late runs, and the command that explains the worst."""
    words = ["podlight", "explain", dag.dag_id, "--run", dag.worst_run_id]
    words += ["--install", dag.install] if name_install else []
    text = f"{dag.late_runs:,} of {format_count(dag.runs, 'run')} late. "
    worst = "The worst: " if dag.late_runs > 1 else ""
    return f"{text}{worst}{dag.worst_answer}", shlex.join(words)
