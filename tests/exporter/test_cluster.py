import time

import pytest
from msgspec.structs import replace

from podlight.exporter import cluster, sightings
from tests.servers.kube_api import KubeApi
from tests.support.exporter import Desk
from tests.support.facts import Story
from tests.support.waiting import wait_for

TYPE = "node.kubernetes.io/instance-type"


@pytest.fixture
def api():
    with KubeApi() as api:
        yield api


@pytest.fixture
def desk(tmp_path, api, monkeypatch):
    """It watches `api`, and merges what it sees whenever `look` is called."""
    monkeypatch.setattr(sightings, "HEAD_START_SECONDS", 0)
    exclude = {"exclude": [{"namespaces": ["private"]}]}
    with Desk(tmp_path, kubernetes={"url": api.url}, agent=exclude) as desk:

        def submit(facts):
            with desk.ledger.write() as transaction:
                desk.keeper.merge(transaction, facts)

        desk.cluster = cluster.Cluster(desk.settings, submit, desk.keeper.open_pods)
        desk.cluster.start()
        wait_for(lambda: api.watches >= 3, "the watches")
        yield desk
        desk.cluster.stop()


def look(desk, **query):
    return wait_for(lambda: desk.cluster.reconcile() or desk.attempts(**query), str(query))[0]


def new_story(**options):
    return Story(start=time.time() - 30, **options)


def make_node(ready="True"):
    metadata = {"name": "node-1", "uid": "n1", "labels": {TYPE: "m7g.large", "other": "x"}}
    status = {"conditions": [{"type": "Ready", "status": ready}]}
    return {"kind": "Node", "metadata": metadata, "status": status}


def test_an_unscheduled_pod_is_seen_with_the_schedulers_reason(desk, api):
    api.put(new_story().created().condition(0, "PodScheduled", "False", message="No GPU").pod)
    assert look(desk, cause="unschedulable").cause.detail == "No GPU"


@pytest.mark.parametrize("event_first", [True, False])
def test_a_warning_reaches_its_pod_whichever_is_seen_first(desk, api, event_first):
    story = new_story().created().placed()
    event = {
        "kind": "Event",
        "metadata": {"uid": "e1"},
        "type": "Warning",
        "reason": "FailedMount",
        "message": "timed out",
        "involvedObject": {"kind": "Pod", "uid": story.ref.uid},
    }
    for item in (event, story.pod) if event_first else (story.pod, event):
        api.put(item)
        time.sleep(0.05)
    assert look(desk, cause="missing_volume").state == "waiting"


def test_a_node_that_falls_silent_and_is_deleted_takes_its_attempt_along(desk, api):
    api.put(new_story().up().pod)
    api.put(make_node("Unknown"))
    assert look(desk, cause="node_lost").state == "running"
    api.delete(make_node("Unknown"))
    summary = look(desk, cause="node_lost", state="failed")
    assert summary.stays[0].node_labels == {TYPE: "m7g.large"}


def test_a_pod_deleted_while_nobody_watched_is_noticed(desk, monkeypatch):
    monkeypatch.setattr(cluster, "MISSING_SECONDS", 0)
    desk.merge(new_story().up().started())
    assert look(desk, state="unknown").cause.kind == "pod_deleted"
    assert desk.keeper.open_pods() == []


def test_no_pod_is_called_missing_while_the_api_is_down(desk, api, monkeypatch):
    monkeypatch.setattr(cluster, "MISSING_SECONDS", 0)
    api.down = True
    wait_for(lambda: not any(value for _, _, value in desk.cluster.samples()), "the outage")
    desk.merge(new_story().up().started())
    desk.cluster.reconcile()
    desk.cluster.reconcile()
    assert desk.attempts()[0].state == "running"


def test_no_pod_is_called_missing_before_the_watch_has_come_that_far(desk, api, monkeypatch):
    monkeypatch.setattr(cluster, "MISSING_SECONDS", 0)
    api.put(new_story(install="first").up().pod)
    look(desk, install="first")
    story = Story(start=time.time()).up()
    story.facts = [replace(story.facts[-1], body=replace(story.facts[-1].body, revision=2))]
    desk.merge(story)
    for _ in range(3):
        desk.cluster.reconcile()
    assert desk.attempts(install="airflow")[0].state == "running"
    api.put(new_story(install="later").up().pod)
    assert look(desk, install="airflow", state="unknown").cause.kind == "pod_deleted"


def test_a_pod_that_only_the_agents_collect_is_not_called_missing(desk, api, monkeypatch):
    monkeypatch.setattr(cluster, "MISSING_SECONDS", 0)
    included = new_story(role="worker", name="included")
    included.pod["metadata"]["labels"] = {}
    api.put(included.up().pod)
    api.put(new_story(name="ours").up().pod)
    look(desk, install="airflow")
    desk.merge(included)
    for _ in range(3):
        desk.cluster.reconcile()
    assert {pod.ref.name for pod in desk.keeper.open_pods()} == {"included", "ours"}
    api.delete(included.pod)
    wait_for(lambda: desk.cluster.reconcile() or len(desk.keeper.open_pods()) == 1, "its end")


def test_a_change_that_an_agent_has_told_of_is_not_merged_again(desk, api):
    told = new_story(name="told").up()
    state = replace(told.facts[-1].body, revision=1)
    desk.cluster.overhear([replace(told.facts[-1], body=state)])
    api.put(told.pod)
    api.put(new_story(name="untold", install="other").up().pod)
    look(desk, install="other")
    assert [pod.ref.name for pod in desk.keeper.open_pods()] == ["untold"]


def test_a_state_from_before_a_pod_had_a_node_is_not_merged_after_its_agents(desk, api):
    told = new_story(name="told").created()
    unplaced = told.snapshot()
    desk.cluster.overhear(told.placed().facts[-1:])
    api.put(unplaced)
    api.put(new_story(name="untold", install="other").created().pod)
    look(desk, install="other")
    assert [pod.ref.name for pod in desk.keeper.open_pods()] == ["untold"]


def test_excluded_pods_and_strangers_are_not_recorded(desk, api):
    stranger = new_story().up().pod
    stranger["metadata"]["labels"] = {}
    for pod in (stranger, new_story(install="private").up().pod, new_story(name="ours").up().pod):
        api.put(pod)
    look(desk, install="airflow")
    assert [pod.ref.name for pod in desk.keeper.open_pods()] == ["ours"]
