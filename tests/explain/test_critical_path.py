"""The critical path of seeded random DAGs, against a simulated scheduler that knows the truth.

The simulation tries every instance at every tick, and notes which attempt's end let each begin.
"""

import random
from collections import Counter
from itertools import count

import pytest

from podlight.explain.critical_path import PathFinder
from podlight.model.attempt import AttemptId
from podlight.model.facts.run import Branched, GraphEntry
from podlight.model.runs.dependencies import RunDependencies, apply_rule
from podlight.model.runs.graph import build_graph
from podlight.model.runs.record import RunAttempt, RunFact, RunName, RunRecord
from podlight.model.runs.summary import resolve_run, summarize_run
from podlight.model.summary import Context

START = 1000
RULES = [
    *["all_success"] * 8,
    *("all_done", "all_failed", "all_skipped", "always", "none_failed", "none_skipped"),
    *("none_failed_min_one_success", "one_success", "one_failed", "one_done"),
]


def decide(rule, states):
    """Airflow's trigger rules, by counting: `run`, a state to take without running, or None."""
    n = Counter(states)
    done, failed = not n[None], n["failed"] + n["upstream_failed"]
    if rule == "always" or not states:
        return "run"
    verdicts = {
        "all_success": [(failed, "upstream_failed"), (n["skipped"], "skipped"), (done, "run")],
        "all_done": [(done, "run")],
        "all_failed": [(n["success"] + n["skipped"], "skipped"), (done, "run")],
        "all_skipped": [(n["success"] + failed, "skipped"), (done, "run")],
        "none_failed": [(failed, "upstream_failed"), (done, "run")],
        "none_skipped": [(n["skipped"], "skipped"), (done, "run")],
        "none_failed_min_one_success": [
            (failed, "upstream_failed"),
            (n["skipped"] == len(states), "skipped"),
            (done, "run"),
        ],
        "one_success": [
            (n["success"], "run"),
            (n["skipped"] == len(states), "skipped"),
            (done, "upstream_failed"),
        ],
        "one_failed": [(failed, "run"), (done, "skipped")],
        "one_done": [(n["success"] + n["failed"], "run"), (done, "skipped")],
    }
    return next((verdict for holds, verdict in verdicts[rule] if holds), None)


class SimulatedRun:
    def __init__(self, seed):
        self.random = pick = random.Random(seed)
        self.entries, self.widths = [], {"": 0, "group": pick.randint(1, 3)}
        for number in range(pick.randint(2, 14)):
            name, rule = f"t{number}", pick.choice(RULES)
            upstream = tuple(pick.sample(range(number), min(number, pick.choice([0, 1, 1, 2, 3]))))
            kind = "empty" if pick.random() < 0.2 else ""
            mapped_by = "" if kind else pick.choice(["", "", "", name, "group", "group"])
            self.widths[name] = pick.randint(1, 3)
            self.entries.append(GraphEntry(name, upstream, rule, kind, mapped_by))
        self.states = {one: None for entry in self.entries for one in self.expand(entry)}
        self.attempts, self.causes, self.skips = [], {}, {}
        self.facts = [RunFact(START, None, "the graph's digest")]
        self.ends, self.begun, self.keys = {}, set(), count()
        self.schedule(START, None)
        while self.ends:
            instance, attempt = self.ends.pop(now := min(self.ends))
            self.finish(instance, attempt, now)

    def expand(self, entry):
        return [(entry.task_id, index) for index in range(self.widths[entry.mapped_by]) or [-1]]

    def list_upstream(self, entry, index):
        for other in map(self.entries.__getitem__, entry.upstream):
            together = entry.mapped_by == other.mapped_by == "group"
            yield from [(other.task_id, index)] if together else self.expand(other)

    def schedule(self, now, cause):
        for entry in self.entries:
            for instance in set(self.expand(entry)) - self.begun:
                states = [self.states[one] for one in self.list_upstream(entry, instance[1])]
                verdict = decide(entry.trigger_rule, states)
                if verdict := "skipped" if entry.task_id in self.skips else verdict:
                    self.begun.add(instance)
                    if verdict != "run" or entry.kind:
                        self.states[instance] = "success" if verdict == "run" else verdict
                    else:
                        self.begin(instance, 1, now, cause)

    def begin(self, instance, try_number, now, cause):
        pick = random.Random(f"{instance}{try_number}{now}")
        began_at = now + pick.uniform(0, 20)
        ended_at = began_at + pick.uniform(5, 100)
        state = pick.choice(["success"] * 7 + ["failed", "failed", "skipped"])
        retries = state == "failed" and pick.random() < 0.5
        key = b"%d" % next(self.keys)
        attempt = RunAttempt(
            key, *instance, try_number, "", state, began_at, ended_at, retries, START
        )
        self.attempts.append(attempt)
        self.causes[key], self.ends[ended_at] = cause, (instance, attempt)

    def finish(self, instance, attempt, now):
        if attempt.will_retry:
            return self.begin(instance, attempt.try_number + 1, now, attempt)
        self.states[instance] = attempt.state
        if attempt.state == "success" and instance[1] < 0 and self.random.random() < 0.25:
            skipped = tuple(
                one.task_id
                for one in self.entries
                if int(instance[0][1:]) in one.upstream and self.random.random() < 0.5
                if self.begun.isdisjoint(self.expand(one))
            )
            self.skips |= dict.fromkeys(skipped)
            ids = AttemptId("dag", attempt.task_id, "run", -1, attempt.try_number)
            self.facts.append(RunFact(now, ids, Branched(skipped=skipped)))
        return self.schedule(now, attempt)

    def make_record(self):
        attempts = sorted(self.attempts, key=lambda one: one.began_at)
        name = RunName("airflow", "dag", "run")
        return RunRecord(name, 0, attempts, self.facts, build_graph(self.entries))


