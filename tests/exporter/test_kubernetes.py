import time

import pytest
from msgspec.structs import replace

from podlight.exporter.sources import kubernetes, pod_events
from tests.servers.kube_api import KubeApi
from tests.support.exporter import InProcessExporter
from tests.support.facts import PodFacts
from tests.support.waiting import wait_for

TYPE = "node.kubernetes.io/instance-type"


@pytest.fixture
def api():
    with KubeApi() as api:
        yield api


@pytest.fixture
def in_process(tmp_path, api, monkeypatch):
    """It watches `api`, and merges what it sees whenever `look` is called."""
    monkeypatch.setattr(pod_events, "DELAY_SECONDS", 0)
    exclude = {"exclude": [{"namespaces": ["private"]}]}
    with InProcessExporter(tmp_path, kubernetes={"url": api.url}, agent=exclude) as in_process:
        ingest = in_process.ingest
        in_process.source = kubernetes.KubernetesSource(
            in_process.settings, in_process.stats, ingest.commit, ingest.open_pods, lambda _: None
        )
        in_process.source.start()
        wait_for(lambda: api.watches >= 3, "the watches")
        yield in_process
        in_process.source.stop()


def look(in_process, **query):
    return wait_for(
        lambda: in_process.source.reconcile() or in_process.attempts(**query), str(query)
    )[0]


def new_pod(**options):
    return PodFacts(start=time.time() - 30, **options)


def make_node(ready="True"):
    metadata = {"name": "node-1", "uid": "n1", "labels": {TYPE: "m7g.large", "other": "x"}}
    status = {"conditions": [{"type": "Ready", "status": ready}]}
    return {"kind": "Node", "metadata": metadata, "status": status}


def test_an_unscheduled_pod_is_seen_with_the_schedulers_reason(in_process, api):
    api.put(new_pod().created().condition(0, "PodScheduled", "False", message="No GPU").pod)
    assert look(in_process, cause="unschedulable").cause.detail == "No GPU"


@pytest.mark.parametrize("event_first", [True, False])
def test_a_warning_reaches_its_pod_whichever_is_seen_first(in_process, api, event_first):
    pod = new_pod().created().placed()
    event = {
        "kind": "Event",
        "metadata": {"uid": "e1"},
        "type": "Warning",
        "reason": "FailedMount",
        "message": "timed out",
        "involvedObject": {"kind": "Pod", "uid": pod.ref.uid},
    }
    for item in (event, pod.pod) if event_first else (pod.pod, event):
        api.put(item)
        time.sleep(0.05)
    assert look(in_process, cause="missing_volume").state == "waiting"


def test_a_node_that_falls_silent_and_is_deleted_takes_its_attempt_along(in_process, api):
    api.put(new_pod().up().pod)
    api.put(make_node("Unknown"))
    assert look(in_process, cause="node_lost").state == "running"
    api.delete(make_node("Unknown"))
    summary = look(in_process, cause="node_lost", state="failed")
    assert summary.intervals[0].node_labels == {TYPE: "m7g.large"}


def test_a_pod_deleted_while_nobody_watched_is_noticed(in_process, monkeypatch):
    monkeypatch.setattr(kubernetes, "MISSING_SECONDS", 0)
    in_process.merge(new_pod().up().started())
    assert look(in_process, state="unknown").cause.kind == "pod_deleted"
    assert in_process.ingest.open_pods() == []


def test_no_pod_is_called_missing_while_the_api_is_down(in_process, api, monkeypatch):
    monkeypatch.setattr(kubernetes, "MISSING_SECONDS", 0)
    api.down = True
    wait_for(lambda: not any(value for _, _, value in in_process.source.samples()), "the outage")
    in_process.merge(new_pod().up().started())
    in_process.source.reconcile()
    in_process.source.reconcile()
    assert in_process.attempts()[0].state == "running"


def test_no_pod_is_called_missing_before_the_watch_has_come_that_far(in_process, api, monkeypatch):
    monkeypatch.setattr(kubernetes, "MISSING_SECONDS", 0)
    api.put(new_pod(install="first").up().pod)
    look(in_process, install="first")
    pod = PodFacts(start=time.time()).up()
    pod.facts = [replace(pod.facts[-1], body=replace(pod.facts[-1].body, revision=2))]
    in_process.merge(pod)
    for _ in range(3):
        in_process.source.reconcile()
    assert in_process.attempts(install="airflow")[0].state == "running"
    api.put(new_pod(install="later").up().pod)
    assert look(in_process, install="airflow", state="unknown").cause.kind == "pod_deleted"


def test_a_pod_that_only_the_agents_collect_is_not_called_missing(in_process, api, monkeypatch):
    monkeypatch.setattr(kubernetes, "MISSING_SECONDS", 0)
    included = new_pod(role="worker", name="included")
    included.pod["metadata"]["labels"] = {}
    api.put(included.up().pod)
    api.put(new_pod(name="ours").up().pod)
    look(in_process, install="airflow")
    in_process.merge(included)
    for _ in range(3):
        in_process.source.reconcile()
    assert {pod.ref.name for pod in in_process.ingest.open_pods()} == {"included", "ours"}
    api.delete(included.pod)
    wait_for(
        lambda: in_process.source.reconcile() or len(in_process.ingest.open_pods()) == 1, "its end"
    )


def test_a_change_that_an_agent_has_reported_is_not_merged_again(in_process, api):
    reported = new_pod(name="reported").up()
    state = replace(reported.facts[-1].body, revision=1)
    in_process.source.mark_reported([replace(reported.facts[-1], body=state)])
    api.put(reported.pod)
    api.put(new_pod(name="unreported", install="other").up().pod)
    look(in_process, install="other")
    assert [pod.ref.name for pod in in_process.ingest.open_pods()] == ["unreported"]


def test_a_state_from_before_a_pod_had_a_node_is_not_merged_after_its_agents(in_process, api):
    reported = new_pod(name="reported").created()
    unplaced = reported.snapshot()
    in_process.source.mark_reported(reported.placed().facts[-1:])
    api.put(unplaced)
    api.put(new_pod(name="unreported", install="other").created().pod)
    look(in_process, install="other")
    assert [pod.ref.name for pod in in_process.ingest.open_pods()] == ["unreported"]


def test_excluded_pods_and_strangers_are_not_recorded(in_process, api):
    stranger = new_pod().up().pod
    stranger["metadata"]["labels"] = {}
    for pod in (stranger, new_pod(install="private").up().pod, new_pod(name="ours").up().pod):
        api.put(pod)
    look(in_process, install="airflow")
    assert [pod.ref.name for pod in in_process.ingest.open_pods()] == ["ours"]


def test_an_unexpected_error_in_one_pod_costs_only_that_pod(in_process, api, monkeypatch):
    describe = pod_events.describe_pod

    def describe_or_fail(pod, deleted):
        assert pod.metadata.name != "odd"
        return describe(pod, deleted)

    monkeypatch.setattr(pod_events, "describe_pod", describe_or_fail)
    in_process.tolerant = True
    for name in ("first", "odd", "last"):
        api.put(new_pod(name=name, install=name).up().pod)
    look(in_process, install="last")
    assert {pod.ref.name for pod in in_process.ingest.open_pods()} == {"first", "last"}
    assert in_process.metric("exporter_errors_total", job="kubernetes") == 1
