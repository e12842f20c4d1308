"""Works out what each task instance of a run waited for, by Airflow's trigger rules.

An empty, skipped or upstream_failed instance has no attempt. Its state follows from its upstream
instances, and it passes on the attempt whose end decided that state.
"""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import Literal, NamedTuple

from podlight.model.facts.run import Branched
from podlight.model.runs.graph import GraphTask
from podlight.model.runs.record import CLOCK_ERROR_SECONDS, RunAttempt, RunRecord

Instance = tuple[str, int, int]
"""A task's id, its map index and its loop's pass. A number that does not apply is -1."""

InstanceState = Literal["pending", "ready", "success", "failed", "skipped", "upstream_failed"]
"""`pending`: it runs, or its upstream instances do. `ready`: it may start, and has not."""


class Resolution(NamedTuple):
    """An instance's state, and the attempt whose end gave it that state."""

    state: InstanceState
    by: RunAttempt | None = None


_PENDING = Resolution("pending")
_UNKNOWN_TASK = GraphTask()
_EVERY_INDEX = -2
"""Stands for all of a mapped task's instances, so that they are gone through only once."""
_FAILURES = ("failed", "upstream_failed")
_EARLY: dict[str, dict[str, InstanceState]] = {
    "all_success": {**dict.fromkeys(_FAILURES, "upstream_failed"), "skipped": "skipped"},
    "all_failed": {"success": "skipped", "skipped": "skipped"},
    "all_skipped": dict.fromkeys(("success", *_FAILURES), "skipped"),
    "all_done_min_one_success": {"skipped": "skipped"},
    "one_success": {"success": "ready"},
    "one_failed": dict.fromkeys(_FAILURES, "ready"),
    "one_done": {"success": "ready", "failed": "ready"},
    "none_failed": dict.fromkeys(_FAILURES, "upstream_failed"),
    "none_failed_min_one_success": dict.fromkeys(_FAILURES, "upstream_failed"),
    "none_skipped": {"skipped": "skipped"},
}
"""For each trigger rule, the upstream states that decide it without waiting for the others."""
_NEED_SUCCESS = ("one_success", "none_failed_min_one_success", "all_done_min_one_success")


def identify_instance(attempt: RunAttempt) -> Instance:
    number = attempt.loop.partition(".")[0]
    return attempt.task_id, attempt.map_index, int(number) if number.isdecimal() else -1


def _find_end(resolution: Resolution) -> float:
    return (resolution.by and resolution.by.ended_at) or 0


def apply_rule(trigger_rule: str, upstream: Sequence[Resolution]) -> Resolution:
    """Return what becomes of an instance whose upstream instances have these states."""
    if trigger_rule == "always" or not upstream:
        return Resolution("ready")
    early = _EARLY.get(trigger_rule, {})
    if deciding := [one for one in upstream if one.state in early]:
        first = min(deciding, key=lambda one: (_find_end(one), one.state not in _FAILURES))
        return Resolution(early[first.state], first.by)
    states, last = {one.state for one in upstream}, max(upstream, key=_find_end).by
    if states & {"pending", "ready"}:
        return _PENDING
    if trigger_rule in ("one_failed", "one_done"):
        return Resolution("skipped", last)
    if trigger_rule in _NEED_SUCCESS and "success" not in states:
        return Resolution("skipped" if states == {"skipped"} else "upstream_failed", last)
    return Resolution("ready", last)


