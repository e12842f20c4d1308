"""A real KubernetesPodOperator against a stand-in API, and a real agent on all that was printed."""

import json
import re

import msgspec
import pytest

from podlight.config.stores import Local
from podlight.model.attempt import (
    ATTEMPT_ANNOTATION,
    LAUNCH_ANNOTATION,
    RELAYED_ANNOTATION,
    AttemptId,
)
from podlight.model.facts.launch import Attached, Launched, Relayed
from podlight.model.facts.shipping import Shipped
from podlight.model.trace import parse_traceparent
from podlight.stores.readers import open_reader
from tests.plugin.consoles import CANARY
from tests.plugin.pod_api import read_variables
from tests.servers.kube_api import make_pod
from tests.support.node import Node
from tests.support.waiting import wait_for

TASKS = ["relayed", "unrelayed", "deferred"]


@pytest.fixture(scope="session")
def pods(consoles, pod_api):
    return pod_api.created


@pytest.fixture(scope="session")
def ship(consoles, airflow, pod_api, tmp_path_factory):
    """Runs an agent over every console. Gives a search of its store, and its facts as JSON."""
    for folder in airflow.logs_dir.iterdir():
        _, name, uid = folder.name.split("_")
        if component := {"celery": "worker", **{name: name for name in consoles}}.get(name):
            pod = make_pod(name, labels={"tier": "airflow", "component": component})
            pod["metadata"]["uid"] = uid
            pod["status"]["phase"] = "Succeeded"
            pod_api.put(pod)

    def run(**settings):
        folder = tmp_path_factory.mktemp("node")
        store = Local(path=str(folder / "store"))
        with Node(folder) as node:
            agent = node.start(
                agent={"logs_dir": str(airflow.logs_dir)},
                kubernetes={"url": pod_api.url},
                local={"path": store.path},
                **settings,
            )
            for task in TASKS:
                node.facts.delivered(AttemptId("operators", task, "run", -1, 1))
            uid = pod_api.created["unrelayed"]["metadata"]["uid"]
            wait_for(lambda: uid in {f.pod.uid for f in node.facts.of(Shipped) if f.pod}, "its log")
            agent.stop()

        def search(**fields):
            return [line.text for line in open_reader(store).read(fields, 0, 2**62)]

        return search, msgspec.json.encode(node.facts.facts).decode()

    return run


def test_each_pod_has_its_exact_attempt_beside_the_users_own_annotation(pods):
    for task in TASKS:
        annotations = pods[task]["metadata"]["annotations"]
        assert json.loads(annotations[ATTEMPT_ANNOTATION]) == ["operators", task, "run", -1, 1, ""]
        assert annotations["team"] == "finance"


def test_a_pod_names_the_containers_that_are_relayed(pods):
    relayed = [pods[task]["metadata"]["annotations"].get(RELAYED_ANNOTATION) for task in TASKS]
    assert relayed == ["job", None, "base"]


def test_a_pod_gets_its_runs_trace(pods, consoles):
    started = consoles["scheduler"].started(task_id="relayed")
    traces = {
        parse_traceparent(read_variables(pod)["TRACEPARENT"])[0] for pod in map(pods.get, TASKS)
    }
    assert traces == {parse_traceparent(started.traceparent).trace_id}


@pytest.mark.parametrize("task", [*TASKS, "failed", "job"])
def test_the_launcher_confirms_the_launch_id_and_namespace_of_its_pod(pods, consoles, task):
    metadata = pods[task]["metadata"]
    [launched] = consoles["scheduler"].select(Launched, task_id=task)
    assert launched.launch_id == metadata["annotations"][LAUNCH_ANNOTATION]
    assert launched.namespace == metadata["namespace"]


def test_an_operator_names_the_pod_that_it_follows_also_if_it_did_not_create_it(pods, consoles):
    assert pods["reattached"]["metadata"]["name"] == "earlier"
    for task, pod in pods.items():
        attached = consoles["scheduler"].select(Attached, task_id=task)
        assert [one.pod_uid for one in attached] == [pod["metadata"]["uid"]]


def test_only_a_log_that_was_copied_to_its_end_is_called_relayed(pods, consoles):
    for task, pod in pods.items():
        relayed = consoles["scheduler"].select(Relayed, task_id=task)
        expected = [(pod["metadata"]["uid"], pod["spec"]["containers"][0]["name"])]
        if task in ("unrelayed", "interrupted"):
            expected = []
        assert [(one.pod_uid, one.container) for one in relayed] == expected, task
        assert task == "failed" or not any(one.last_lines for one in relayed)


def test_a_failed_pod_gives_its_last_lines_masked_and_no_dump(consoles):
    [relayed] = consoles["scheduler"].select(Relayed, task_id="failed")
    assert relayed.last_lines == (*(f"step {n}" for n in range(21, 30)), "the pod said ***")
    error = consoles["scheduler"].ended(task_id="failed").error
    assert re.fullmatch(r"Pod failed-\w+ returned a failure\.", error)


def test_only_the_log_of_an_unrelayed_pod_says_that_its_lines_are_not_stored(consoles):
    events = {task: " ".join(consoles["scheduler"].events(task_id=task)) for task in TASKS}
    assert [task for task in TASKS if "not stored unless" in events[task]] == ["unrelayed"]


def test_the_canary_is_in_no_store_or_fact_and_a_relayed_line_is_stored_once(ship):
    search, facts = ship()
    assert CANARY not in "".join(search()) + facts
    assert "raised ***" in facts
    assert "not-a-known-secret" not in facts
    said = [sum("the pod said ***" in text for text in search(task_id=task)) for task in TASKS]
    assert said == [1, 0, 1]


def test_opting_in_stores_only_the_unrelayed_pods_own_lines(ship):
    search, _ = ship(ship_unmasked=True)
    assert [f"the pod said {CANARY}" in search(task_id=task) for task in TASKS] == [0, 1, 0]
