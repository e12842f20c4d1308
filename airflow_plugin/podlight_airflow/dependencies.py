"""Reports, from the task's own process, what the run's tasks wait for in this DAG and in others.

Only the first few tasks of a run describe the DAG. Any other reports nothing, unless it skips
tasks, triggers a run or senses another DAG.
"""

import heapq
from collections.abc import Callable, Iterable, Iterator
from functools import cache
from hashlib import blake2b
from typing import Any

import msgspec
import wrapt

from podlight.model.attempt import AttemptId
from podlight.model.facts.run import (
    IDS_PER_LIST,
    MAX_PARTS,
    TASKS_PER_PART,
    Branched,
    DagLink,
    GraphEntry,
    GraphPart,
    TaskKind,
)
from podlight_airflow import versions
from podlight_airflow.guard import suppress_errors

Report = Callable[[GraphPart | Branched | DagLink], None]

_REPORTERS = 2
"""So many of a DAG's first tasks report it, in case one of them never starts."""
_SKIPPED_BY_SUCCESS = ("all_failed", "one_failed", "all_skipped")
"""A task with one of these rules is skipped when the empty tasks before it succeed."""


def report_dependencies(ti: Any, attempt: AttemptId, report: Report) -> None:
    """Call this before the task's own code runs."""
    task = ti.task
    if attempt.map_index <= 0 and _is_reporter(task):
        for part in describe_graph(task.dag):
            report(part)
        if event := max(versions.list_asset_events(ti), key=lambda e: e.timestamp, default=None):
            index = -1 if event.source_map_index is None else event.source_map_index
            ids = {"dag_id": event.source_dag_id, "run_id": event.source_run_id}
            report(DagLink(kind="asset", task_ids=(event.source_task_id,), map_index=index, **ids))
    operator = task.operator_class if isinstance(task.operator_class, type) else type(task)
    bases = {base.__name__ for base in operator.__mro__}
    if "ExternalTaskSensor" in bases:
        _follow_sensor(operator, cache(report))
    if bases & {"TriggerDagRunOperator", "SkipMixin"}:
        _follow_xcoms(type(ti), cache(report))
    if attempt.map_index < 0 and task.downstream_task_ids:
        _follow_result(task, report)
    if "SkipMixin" in bases and not versions.records_skips_by_task():
        _follow_skips(operator, cache(report))


def _is_reporter(task: Any) -> bool:
    """Whether *task* is among the first that run in a process. Unmapped ones are surer to."""
    tasks = task.dag.task_dict

    @cache
    def is_prelude(task_id: str) -> bool:
        return versions.is_empty_task(tasks[task_id]) and is_first(task_id)

    def is_first(task_id: str) -> bool:
        one = tasks[task_id]
        skipped = (
            one.upstream_task_ids and versions.read_enum(one.trigger_rule) in _SKIPPED_BY_SUCCESS
        )
        return not skipped and all(map(is_prelude, one.upstream_task_ids))

    if not is_first(task.task_id):
        return False
    firsts = (name for name in tasks if is_first(name) and not is_prelude(name))
    ranked = heapq.nsmallest(_REPORTERS, firsts, key=lambda n: (bool(_find_mapping(tasks[n])), n))
    return task.task_id in ranked


def _find_mapping(task: Any) -> str:
    if group := task.get_closest_mapped_task_group():
        return str(group.group_id)
    return str(task.task_id) if hasattr(task, "expand_input") else ""


def _find_loop_gate(task: Any) -> str:
    group = task.task_group
    while group is not None and not hasattr(group, "gate_task_id"):
        group = group.parent_group
    return "" if group is None else str(group.gate_task_id)


def _find_kind(task: Any) -> TaskKind:
    if versions.is_empty_task(task):
        return "empty"
    if task.is_teardown and not task.on_failure_fail_dagrun:
        return "teardown"
    return "setup" if task.is_setup else ""


