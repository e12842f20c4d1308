"""What the agents and the Kubernetes API tell an exporter of a busy cluster, tick by tick.

Each attempt has what the plugin gives for a task of its length: its environment, stacks, profiles
and curves, an error if it fails and, in two tasks of each run, the DAG's graph.
"""

import json
from collections import defaultdict
from typing import NamedTuple

import msgspec

from podlight.model.facts.curves import UsageCurves
from podlight.model.facts.pod import PodState
from podlight.model.facts.run import GraphPart
from podlight.model.facts.stacks import FunctionTime, Profiled, StackFrame, StackSampled
from podlight.model.facts.stacks import ThreadStack as Thread
from podlight.model.facts.usage import Usage
from tests.support.facts import MIB, SAMPLES, PodFacts, encode_facts, make_attempt
from tests.support.runs import make_graph
from tests.support.stacks import make_curves

TICK = 0.4
INSTALLS, NODES = 50, 200
_USAGE_SECONDS = 60
_REAL_SPEC = json.loads((SAMPLES / "success.json").read_text())["spec"]
_MAP_INDEX = 987654321
_ERRORS = ("connection to @pod refused", "relation @task does not exist", "bad row 4711 in @run")
_NEWER_FACTS = (GraphPart, StackSampled, Profiled, UsageCurves)


class Shape(NamedTuple):
    """A kind of workload."""

    tasks_per_dag: int = 10
    instances: int = 1
    """Above 1, each task is mapped."""
    failing_percent: int = 3
    shared: bool = False
    """Tasks run on one worker for each node, and not in pods of their own."""


SHAPES = {
    "pods": Shape(),
    "mapped": Shape(tasks_per_dag=2, instances=500),
    "shared": Shape(shared=True),
    "failing": Shape(failing_percent=50),
}


class RecordedPod(PodFacts):
    """Also keeps each state of its pod as a watch event of a real pod's size."""

    def __init__(self, *arguments, **options):
        super().__init__(*arguments, **options)
        self.events = {}

    def observe(self, at, deleted=False, **status):
        super().observe(at, deleted, **status)
        spec = self.pod["spec"]
        container = {**spec["containers"][0], "env": [{"name": "A" * 40, "value": "b" * 60}] * 30}
        pod = {
            **self.pod,
            "spec": {**_REAL_SPEC, "nodeName": "", **spec, "containers": [container]},
        }
        event = {"type": "DELETED" if deleted else "MODIFIED", "object": pod}
        self.events[len(self.facts) - 1] = msgspec.json.encode(event) + b"\n"
        return self


