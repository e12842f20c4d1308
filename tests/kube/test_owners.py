"""A pod that names no attempt inherits that of its owner, in its own namespace alone."""

import msgspec
import pytest

from podlight.kube.owners import OwnerIndex
from podlight.kube.pod import Pod
from podlight.kube.pod_facts import describe_pod
from podlight.kube.roles import find_role
from podlight.kube.watch import Changed
from podlight.model.attempt import OBJECT_ANNOTATION
from tests.support.facts import PodFacts, make_attempt
from tests.support.spark import make_launched


def make_parent():
    pod = make_launched(PodFacts(), "driver").pod
    pod["metadata"]["uid"] = "parent"
    pod["metadata"]["annotations"][OBJECT_ANNOTATION] = "train"
    return msgspec.convert(pod, Pod)


def make_child(labels, owner="Pod", namespace="airflow"):
    owners = [{"kind": owner, "uid": "parent" if owner == "Pod" else "other"}]
    metadata = {"uid": "child", "namespace": namespace, "labels": labels, "ownerReferences": owners}
    return msgspec.convert({"metadata": metadata}, Pod)


def resolve_child(*changes):
    index = OwnerIndex()
    resolved = [one.item for change in changes for one in index.resolve(change)]
    return [pod for pod in resolved if pod.metadata.uid == "child"][-1]


@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize(
    ("child", "role"),
    [
        (make_child({"spark-role": "executor"}), "executor"),
        (make_child({"ray.io/originated-from-cr-name": "train"}, owner="Job"), "submitter"),
    ],
)
def test_a_pod_inherits_whichever_is_seen_first(child, role, order):
    pod = resolve_child(*[Changed(make_parent()), Changed(child)][::order])

    state = describe_pod(pod, False)
    assert find_role(pod.metadata).attempt == make_attempt()
    assert (state.launch_id, state.launch_role, state.inherits) == ("job-1", role, True)


def test_a_pod_keeps_its_attempt_when_its_owner_goes():
    parent, child = make_parent(), make_child({})
    pod = resolve_child(
        Changed(parent), Changed(child), Changed(parent, True), Changed(child, True)
    )
    assert find_role(pod.metadata).attempt == make_attempt()


def test_an_owner_in_another_namespace_gives_nothing():
    pod = resolve_child(Changed(make_parent()), Changed(make_child({}, namespace="other")))
    assert find_role(pod.metadata) is None
