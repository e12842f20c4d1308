import json
from types import SimpleNamespace

import pytest
from kubernetes.client import V1Container, V1ObjectMeta, V1Pod, V1PodSpec

from podlight.model.attempt import ATTEMPT_ANNOTATION, LAUNCH_ANNOTATION, TI_ID_ANNOTATION
from podlight.model.facts.launch import Launched
from podlight_airflow import hooks, pods
from podlight_airflow.pods import annotate_pod, list_relayed
from tests.plugin.consoles import Printed

OPERATOR = {"get_logs": True, "deferrable": False, "base_container_name": "base"}


@pytest.mark.parametrize(
    ("options", "relayed"),
    [
        ({"container_logs": "base"}, ["base"]),
        ({"container_logs": True}, ["base", "side"]),
        ({"container_logs": ["side"], "init_container_logs": True}, ["init", "side"]),
        ({"container_logs": True, "get_logs": False}, []),
        ({"container_logs": True, "deferrable": True}, ["base"]),
        ({"container_logs": True, "wait_until_job_complete": False}, []),
    ],
)
def test_the_relayed_containers_follow_the_operators_options(options, relayed):
    operator = SimpleNamespace(**OPERATOR | options)
    assert list_relayed(operator, ["base", "side"], ["init"]) == relayed


def make_executor_pod(position="", namespace="airflow", has_workload=True):
    ti = {"dag_id": "etl", "task_id": "load", "run_id": "r", "map_index": 1, "try_number": 1}
    workload = {
        "ti": {**ti, "id": "a-uuid", "region_id": "any"},
        "log_path": f"task_id=load/{position}/1.log",
    }
    args = ["python", "--json-string", json.dumps(workload)] if has_workload else ["airflow"]
    metadata = V1ObjectMeta(namespace=namespace, annotations={k: str(v) for k, v in ti.items()})
    return V1Pod(
        metadata=metadata, spec=V1PodSpec(containers=[V1Container(name="base", args=args)])
    )


@pytest.mark.parametrize(
    ("position", "expected"), [("pass=2.3/map=1", ["etl", "load", "r", 1, 1, "2.3"]), ("", None)]
)
def test_an_executors_pod_gets_its_uuid_and_within_a_loop_its_attempt(position, expected):
    annotate_pod(pod := make_executor_pod(position))
    assert json.loads(pod.metadata.annotations.get(ATTEMPT_ANNOTATION, "null")) == expected
    assert pod.metadata.annotations[TI_ID_ANNOTATION] == "a-uuid"


@pytest.mark.parametrize("has_workload", [True, False], ids=["airflow3", "airflow2"])
@pytest.mark.parametrize(
    ("component", "namespace", "is_confirmed"),
    [("scheduler", "team-a", True), ("scheduler", "airflow", False), ("worker", "team-a", False)],
)
def test_the_scheduler_confirms_an_executors_pod_in_another_namespace(
    component, namespace, is_confirmed, has_workload, monkeypatch, tmp_path, capfdbinary
):
    monkeypatch.setattr(hooks, "announced", {component})
    monkeypatch.setattr(pods, "OWN_NAMESPACE", tmp_path / "namespace")
    pods.OWN_NAMESPACE.write_text("airflow\n")
    annotate_pod(pod := make_executor_pod(namespace=namespace, has_workload=has_workload))
    printed = Printed(capfdbinary.readouterr().out)
    launched = printed.select(Launched, task_id="load", run_id="r", map_index=1, try_number=1)
    claimed = pod.metadata.annotations.get(LAUNCH_ANNOTATION)
    assert bool(claimed) == is_confirmed
    assert [(one.launch_id, one.namespace) for one in launched] == [
        (claimed, namespace)
    ] * is_confirmed
