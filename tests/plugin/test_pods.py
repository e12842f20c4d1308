import json
from types import SimpleNamespace

import pytest
from kubernetes.client import V1Container, V1ObjectMeta, V1Pod, V1PodSpec

from podlight.model.attempt import ATTEMPT_ANNOTATION
from podlight_airflow.pods import annotate_pod, list_relayed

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


@pytest.mark.parametrize(
    ("position", "expected"), [("pass=2.3/map=1", ["etl", "load", "r", 1, 1, "2.3"]), ("", None)]
)
def test_an_executors_pod_is_annotated_only_within_a_loop(position, expected):
    ti = {"dag_id": "etl", "task_id": "load", "run_id": "r", "map_index": 1, "try_number": 1}
    workload = {
        "ti": {**ti, "id": "uuid", "region_id": "any"},
        "log_path": f"task_id=load/{position}/1.log",
    }
    container = V1Container(name="base", args=["python", "--json-string", json.dumps(workload)])
    pod = V1Pod(metadata=V1ObjectMeta(annotations={}), spec=V1PodSpec(containers=[container]))
    annotate_pod(pod)
    assert json.loads(pod.metadata.annotations.get(ATTEMPT_ANNOTATION, "null")) == expected