def describe_graph(dag: Any) -> list[GraphPart]:
    """Return the DAG's graph in parts, or none if it would take more than `MAX_PARTS`."""
    tasks = dag.task_dict
    positions = {task_id: position for position, task_id in enumerate(sorted(tasks))}
    entries, further = [], list[GraphEntry]()
    for task_id in positions:
        task = tasks[task_id]
        first, *rest = _split(sorted(map(positions.__getitem__, task.upstream_task_ids))) or [()]
        rule = versions.read_enum(task.trigger_rule)
        places = _find_mapping(task), _find_loop_gate(task)
        entries.append(GraphEntry(task_id, first, rule, _find_kind(task), *places))
        further += (GraphEntry(task_id, some) for some in rest)
        if len(entries) + len(further) > MAX_PARTS * TASKS_PER_PART:
            return []
    digest = blake2b(msgspec.msgpack.encode(entries + further), digest_size=12).hexdigest()
    parts = _split(entries + further, TASKS_PER_PART)
    return [
        GraphPart(digest=digest, part=number, parts=len(parts), entries=some)
        for number, some in enumerate(parts)
    ]


def _split(items: list[Any], size: int = IDS_PER_LIST) -> list[tuple[Any, ...]]:
    return [tuple(items[at : at + size]) for at in range(0, len(items), size)]


def _follow_sensor(operator: type, report: Report) -> None:
    """The dates are taken as the sensor works them out, since that may call the user's function."""

    def find_dates(wrapped: Any, sensor: Any, args: Any, kwargs: Any) -> Any:
        dates = wrapped(*args, **kwargs)
        with suppress_errors("report what the sensor waits for"):
            report(
                DagLink(
                    kind="sensor",
                    dag_id=sensor.external_dag_id,
                    logical_date=max(dates).timestamp() if dates else None,
                    task_ids=tuple(sorted(sensor.external_task_ids or ()))[:IDS_PER_LIST],
                    task_group=sensor.external_task_group_id or "",
                    waits=True,
                )
            )
        return dates

    wrapt.wrap_function_wrapper(operator, "_get_dttm_filter", find_dates)


def _follow_xcoms(task_instance: type, report: Report) -> None:
    """Airflow notes in an XCom which run a task triggered, and which tasks it skipped."""

    def push(wrapped: Any, ti: Any, args: Any, kwargs: Any) -> Any:
        with suppress_errors("report what the task triggered or skipped"):
            given = dict(zip(("key", "value"), args, strict=False)) | kwargs
            for fact in _read_xcom(ti.task, given["key"], given["value"]):
                report(fact)
        return wrapped(*args, **kwargs)

    wrapt.wrap_function_wrapper(task_instance, "xcom_push", push)


def _read_xcom(task: Any, key: str, value: Any) -> Iterator[Branched | DagLink]:
    if key == "trigger_run_id" and hasattr(task, "trigger_dag_id"):
        waits = bool(task.wait_for_completion)
        yield DagLink(kind="trigger", dag_id=task.trigger_dag_id, run_id=value, waits=waits)
    elif key == "skipmixin_key" and "followed" in value:
        yield from _list_skips(task.downstream_task_ids - set(value["followed"]))
    elif key == "skipmixin_key":
        yield from _list_skips(value["skipped"])


def _follow_result(task: Any, report: Report) -> None:
    """The scheduler skips the tasks that are mapped over an empty result."""
    module, function, parameter = versions.locate_result_handler()

    def handle(wrapped: Any, _: Any, args: Any, kwargs: Any) -> Any:
        with suppress_errors("report an empty result"):
            result = args[0] if args else kwargs[parameter]
            if type(result) in (list, tuple, dict) and not result:
                mapped = task.iter_mapped_dependants()
                groups = (
                    one.iter_tasks() if hasattr(one, "iter_tasks") else [one] for one in mapped
                )
                for fact in _list_skips({one.task_id for group in groups for one in group}):
                    report(fact)
        return wrapped(*args, **kwargs)

    wrapt.wrap_function_wrapper(module, function, handle)


def _follow_skips(operator: type, report: Report) -> None:
    def skip(wrapped: Any, _: Any, args: Any, kwargs: Any) -> Any:
        if isinstance(kwargs.get("tasks"), Iterator):  # To read it would use it up.
            kwargs = {**kwargs, "tasks": list(kwargs["tasks"])}
        with suppress_errors("report what the task skipped"):
            tasks = args[2] if len(args) > 2 else kwargs["tasks"]
            if not isinstance(tasks, Iterator):
                for fact in _list_skips(one.task_id for one in tasks):
                    report(fact)
        return wrapped(*args, **kwargs)

    wrapt.wrap_function_wrapper(operator, "skip", skip)


def _list_skips(task_ids: Iterable[str]) -> Iterator[Branched]:
    return (Branched(skipped=some) for some in _split(sorted(task_ids)))
