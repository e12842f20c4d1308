"""The plugin annotates the pods of the custom objects that a task creates."""

from copy import deepcopy
from types import SimpleNamespace

import pytest

from podlight.model.attempt import LAUNCH_ANNOTATION, OBJECT_ANNOTATION
from podlight_airflow import workloads
from podlight_airflow.execution import TaskExecution
from tests.support.facts import make_attempt

TEMPLATE = {"spec": {"containers": [{"name": "ray"}]}}


@pytest.fixture
def create(monkeypatch):
    """Return what the API was sent, and the facts that the task printed."""

    class CustomObjectsApi:
        def create_namespaced_custom_object(self, group, version, namespace, plural, body):
            return body, facts

    facts = []
    execution = SimpleNamespace(attempt=make_attempt(), send=facts.append)
    monkeypatch.setattr(TaskExecution, "current", execution)
    workloads.attach_custom_objects(SimpleNamespace(CustomObjectsApi=CustomObjectsApi))
    call = CustomObjectsApi().create_namespaced_custom_object
    return lambda body: call("group", "v1", "jobs", plural="things", body=body)


def test_every_pod_template_of_a_ray_job_carries_the_launch_id(create):
    groups = {
        "headGroupSpec": {"template": deepcopy(TEMPLATE)},
        "workerGroupSpecs": [{"template": TEMPLATE | {"metadata": {"annotations": {"a": "b"}}}}],
    }
    body = {"kind": "RayJob", "metadata": {"name": "train"}, "spec": {"rayClusterSpec": groups}}
    original = deepcopy(body)
    sent, (launched,) = create(body)

    head, (workers,) = sent["spec"]["rayClusterSpec"].values()
    notes = head["template"]["metadata"]["annotations"]
    assert (notes[LAUNCH_ANNOTATION], notes[OBJECT_ANNOTATION]) == (launched.launch_id, "train")
    assert workers["template"]["metadata"]["annotations"] == notes | {"a": "b"}
    assert (launched.namespace, body) == ("jobs", original)


def test_a_spark_applications_driver_and_executors_carry_it(create):
    sent, (launched,) = create({"kind": "SparkApplication", "spec": {"driver": {}, "executor": {}}})
    ids = [role["annotations"][LAUNCH_ANNOTATION] for role in sent["spec"].values()]
    assert ids == [launched.launch_id] * 2


def test_a_service_that_a_task_deploys_is_left_alone(create):
    body = {"kind": "Service", "spec": {"template": TEMPLATE}}
    assert create(deepcopy(body)) == (body, [])
