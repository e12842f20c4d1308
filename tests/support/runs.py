"""The facts of whole runs, as tasks in pods of their own give them."""

from podlight.model.facts.run import Branched, GraphEntry, GraphPart
from podlight.tracker.run_requests import RunRequest, RunsRequest
from tests.support.facts import NOON, PodFacts, make_attempt


def make_graph(tasks):
    """*tasks* maps each id to its upstream ids, with spaces, or to those and further fields."""
    positions, entries = {name: position for position, name in enumerate(tasks)}, []
    for name, task in tasks.items():
        upstream, fields = (task, {}) if isinstance(task, str) else task
        entries.append(GraphEntry(name, tuple(map(positions.get, upstream.split())), **fields))
    starts, digest = range(0, len(entries), 50), str(hash(tuple(entries)))
    return [
        GraphPart(digest=digest, part=number, parts=len(starts), entries=some)
        for number, some in enumerate(tuple(entries[at : at + 50]) for at in starts)
    ]


class RunFacts:
    """One run. Each task adds facts, and the first reports the graph. Times are after *start*."""

    def __init__(self, tasks, run="r1", start=NOON - 3600, dag="etl", install="airflow", **context):
        self.run, self.start, self.dag, self.install = run, start, dag, install
        self.context = {"run_started_at": start, "logical_date": start, "max_tries": 0, **context}
        self._graph = make_graph(tasks) if tasks else []
        self.facts = []

    def task(self, name, at, seconds=10, state="success", node=1, says=(), skips="", **fields):
        """Its pod waits *node* seconds, pulls for 1 and boots for 2. Return when the task ends."""
        place = {key: fields.pop(key) for key in ("try_number", "map_index") if key in fields}
        error = {key: fields.pop(key) for key in ("error_type", "error") if key in fields}
        attempt = make_attempt(name, self.run, dag=self.dag, **place)
        pod = PodFacts(attempt, install=self.install, start=self.start + at)
        pod.created(0).placed(node).running(node + 1)
        pod.started(node + 2, node + 3, **self.context | fields)
        for body in (
            *self._graph,
            *says,
            *([Branched(skipped=(*skips.split(),))] if skips else ()),
        ):
            pod.say(node + 3, body)
        self._graph, end = [], node + 3 + seconds
        if state != "running":
            pod.ended(end, state, **error).exited(end).used(end + 1).shipped(end + 1)
        self.facts += pod.facts
        return at + end


def merge_runs(exporter, *runs):
    exporter.merge(*runs)
    exporter.wait(10)
    exporter.run_jobs("runs")


def explain_run(exporter, dag_id="etl", **parameters):
    return _ask(exporter, RunRequest(dag_id=dag_id, **parameters))


def list_runs(exporter, **parameters):
    return _ask(exporter, RunsRequest(**parameters)).runs


def _ask(exporter, request):
    with exporter.ledger.read() as connection:
        return request.answer(connection, exporter.settings, exporter.now)
