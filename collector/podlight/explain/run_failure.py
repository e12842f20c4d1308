"""Finds a run's first failure, and the tasks that it kept from running."""

from collections.abc import Callable

from podlight.explain.run import MAX_BLOCKED, RunFailure
from podlight.model.runs.dependencies import RunDependencies
from podlight.model.runs.record import RunAttempt
from podlight.model.runs.summary import resolve_run


def find_failure(
    dependencies: RunDependencies, describe: Callable[[RunAttempt], str]
) -> RunFailure | None:
    """A try that was retried, or cleared and run again, is no failure of the run's."""
    lasts = (tries[-1] for tries in dependencies.tries.values())
    failed = [one for one in lasts if one.state in ("failed", "stopped") and not one.will_retry]
    if not failed:
        return None
    first = min(failed, key=lambda one: one.ended_at or 0)
    found = resolve_run(dependencies)
    unrun = {task_id for (task_id, _, _), one in found.items() if one.state == "upstream_failed"}
    reached, blocked = {first.task_id}, []
    for task_id, task in dependencies.graph.items():
        if task_id in unrun and not reached.isdisjoint(task.upstream):
            reached.add(task_id)
            blocked.append(task_id)
    return RunFailure(
        task_id=first.task_id,
        map_index=first.map_index,
        loop=first.loop,
        try_number=first.try_number,
        ended_at=first.ended_at or 0,
        outcome=describe(first),
        blocked=tuple(blocked[:MAX_BLOCKED]),
        blocked_count=len(blocked),
        other_failures=len(failed) - 1,
    )
