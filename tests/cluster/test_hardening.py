"""What the chart's pods may do, and what a task's pod may do to them."""

import json
import subprocess

import pytest
import urllib3

from tests.cluster.kube import manifest
from tests.cluster.pods import plain_pod, task_pod
from tests.support.waiting import wait_for

pytestmark = pytest.mark.cluster

_LIST_WRITABLE = """
import os, sys
for root in sys.argv[1:]:
    for folder, folders, files in os.walk(root):
        folders[:] = [name for name in folders if not name.isdecimal()]  # Processes come and go.
        paths = [folder, *(f"{folder}/{name}" for name in files)]
        print(*(path for path in paths if not os.path.islink(path) and os.access(path, os.W_OK)))
"""
_CALL_EXPORTER = """
import json, pathlib, urllib.error, urllib.request
def status(path, token, body):
    headers = {"Authorization": f"Bearer {token}"} if token else {}
    url = f"http://podlight-exporter.podlight.svc:9465{path}"
    request = urllib.request.Request(url, body, headers)
    try:
        return urllib.request.urlopen(request, timeout=30).status
    except urllib.error.HTTPError as error:
        return error.code
tokens = ["", *(pathlib.Path("/tokens", name).read_text() for name in ("own", "lookalike"))]
calls = [("/v1/facts", b"\\n"), ("/v1/attempts", None)]
print(json.dumps([status(path, token, body) for token in tokens for path, body in calls]))
"""
_SCRAPE = """
import sys, urllib.error, urllib.request
for url in sys.argv[1:]:
    try:
        print("200", b'install="plain"' in urllib.request.urlopen(url, timeout=30).read(), end=",")
    except urllib.error.HTTPError as error:
        print(error.code, error.read().decode().replace(",", ""), end=",")
"""


@pytest.mark.parametrize("part", ["agent", "exporter"])
def test_the_process_is_unprivileged_and_confined(kube, podlight, part):
    pod = podlight.pod(part)
    lines = kube.execute(pod, "cat", "/proc/1/status", "/proc/1/mounts").splitlines()
    status = {line.split()[0]: line.split()[1:] for line in lines}
    (root,) = [line.split()[3] for line in lines if line.split()[1:2] == ["/"]]

    assert "0" not in status["Uid:"]
    assert int(status["CapBnd:"][0], 16) == 0
    assert (status["NoNewPrivs:"], status["Seccomp:"]) == (["1"], ["2"])
    assert root.startswith("ro,")
    assert not any(pod["spec"].get(host) for host in ("hostNetwork", "hostPID", "hostIPC"))


def test_on_the_node_the_agent_can_write_only_to_its_state_folder(kube, podlight):
    pod = podlight.pod("agent")
    on_host = {one["name"] for one in pod["spec"]["volumes"] if "hostPath" in one}
    mounts = pod["spec"]["containers"][0]["volumeMounts"]
    roots = [one["mountPath"] for one in mounts if one["name"] in on_host]

    writable = kube.execute(pod, "python", "-c", _LIST_WRITABLE, *roots).split()
    # cgroup v1 lets anyone ask for notifications through that file, which changes nothing.
    others = [path for path in writable if not path.endswith("/cgroup.event_control")]
    assert len(roots) == 4
    assert {path.partition("/agent")[0] for path in others} == {"/var/lib/podlight"}


def test_the_exporter_meets_the_restricted_pod_security_standard(kube, podlight):
    kube.create_namespace("restricted", security="restricted")
    kube.create(manifest("ServiceAccount", "podlight-exporter", "restricted"))
    pod = manifest("Pod", "exporter", "restricted", spec=podlight.pod("exporter")["spec"])

    assert kube.call("POST", "/api/v1/namespaces/restricted/pods?dryRun=All", pod)


@pytest.mark.parametrize("part", ["agent", "exporter"])
@pytest.mark.parametrize("action", ["list secrets", "delete pods", "get pods --subresource=log"])
def test_the_service_accounts_cannot_read_secrets_or_change_pods(podlight, part, action):
    account = f"--as=system:serviceaccount:podlight:podlight-{part}"
    command = ["kubectl", "auth", "can-i", *action.split(), "--namespace=plain", account]

    assert subprocess.run(command, capture_output=True, text=True).stdout.strip() == "no"


def test_a_task_pod_can_neither_send_facts_nor_read_attempts(kube, podlight):
    tokens = [{"path": "own"}, {"path": "lookalike", "audience": "podlight-exporter"}]
    volume = {
        "name": "tokens",
        "projected": {"sources": [{"serviceAccountToken": one} for one in tokens]},
    }
    pod = task_pod("plain", "caller", "only", _CALL_EXPORTER, python=True, volumes=[volume])
    pod["spec"]["containers"][0]["volumeMounts"] = [{"name": "tokens", "mountPath": "/tokens"}]

    statuses = json.loads(kube.logs(kube.wait_for_phase(kube.create(pod), "Succeeded", "Failed")))
    assert len(statuses) == 6
    assert set(statuses) <= {401, 403}


def test_an_installs_token_reads_that_install_alone(podlight):
    def status(install):
        url = f"{podlight.url('exporter')}/v1/attempts?install={install}"
        return urllib3.request(
            "GET", url, headers={"Authorization": "Bearer token-for-plain"}, timeout=60
        ).status

    assert (status("plain"), status("search")) == (200, 403)


def test_only_a_pod_that_could_discover_them_reads_the_metrics(kube, podlight):
    kube.create(manifest("ServiceAccount", "prometheus", "plain"))
    kube.grant("podlight", "plain/prometheus", ["pods"], ["list", "watch"])
    sleep, granted = "import time; time.sleep(600)", {"serviceAccountName": "prometheus"}
    pods = {
        "prometheus": plain_pod("plain", "prometheus", sleep, python=True, **granted),
        "stranger": plain_pod("plain", "stranger", sleep, python=True),
        "task": task_pod("plain", "scraper", "only", sleep, python=True, **granted),
    }
    pods = {name: kube.create(pod) for name, pod in pods.items()}
    bases = [
        *map(podlight.url, ("agent", "exporter")),
        "http://podlight-exporter.podlight.svc:9465",
    ]

    def answers(name, text):
        pod = kube.wait_for_phase(pods[name], "Running")
        found = kube.execute(pod, "python", "-Sc", _SCRAPE, *(f"{one}/metrics" for one in bases))
        assert name == "prometheus" or "200 " not in found
        return sum(text in one for one in found.split(",")) == len(bases)

    wait_for(lambda: answers("prometheus", "200 True"), "a scrape with no credentials")
    wait_for(lambda: answers("stranger", "plain/default may not list pods in podlight"))
    wait_for(lambda: answers("task", "is an Airflow pod"))
    for pod in pods.values():
        kube.delete_pod(pod)