def test_the_path_and_the_states_agree_with_the_simulation():
    longest, states = 0, Counter()
    for seed in range(1000):
        run = SimulatedRun(seed)
        if not run.attempts:
            continue
        record = run.make_record()
        dependencies = RunDependencies(record)
        summary = summarize_run(record, dependencies, Context(), 1e6).summary
        expected = [max(run.attempts, key=lambda one: one.ended_at)]
        while cause := run.causes[expected[0].key]:
            expected.insert(0, cause)
        finder = PathFinder(dependencies, START, summary.ended_at, lambda *_: None)
        path = finder.walk(finder.find_last())

        assert [one.attempt for one in path] == expected, seed
        assert {one.key: dependencies.find_predecessor(one) for one in run.attempts} == run.causes
        seconds = sum(sum(finder.split_segment(one, None).values()) for one in path)
        assert seconds == pytest.approx(expected[-1].ended_at - START)
        found = {(name, one.state) for (name, _, _), one in resolve_run(dependencies).items()}
        assert found == {(name, state) for (name, _), state in run.states.items()}, seed
        longest = max(longest, len(path))
        states.update(run.states.values())
    assert longest >= 6
    assert min(states[name] for name in ("success", "failed", "skipped", "upstream_failed")) > 500


def make_attempt(task, began_at, loop=""):
    key = f"{task}{loop}".encode()
    return RunAttempt(key, task, -1, 1, loop, "success", began_at, began_at + 1)


def walk(entries, attempts):
    record = RunRecord(RunName("a", "b", "c"), 0, attempts, (), build_graph(entries))
    finder = PathFinder(RunDependencies(record), 0, attempts[-1].ended_at, lambda *_: None)
    return [one.attempt for one in finder.walk(finder.find_last())]


def test_the_path_goes_through_every_pass_of_a_loop():
    entries = [
        GraphEntry("before"),
        GraphEntry("body", (0,), loop_gate="gate"),
        GraphEntry("gate", (1,), loop_gate="gate"),
        GraphEntry("after", (2,)),
    ]
    places = [
        ("before", ""),
        *((task, n) for n in "012" for task in ("body", "gate")),
        ("after", ""),
    ]
    attempts = [make_attempt(task, at, loop) for at, (task, loop) in enumerate(places, 1)]

    assert walk(entries, attempts) == attempts


def test_thousands_of_empty_tasks_in_a_row_do_not_break_the_path():
    empty = [GraphEntry(f"empty{number}", (number,), kind="empty") for number in range(3000)]
    attempts = [make_attempt("first", 1), make_attempt("last", 5)]

    assert walk([GraphEntry("first"), *empty, GraphEntry("last", (3000,))], attempts) == attempts


def test_the_instances_of_a_mapped_task_are_gone_through_once_however_many_wait_for_them(
    monkeypatch,
):
    entries = [
        GraphEntry("work", mapped_by="work"),
        *(GraphEntry(f"t{n}", (0,)) for n in range(50)),
    ]
    attempts = [RunAttempt(b"%d" % n, "work", n, 1, "", "failed", 1, 2 + n) for n in range(100)]
    record = RunRecord(RunName("a", "b", "c"), 0, attempts, (), build_graph(entries))
    sizes = []

    def count_upstream(rule, upstream):
        sizes.append(len(upstream))
        return apply_rule(rule, upstream)

    monkeypatch.setattr("podlight.model.runs.dependencies.apply_rule", count_upstream)
    assert resolve_run(RunDependencies(record))["t7", -1, -1] == ("upstream_failed", attempts[0])
    assert sizes == [2] * 50
