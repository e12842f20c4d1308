import json

import msgspec
import pytest

from podlight.kube.pod import Pod
from podlight.kube.pod_facts import describe_pod, parse_quantity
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
    assert describe(spec=spec).reserved.cores == 4.05


def test_gpus_of_any_vendor_are_counted():
    base = {"name": "base", "resources": {"requests": {"nvidia.com/gpu": "2"}}}
    assert describe(spec={"containers": [base]}).reserved.gpus == 2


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
