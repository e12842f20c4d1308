"""Facts about a run as a whole: its DAG's graph, its branches, and its ties to other DAGs.

They are stored with the run, and not in the record of the attempt that printed them.
"""

from typing import Literal

import msgspec

TASKS_PER_PART = 50
MAX_PARTS = 400
IDS_PER_LIST = 100
"""A fact's collections are cut at this length, so a longer list is sent in pieces."""

TaskKind = Literal["", "empty", "setup", "teardown"]
"""An `empty` task succeeds with no process. A `teardown` has no bearing on the run's state."""


class GraphEntry(msgspec.Struct, frozen=True, array_like=True, omit_defaults=True, gc=False):
    """A task of a DAG. One with many upstream tasks has further entries that list the rest."""

    task_id: str
    upstream: tuple[int, ...] = ()
    """The positions of their entries, counted through all the parts."""
    trigger_rule: str = "all_success"
    kind: TaskKind = ""
    mapped_by: str = ""
    """The id of its mapped task group, or its own id if it is mapped by itself."""
    loop_gate: str = ""
    """In a looping task group, the task that starts the next pass."""


class GraphPart(msgspec.Struct, frozen=True, kw_only=True, tag="graph", gc=False):
    """A piece of the DAG's graph. Only the first few tasks of a run report it."""

    digest: str
    part: int
    parts: int
    entries: tuple[GraphEntry, ...]


class Branched(msgspec.Struct, frozen=True, kw_only=True, tag="branched", gc=False):
    """The attempt, a branch or a short circuit, has skipped these tasks."""

    skipped: tuple[str, ...]


class DagLink(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True, tag="link", gc=False):
    """A tie between the attempt and a run of another DAG in the same install."""

    kind: Literal["asset", "trigger", "sensor"]
    """That run produced the asset that started this run; or the attempt triggered or senses it."""
    dag_id: str
    run_id: str = ""
    logical_date: float | None = None
    """A sensor names its run by this."""
    task_ids: tuple[str, ...] = ()
    task_group: str = ""
    """The producer, or what the sensor waits for. With neither, the whole run."""
    map_index: int = -1
    waits: bool = False
    """The attempt lasts until that run or those tasks have ended."""


class RunRow(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True, tag="run", gc=False):
    """A run's row in Airflow's metadata database."""

    dag_id: str
    run_id: str
    state: str
    run_type: str = ""
    logical_date: float | None = None
    run_after: float | None = None
    started_at: float | None = None
    ended_at: float | None = None
