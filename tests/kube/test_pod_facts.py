import json

import msgspec
import pytest

from podlight.kube.pod import Metadata, Pod
from podlight.kube.pod_facts import MAX_CONTAINERS, describe_pod, parse_quantity
from podlight.kube.roles import find_role
from podlight.model.facts.pod import Resources
from tests.support.facts import MIB, SAMPLES


def describe(**parts):
    return describe_pod(msgspec.convert({"metadata": {}, **parts}, Pod), deleted=False)


def container(name, cpu, **rest):
    return {"name": name, "resources": {"requests": {"cpu": cpu}}, **rest}


@pytest.mark.parametrize(
    ("text", "number"),
    [("250m", 0.25), ("2", 2), ("1.5Gi", 1536 * MIB), ("129M", 129e6), ("12e6", 12e6), (3, 3)],
)
def test_quantities(text, number):
    assert parse_quantity(text) == pytest.approx(number)


def test_base_is_the_main_container_wherever_it_stands():
    state = describe(spec={"containers": [container("proxy", "100m"), container("base", "2")]})
    assert state.main.name == "base"
    assert state.requests == Resources(cores=2)


def test_a_pod_reserves_its_sidecars_and_overhead_or_its_largest_init_container():
    spec = {
        "initContainers": [
            container("mesh", "100m", restartPolicy="Always"),
            container("git", "1"),
        ],
        "containers": [container("base", "2")],
        "overhead": {"cpu": "50m"},
    }
    assert describe(spec=spec).reserved.cores == 2.15
    spec["initContainers"][1] = container("git", "4")
    assert describe(spec=spec).reserved.cores == 4.15


@pytest.mark.parametrize(
    "names",
    [
        ["linkerd-proxy", "MY-JOB", "airflow-xcom-sidecar"],
        ["istio-proxy", "WORKER", "worker-log-groomer", "git-sync"],
        ["our-own-proxy", "SCHEDULER"],
        ["dags-git-sync", "AIRFLOW-WORKER"],
        ["worker", "BASE"],
        ["FIRST", "second"],
        ["ENVOY"],
    ],
)
def test_the_main_container_is_found_behind_a_proxy(names):
    state = describe(spec={"containers": [{"name": name.lower()} for name in names]})
    assert state.main.name.upper() in names


@pytest.mark.parametrize(
    ("requests", "gpus"),
    [
        ({"nvidia.com/gpu": "2"}, 2),
        ({"nvidia.com/gpu": "1", "nvidia.com/gpumem": "3k", "nvidia.com/gpucores": "30"}, 1),
        ({"volcano.sh/vgpu-number": "1", "volcano.sh/vgpu-memory": "3000"}, 1),
        ({"nvidia.com/mig-1g.5gb": "2", "nvidia.com/mig-3g.20gb": "1"}, 5 / 7),
        ({"amd.com/gpu": "1"}, 1),
        ({"gpu.intel.com/i915": "1", "gpu.intel.com/millicores": "500"}, 1),
        ({"aliyun.com/gpu-mem": "8", "hugepages-2Mi": "1Gi"}, None),
    ],
)
def test_gpus_of_any_vendor_are_counted_and_their_memory_is_not(requests, gpus):
    state = describe(spec={"containers": [{"name": "base", "resources": {"requests": requests}}]})
    assert state.reserved.gpus == state.requests.gpus == pytest.approx(gpus, abs=1e-6)


@pytest.mark.parametrize(
    "annotations",
    [
        {"try_number": "1" * 25},
        {"try_number": "1" * 5000},
        {"map_index": "-2"},
        {"run_id": "r" * 100_000},
        {"dag_id": "a\0b"},
        {"podlight/attempt": "[" * 100_000},
        {"podlight/attempt": '["d","t","r",-1,1,"",' + "[" * 100_000},
        {"podlight/attempt": f'["d","t","r",-1,{"1" * 25}]'},
    ],
)
def test_an_attempt_that_airflow_cannot_have_made_is_ignored(annotations):
    good = {"dag_id": "d", "task_id": "t", "run_id": "r", "try_number": "1"}
    labels = {"kubernetes_executor": "True"}
    assert find_role(Metadata(labels=labels, annotations=good)).attempt
    assert find_role(Metadata(labels=labels, annotations=good | annotations)).attempt is None


def test_the_task_instances_id_and_the_launch_id_are_read_if_they_are_ids():
    ti_id = "01946a3c-7b1e-7c55-8d0e-3f1b2a9c4d5e"
    state = describe(metadata={"annotations": {"task_instance_id": ti_id, "podlight/launch": "a1"}})
    assert (state.ti_id, state.launch_id) == (ti_id, "a1")
    odd = {"task_instance_id": "a" * 200_000, "podlight/launch": "a\0"}
    state = describe(metadata={"annotations": odd})
    assert (state.ti_id, state.launch_id) == ("", "")


def test_a_huge_pod_gives_a_small_fact_that_keeps_its_main_and_failed_containers():
    huge = {"requests": {"memory": "7Ei"}}
    containers = [{"name": f"c{number}", "resources": huge} for number in range(3000)]
    state = describe(
        spec={"containers": [*containers, {"name": "base"}]},
        status={"containerStatuses": [{"name": "c2999", "state": {"terminated": {"exitCode": 9}}}]},
    )
    assert len(state.containers) == MAX_CONTAINERS
    assert [one.name for one in state.containers[:2]] == ["base", "c2999"]
    assert state.reserved.memory_bytes < 2**63


def test_nothing_that_a_container_was_given_or_wrote_is_kept():
    given = {
        "command": ["hunter2"],
        "args": ["hunter2"],
        "env": [{"name": "A", "value": "hunter2"}],
    }
    states = {
        "base": {"terminated": {"exitCode": 1, "reason": "Error", "message": "hunter2"}},
        "hook": {"waiting": {"reason": "PostStartHookError", "message": "sh -c hunter2 failed"}},
        "exec": {"terminated": {"reason": "StartError", "message": "hunter2: permission denied"}},
    }
    state = describe(
        spec={"containers": [{"name": name, **given} for name in states]},
        status={"containerStatuses": [{"name": n, "state": one} for n, one in states.items()]},
    )
    assert b"hunter2" not in msgspec.json.encode(state)
    assert state.containers[2].exit.detail == "permission denied"


def test_a_container_that_never_started_did_not_start_in_1970():
    pod = msgspec.convert(json.loads((SAMPLES / "start-error.json").read_text()), Pod)
    assert describe_pod(pod, deleted=False).main.started_at is None