class RunDependencies:
    """Answers questions on the dependencies between the instances of one run."""

    def __init__(self, record: RunRecord) -> None:
        self.graph = graph = record.graph
        self.attempts = [
            one for one in record.attempts if graph.get(one.task_id, _UNKNOWN_TASK).kind != "empty"
        ]
        """Only the metadata database shows empty tasks as attempts, so those are left out."""
        self.tries: dict[Instance, list[RunAttempt]] = {}
        for one in self.attempts:
            self.tries.setdefault(identify_instance(one), []).append(one)
        self._indexes: defaultdict[tuple[str, int], set[int]] = defaultdict(set)
        self._last_pass: dict[str, int] = {}
        self._last_began_at: dict[str, float] = {}
        for (task_id, index, number), tries in self.tries.items():
            task = graph.get(task_id, _UNKNOWN_TASK)
            if index >= 0:
                self._indexes[task.mapped_by or task_id, number].add(index)
            if number > self._last_pass.get(task.loop_gate, -1):
                self._last_pass[task.loop_gate] = number
            if tries[-1].began_at > self._last_began_at.get(task_id, 0):
                self._last_began_at[task_id] = tries[-1].began_at
        self._skippers: defaultdict[tuple[str, int], list[RunAttempt]] = defaultdict(list)
        self._read_branches(record)
        self._passed: set[str] = set()
        """The tasks that something downstream no longer waits for, or it would not have begun."""
        for task_id, task in reversed(list(graph.items())):
            began = task_id in self._last_began_at or task_id in self._passed
            if began and not task.trigger_rule.startswith(("one_", "always")):
                self._passed.update(task.upstream)

    def _read_branches(self, record: RunRecord) -> None:
        if not (facts := [fact for fact in record.facts if isinstance(fact.body, Branched)]):
            return
        by_id = {(a.task_id, a.map_index, a.loop, a.try_number): a for a in self.attempts}
        for _, ids, body in facts:
            assert isinstance(body, Branched)
            if ids and (by := by_id.get((ids.task_id, ids.map_index, ids.loop, ids.try_number))):
                group = self.graph.get(by.task_id, _UNKNOWN_TASK).mapped_by
                for task_id in body.skipped:
                    inside = group and self.graph.get(task_id, _UNKNOWN_TASK).mapped_by == group
                    self._skippers[task_id, by.map_index if inside else -1].append(by)

    def list_instances(self, task_id: str, number: int | None = None) -> list[Instance]:
        """Return a task's instances in a loop's pass, by default the last one."""
        task = self.graph.get(task_id, _UNKNOWN_TASK)
        if number is None:
            number = self._find_last_pass(task)
        indexes = self._indexes.get((task.mapped_by or task_id, number))
        return [(task_id, index, number) for index in indexes or (-1,)]

    def _find_last_pass(self, task: GraphTask) -> int:
        return self._last_pass.get(task.loop_gate, -1) if task.loop_gate else -1

    def list_upstream(self, instance: Instance) -> Iterator[Instance]:
        """Within a mapped group or a loop, an instance waits only for its own index or pass."""
        for one in self._list_sources(instance):
            yield from self.list_instances(one[0], one[2]) if one[1] == _EVERY_INDEX else (one,)

    def _list_sources(self, instance: Instance) -> Iterator[Instance]:
        task_id, index, number = instance
        task = self.graph.get(task_id, _UNKNOWN_TASK)
        gate, starts_pass = task.loop_gate, True
        for name in task.upstream:
            other = self.graph[name]
            same_loop = bool(gate) and other.loop_gate == gate
            starts_pass = starts_pass and not same_loop
            if index >= 0 and task.mapped_by and other.mapped_by == task.mapped_by:
                yield name, index, number
            else:
                its_pass = number if same_loop else self._find_last_pass(other)
                mapped = (other.mapped_by or name, its_pass) in self._indexes
                yield name, _EVERY_INDEX if mapped else -1, its_pass
        if starts_pass and number > 0 and (gate, -1, number - 1) in self.tries:
            yield gate, -1, number - 1

    def resolve(
        self, instances: Iterable[Instance], at: float = math.inf
    ) -> dict[Instance, Resolution]:
        """Return the states of *instances*, and of any they depend on, by the tries begun *at*."""
        found: dict[Instance, Resolution] = {}
        entered: dict[Instance, list[Instance]] = {}
        extremes: dict[Instance, dict[Instance, Resolution]] = {}
        stack = list(instances)
        while stack:
            if (instance := stack.pop()) in found or instance in extremes:
                continue
            task_id, index, number = instance
            if attempt := self._find_try(instance, at):
                found[instance] = _resolve_attempt(attempt)
            elif instance not in entered:
                every = index == _EVERY_INDEX
                some = (
                    self.list_instances(task_id, number) if every else self._list_sources(instance)
                )
                entered[instance] = list(some)
                stack += instance, *entered[instance]
            else:
                upstream: dict[Instance, Resolution] = {}
                for one in entered[instance]:
                    upstream |= extremes.get(one) or {one: found.get(one, _PENDING)}
                if index == _EVERY_INDEX:
                    extremes[instance] = _keep_extremes(upstream)
                else:
                    found[instance] = self._infer(instance, upstream, at)
        return found

    def _find_try(self, instance: Instance, at: float) -> RunAttempt | None:
        for attempt in reversed(self.tries.get(instance, ())):
            if attempt.began_at <= at:
                return attempt
        return None

    def _infer(
        self, instance: Instance, upstream: dict[Instance, Resolution], at: float
    ) -> Resolution:
        """Return the state of an instance that has no attempt."""
        task_id, index, number = instance
        task = self.graph.get(task_id, _UNKNOWN_TASK)
        verdict = apply_rule(task.trigger_rule, list(upstream.values()))
        skips = [
            Resolution("skipped", by)
            for key in {(task_id, index), (task_id, -1)}
            for by in self._skippers.get(key, ())
            if by.ended_at and by is self._find_try(place := identify_instance(by), at)
            if place[2] in (number, -1)
        ]
        if skips:
            decided = [verdict] if verdict.state in ("skipped", "upstream_failed") else []
            return min((*skips, *decided), key=_find_end)
        if verdict.state != "ready":
            return verdict
        if task.trigger_rule == "all_done_setup_success":
            setups = {v.state for k, v in upstream.items() if self._find_kind(k) == "setup"}
            if setups and "success" not in setups:
                state: InstanceState = "skipped" if setups == {"skipped"} else "upstream_failed"
                return Resolution(state, verdict.by)
        if task.kind == "empty":
            return Resolution("success", verdict.by)
        if task_id in self._passed and instance not in self.tries and not task.loop_gate:
            # It mapped over nothing, or someone marked it.
            return Resolution("skipped" if task.mapped_by else "success", verdict.by)
        return verdict

    def _find_kind(self, instance: Instance) -> str:
        return self.graph.get(instance[0], _UNKNOWN_TASK).kind

    def find_predecessor(self, attempt: RunAttempt) -> RunAttempt | None:
        """Return the attempt whose end let *attempt* begin: upstream, or its own earlier try."""
        instance = identify_instance(attempt)
        earlier = [one for one in self.tries[instance] if one.try_number < attempt.try_number]
        previous = earlier[-1] if earlier and earlier[-1].ended_at else None
        if previous and previous.will_retry:
            return previous
        instances = list(self.list_upstream(instance))
        found = self.resolve(instances, attempt.began_at + CLOCK_ERROR_SECONDS)
        upstream = [found[one] for one in instances]
        verdict = apply_rule(self.graph.get(attempt.task_id, _UNKNOWN_TASK).trigger_rule, upstream)
        # That it began outranks a rule that says it could not: someone may have marked a task.
        candidates = [verdict] if verdict.state == "ready" else upstream
        return max((*candidates, Resolution("success", previous)), key=_find_end).by


def _resolve_attempt(attempt: RunAttempt) -> Resolution:
    if attempt.ended_at is None or attempt.will_retry:
        return _PENDING
    state = attempt.state
    return Resolution(state if state == "success" or state == "skipped" else "failed", attempt)


def _keep_extremes(found: dict[Instance, Resolution]) -> dict[Instance, Resolution]:
    """Return the first and the last to reach each state. No trigger rule needs the others."""
    ordered = sorted(found, key=lambda one: _find_end(found[one]))
    lasts, firsts = ({found[one].state: one for one in some} for some in (ordered, ordered[::-1]))
    return {one: found[one] for one in (*firsts.values(), *lasts.values())}
