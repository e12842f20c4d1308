"""The test cluster's API, for tests that run on its node."""

import json
import subprocess
import time
from pathlib import Path

import urllib3

from tests.cluster.harness.layout import API, NODE
from tests.cluster.harness.node import CA, CERT, KEY
from tests.support.waiting import wait_for

PATIENCE = 180
"""Seconds. A pod's start is slow where the control plane is emulated."""


def run(*command, text=None):
    """A command's output. It must succeed."""
    done = subprocess.run(list(map(str, command)), input=text or "", text=True, capture_output=True)
    assert done.returncode == 0, f"{command}:\n{done.stdout}{done.stderr}"
    return done.stdout


def wait_until_equal(compare):
    """Wait until *compare* returns two equal dicts. A failure shows where they differ."""
    deadline = time.monotonic() + PATIENCE / 2
    while (pair := compare())[0] != pair[1] and time.monotonic() < deadline:
        time.sleep(0.25)
    found, expected = pair
    differing = [key for key in {**found, **expected} if found.get(key) != expected.get(key)]
    assert not differing, [(key, found.get(key), expected.get(key)) for key in differing]


def _collection(api_version, kind, namespace):
    root = "/api/v1" if api_version == "v1" else f"/apis/{api_version}"
    return f"{root}{f'/namespaces/{namespace}' if namespace else ''}/{kind.lower()}s"


def manifest(kind, name, namespace=None, api="v1", **fields):
    metadata = {"name": name, "namespace": namespace} | fields.pop("metadata", {})
    return {"apiVersion": api, "kind": kind, "metadata": metadata, **fields}


def is_ready(pod):
    conditions = {one["type"]: one["status"] for one in pod["status"].get("conditions", ())}
    return conditions.get("Ready") == "True" and "deletionTimestamp" not in pod["metadata"]


class Kube:
    def __init__(self):
        self._pool = urllib3.PoolManager(maxsize=8, ca_certs=CA, cert_file=CERT, key_file=KEY)

    def call(self, method, path, body=None, tolerate=()):
        reply = self._pool.request(method, API + path, json=body, timeout=60)
        assert reply.status < 300 or reply.status in tolerate, f"{method} {path}: {reply.data}"
        return json.loads(reply.data) if reply.status < 300 else None

    def create(self, body):
        path = _collection(body["apiVersion"], body["kind"], body["metadata"]["namespace"])
        return self.call("POST", path, body)

    def create_namespace(self, name, security="baseline"):
        labels = {"pod-security.kubernetes.io/enforce": security}
        self.create(manifest("Namespace", name, metadata={"labels": labels}))
        account = f"/api/v1/namespaces/{name}/serviceaccounts/default"
        wait_for(lambda: self.call("GET", account, tolerate=[404]), f"the namespace {name}")

    def grant(self, namespace, account, resources, verbs=("*",)):
        """Let *account*, as `namespace/name`, use *resources* in *namespace*."""
        api, (home, name) = "rbac.authorization.k8s.io/v1", account.split("/")
        groups = ["", "batch", "networking.k8s.io"]
        rule = {"apiGroups": groups, "resources": resources, "verbs": verbs}
        self.create(manifest("Role", name, namespace, api, rules=[rule]))
        role = {"apiGroup": "rbac.authorization.k8s.io", "kind": "Role", "name": name}
        subjects = [{"kind": "ServiceAccount", "name": name, "namespace": home}]
        self.create(manifest("RoleBinding", name, namespace, api, roleRef=role, subjects=subjects))

    def create_volume(self, name):
        """One empty volume for the next claim to bind, since nothing here provisions any."""
        folder = Path("/var/lib/volumes", name)
        folder.mkdir(parents=True)
        here = {"key": "kubernetes.io/hostname", "operator": "In", "values": [NODE]}
        spec = {
            "capacity": {"storage": "8Gi"},
            "accessModes": ["ReadWriteOnce"],
            "local": {"path": str(folder)},
            "nodeAffinity": {"required": {"nodeSelectorTerms": [{"matchExpressions": [here]}]}},
        }
        self.create(manifest("PersistentVolume", name, spec=spec))
        return folder

    def pods(self, namespace, selector=""):
        path = f"{_collection('v1', 'Pod', namespace)}?labelSelector={selector}"
        return self.call("GET", path)["items"]

    def pod(self, pod):
        """The present state of *pod*, or None once it is gone."""
        return self.call("GET", self._path(pod), tolerate=[404])

    def delete_pod(self, pod, grace=None):
        self.call("DELETE", self._path(pod), {"gracePeriodSeconds": grace}, tolerate=[404])

    def evict_pod(self, pod):
        names = (pod["metadata"]["name"], pod["metadata"]["namespace"])
        self.call("POST", f"{self._path(pod)}/eviction", manifest("Eviction", *names, "policy/v1"))

    def wait_for_phase(self, pod, *phases):
        def reached():
            now = self.pod(pod)
            return now if now["status"]["phase"] in phases else None

        return wait_for(reached, f"{pod['metadata']['name']} to be {phases}", PATIENCE)

    def wait_until_gone(self, pod):
        wait_for(lambda: not self.pod(pod), f"{pod['metadata']['name']} to go", PATIENCE)

    def execute(self, pod, *command):
        names = pod["metadata"]
        return run("kubectl", "exec", "-n", names["namespace"], names["name"], "--", *command)

    def logs(self, pod):
        return run("kubectl", "logs", "-n", pod["metadata"]["namespace"], pod["metadata"]["name"])

    def _path(self, pod):
        return f"/api/v1/namespaces/{pod['metadata']['namespace']}/pods/{pod['metadata']['name']}"
