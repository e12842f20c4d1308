"""A real agent process with Spark's pods, and with a worker that no label marks."""

import msgspec

from podlight.model.attempt import ATTEMPT_ANNOTATION, LAUNCH_ANNOTATION
from podlight.model.facts.pod import PodState
from podlight.model.facts.task import Started
from tests.support.node import PodLog, attempt, framed
from tests.support.waiting import wait_for

TRACE = ("java.lang.IllegalStateException: no", "\tat Main.main(Main.java:1)")


def test_an_executors_lines_ship_only_where_unmasked_ones_may(node, loki):
    notes = {ATTEMPT_ANNOTATION: msgspec.json.encode(attempt("spark")).decode()}
    notes[LAUNCH_ANNOTATION] = "job-1"
    for namespace in ("open", "closed"):
        log = node.pod("exec-1", {"spark-role": "executor"}, namespace, notes=notes)
        log.print(*TRACE)
    agent = node.start(loki={"url": loki.url}, installs={"open": {"ship_unmasked": True}})
    wait_for(lambda: loki.entries and agent.metric("lines_withheld_total", install="closed"))
    agent.stop()

    found = [(one.line, one.fields["install"], one.fields["task_id"]) for one in loki.entries]
    assert found == [("\n".join(TRACE), "open", "spark")]


def start_knative_pod(node, name):
    """The log of its `user-container`."""
    pod = node.pod(name, {"serving.knative.dev/service": name}, container="queue-proxy").pod
    pod["spec"]["containers"] = [{"name": "queue-proxy"}, {"name": "user-container"}]
    pod["status"]["containerStatuses"] = pod["spec"]["containers"]
    node.api.put(pod)
    return PodLog(node.logs_dir, pod, "user-container")


def test_a_pod_in_which_tasks_start_is_a_worker_whatever_its_labels(node, loki):
    log = start_knative_pod(node, "warm")
    start_knative_pod(node, "shop").print("a stranger")
    agent = node.start(loki={"url": loki.url})
    for task in ("one", "two"):
        started = msgspec.json.encode(Started(started_at=1.0)).decode()
        log.print(framed("fact", attempt(task), started), framed("line", attempt(task), task))
    wait_for(lambda: len(loki.entries) == 2 and node.facts.of(PodState))
    agent.stop()

    lines = {(entry.line, entry.fields["task_id"]) for entry in loki.entries}
    assert lines == {("one", "one"), ("two", "two")}
    states = [fact.body for fact in node.facts.facts if isinstance(fact.body, PodState)]
    assert {(one.component, one.main.name) for one in states} == {("worker", "user-container")}
    assert {fact.pod.name for fact in node.facts.facts} == {"warm"}
