"""Puts a DAG's graph together from the entries that the plugin reports."""

from collections.abc import Mapping, Sequence
from graphlib import CycleError, TopologicalSorter

import msgspec

from podlight.model.facts.run import GraphEntry, TaskKind


class GraphTask(msgspec.Struct, frozen=True, gc=False):
    """A task and its dependencies. `GraphEntry` describes the fields."""

    upstream: tuple[str, ...] = ()
    trigger_rule: str = "all_success"
    kind: TaskKind = ""
    mapped_by: str = ""
    loop_gate: str = ""


DagGraph = Mapping[str, GraphTask]
"""Every task of a DAG by its id, each after all its upstream tasks. Empty if it is not known."""


def build_graph(entries: Sequence[GraphEntry]) -> DagGraph:
    """Return the graph, or an empty one if the entries have a cycle or a dangling reference."""
    upstream: dict[str, list[str]] = {}
    try:
        for entry in entries:
            upstream.setdefault(entry.task_id, []).extend(
                [entries[position].task_id for position in entry.upstream]
            )
        order = list(TopologicalSorter(upstream).static_order())
    except (IndexError, CycleError):
        return {}
    first = {entry.task_id: entry for entry in reversed(entries)}
    return {
        one.task_id: GraphTask(
            tuple(upstream[one.task_id]), one.trigger_rule, one.kind, one.mapped_by, one.loop_gate
        )
        for one in map(first.__getitem__, order)
    }


def list_final_tasks(graph: DagGraph) -> list[str]:
    """Return the tasks whose states decide the run's: its leaves, leaving teardowns aside."""
    counted = {name: task for name, task in graph.items() if task.kind != "teardown"} or graph
    followed = {name for task in counted.values() for name in task.upstream}
    return [name for name in counted if name not in followed]