class Workload:
    """*rate* attempts begin each second from *start*, so that *running* of them run at a time.

    With *plain*, facts of the kinds that the first release does not know are left out.
    """

    def __init__(self, shape, start, rate, running, tasks, plain=False):
        self._shape, self._start, self._plain = shape, start, plain
        self._running, self._tasks = running, tasks
        self.each = round(rate * TICK)
        self.life = running / rate + 4
        """A pod is Running for all but 3.5 s of it. The rest allows for facts under way."""
        self._dags = max(tasks // shape.instances // shape.tasks_per_dag, 1)
        names = [f"transform_orders_{at}" for at in range(shape.tasks_per_dag)]
        fields = [{"mapped_by": name} if shape.instances > 1 else {} for name in names]
        chain = zip(["", "", *names], fields, strict=False)
        (self._graph,) = make_graph(dict(zip(names, chain, strict=False)))
        self._steps = defaultdict(list)

    def play(self, tick):
        """Return each node's facts in this tick, and the watch's events. Play ticks in order."""
        scripts = {}
        for number in range(tick * self.each, (tick + 1) * self.each):
            blanks, kind = self._describe(number)
            if kind not in scripts:
                scripts[kind] = self._write_script(self._start + tick * TICK, *kind)
            for age, step in scripts[kind].items():
                self._steps[tick + age].append((number % NODES, blanks, *step))
        if self._shape.shared and not tick:
            self._start_workers()
        facts, events = defaultdict(bytes), []
        for node, blanks, lines, changes in self._steps.pop(tick, ()):
            facts[node] += _fill(lines, blanks)
            events.append(_fill(changes, blanks))
        return facts, b"".join(events)

    def _describe(self, number):
        """Return an attempt's names, and what sets its script apart."""
        shape = self._shape
        task, index = divmod(number, shape.instances)
        place, dag = divmod(task, self._dags)
        run, place = divmod(place, shape.tasks_per_dag)
        node, dice = number % NODES, number * 2654435761 % 2**32
        install = dag % INSTALLS
        pod = f"worker-{install}-{node}" if shape.shared else f"etl-transform-orders-{dice:08x}"
        blanks = {
            "@install": f"team-{install}",
            "@dag": f"orders_{dag}",
            "@task": f"transform_orders_{place}",
            "@run": f"scheduled__2027-01-02T12:00:00+00:00-{run}",
            "@pod": pod,
            "@node": f"node-{node}",
            "@uuid": f"{dice:08x}-0000-7000-8000-{number:012x}",
            str(_MAP_INDEX): str(index if shape.instances > 1 else -1),
        }
        fails = dice // 256 % 100 < shape.failing_percent
        kind = run, place < 2 and not index, _ERRORS[dice % len(_ERRORS)] if fails else ""
        return [(blank.encode(), value.encode()) for blank, value in blanks.items()], kind

    def _start_workers(self):
        worker = RecordedPod(role="worker", install="@install", start=self._start - 9, name="@pod")
        step = _split_by_tick(worker.created(0).placed(0, "@node").running(0))[0]
        for number in range(min(self._tasks, NODES * INSTALLS)):
            self._steps[0].insert(0, (number % NODES, self._describe(number)[0], *step))

    def _write_script(self, start, run, reports_graph, error):
        """For each tick of an attempt's life, its agent's facts and its watch events."""
        shared, end = self._shape.shared, self.life - 3
        attempt = make_attempt("@task", "@run", map_index=_MAP_INDEX, dag="@dag")
        role = "worker" if shared else "executor"
        pod = RecordedPod(attempt, role, install="@install", start=start, name="@pod")
        if shared:
            pod.pod["spec"]["nodeName"] = "@node"
        else:
            pod.created(0).placed(0.1, "@node")
            pod.container(0.5, waiting={"reason": "ContainerCreating"}).running(2)
        pod.shipped(1.7, lines=0, size_bytes=0, read=False, delivered=False)
        run_started_at = self._start + run * self._tasks / self.each * TICK
        pod.started(4, 5, **_describe_environment(run_started_at))
        if reports_graph:
            pod.say(5, self._graph)
        for seconds in (5, 15, 45, 135):
            if 5 + seconds < end:
                _add_profile(pod, 5 + seconds, shared)
                _add_stack(pod, 5 + seconds)
        if end > 10:
            _add_profile(pod, end, shared)
        failure = {"error_type": "RuntimeError", "error": error, "error_frames": ("etl.py:load",)}
        pod.ended(end, **{"state": "failed", **failure} if error else {})
        pod.shipped(end + 0.6, delivered=False).shipped(end + 1)
        if not shared:
            self._add_usage(pod.exited(end + 0.5), end + 1.5)
            pod.deleting(end + 2.5).deleted(end + 2.9)
        return _split_by_tick(pod, _NEWER_FACTS if self._plain else ())

    def _add_usage(self, pod, at):
        """An agent reports each minute and at the end, so only some short pods are sampled."""
        curves = make_curves(pod.start + 2, [150 + n % 7 for n in range(int(at / 2))])
        curves = None if self._plain else curves
        if pod.start % _USAGE_SECONDS < self.life:
            figures = {"cpu_seconds": 2.5, "cores": 0.2, "memory_bytes": 150 * MIB}
            pod.say(at / 2, Usage(**figures, connections=1, curves=curves))
        throttling = {"periods": 300, "throttled_periods": 3}
        pod.used(at, peak_cores=0.9, disk_read_bytes=MIB, curves=curves, **throttling)


def _describe_environment(run_started_at):
    return {
        "ti_id": "@uuid",
        "traceparent": f"00-{'a1' * 16}-{'b2' * 8}-01",
        "airflow_version": "3.4.1",
        "python_version": "3.12.8",
        "run_type": "scheduled",
        **dict.fromkeys(("run_started_at", "run_after", "logical_date"), run_started_at),
        "data_interval": (run_started_at - 3600, run_started_at),
        **dict.fromkeys(("dag_hash", "params_hash", "conf_hash"), "0123:456789abcdef"),
        "operator": "PythonOperator",
        "owner": "data",
        "queue": "default",
        "pool": "default_pool",
        "tags": ("daily",),
        "max_tries": 0,
    }


def _add_profile(pod, at, with_curves):
    seconds, started_at = at - 5, pod.start + 4
    functions = tuple(
        FunctionTime(name, "etl.py", 20, seconds / 4, seconds / 8, MIB, "json.loads", ("run",))
        for name in ("extract", "parse", "join", "load")
    )
    times = {"started_at": started_at, "sampled_at": pod.start + at}
    pod.say(at, Profiled(**times, seconds=seconds, cpu_seconds=seconds / 2, functions=functions))
    if with_curves:
        pod.say(at, make_curves(started_at, [150] * int(seconds)))


def _add_stack(pod, at):
    frames = tuple(StackFrame(f"step_{n}", "etl.py", 10 * n, n < 3) for n in range(8))
    times = {"started_at": pod.start + 4, "sampled_at": pod.start + at}
    thread = Thread(frames, "json.loads", main=True)
    pod.say(at, StackSampled(**times, reason="periodic", threads=(thread,), activity="busy"))


def _split_by_tick(pod, left_out=()):
    script = defaultdict(lambda: [b"", b""])
    for number, fact in enumerate(pod.facts):
        step = script[int((fact.at - pod.start) / TICK)]
        has_agent = fact.pod.node or not isinstance(fact.body, PodState)
        if has_agent and not isinstance(fact.body, left_out):
            step[0] += encode_facts([fact])
        step[1] += pod.events.get(number, b"")
    return script


def _fill(text, blanks):
    for blank, value in blanks if text else ():
        text = text.replace(blank, value)
    return text
