"""A real Airflow with the KubernetesExecutor, in pods, labelled as the official chart does."""

import json
import shutil
import socket
import time
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import quote

import urllib3

from tests.cluster.kube import PATIENCE, manifest, run
from tests.cluster.pods import PYTHON_IMAGE, RUN_ID
from tests.support.waiting import wait_for

_SHARED = Path("/var/lib/airflow")
_FINISHED = ("success", "failed")


def poll(probe, what):
    """Wait as `wait_for` does, but leave the processor to the tasks: Airflow's API is costly."""
    return wait_for(lambda: probe() or time.sleep(1), what, 2 * PATIENCE)


class Airflow:
    def __init__(self, kube, namespace, url):
        self.kube = kube
        self.namespace = namespace
        self._url = url

    def call(self, method, path, body=None):
        headers = {"Accept": "application/json"}
        url = f"{self._url}/api/v2/{path}"
        reply = urllib3.request(method, url, json=body, headers=headers, timeout=60)
        assert reply.status < 300, f"{method} {path}: {reply.data}"
        return reply.data and reply.json()

    def trigger(self, dag_id, **conf):
        body = {"dag_run_id": RUN_ID, "logical_date": None, "conf": conf}
        self.call("POST", f"dags/{dag_id}/dagRuns", body)

    def state(self, dag_id, task_id=None):
        """Of the run, or of one of its tasks."""
        task = f"/taskInstances/{task_id}" if task_id else ""
        return self.call("GET", f"dags/{dag_id}/dagRuns/{quote(RUN_ID)}{task}")["state"]

    def wait_for_end(self, dag_id, task_id=None):
        """The final state, once the pods have been deleted as well."""
        what = f"{dag_id} {task_id or ''}"
        poll(lambda: self.state(dag_id, task_id) in _FINISHED, f"{what} to end")
        wait_for(lambda: not self.pods(dag_id, task_id), f"the pods of {what} to go", PATIENCE)
        return self.state(dag_id, task_id)

    def pods(self, dag_id, task_id=None):
        task = f",task_id={task_id}" if task_id else ""
        return self.kube.pods(self.namespace, f"dag_id={dag_id}{task}")

    def log_view(self, dag_id, task_id, try_number=1):
        """The messages that the UI would show."""
        path = f"dags/{dag_id}/dagRuns/{quote(RUN_ID)}/taskInstances/{task_id}/logs/{try_number}"
        return [
            record["event"] for record in self.call("GET", f"{path}?full_content=true")["content"]
        ]


def _pod(namespace, component, environment, command=None):
    container = {
        "name": component if command else "base",
        "image": PYTHON_IMAGE,
        "command": command and ["sh", "-c", command],
        "env": [{"name": name, "value": value} for name, value in environment.items()],
        "volumeMounts": [{"name": "shared", "mountPath": "/airflow", "readOnly": not command}],
    }
    spec = {
        "containers": [container],
        "volumes": [{"name": "shared", "hostPath": {"path": str(_SHARED)}}],
        "restartPolicy": "Never",
        "terminationGracePeriodSeconds": 1,
    }
    labels = {"tier": "airflow", "component": component}
    return manifest("Pod", component, namespace, metadata={"labels": labels}, spec=spec)


def _listens(address):
    with socket.socket() as probe:
        probe.settimeout(2)
        return probe.connect_ex((address, 8080)) == 0


@contextmanager
def run_airflow(kube, namespace, dags, everywhere, components, others=()):
    """*everywhere* is added to each pod's environment; *components* have more of their own.

    It may start pods in the namespaces *others* too.
    """
    shutil.copytree(dags, _SHARED / "dags")
    _SHARED.chmod(0o777)
    resources = ["pods", "pods/log", "events", "jobs", "jobs/status"]
    resources += ["configmaps", "services", "networkpolicies"]  # spark-submit creates these.
    for where in (namespace, *others):
        kube.grant(where, f"{namespace}/default", resources)
    selector = {"component": "api-server"}
    service = {"selector": selector, "ports": [{"port": 8080}]}
    address = kube.create(manifest("Service", "api-server", namespace, spec=service))["spec"][
        "clusterIP"
    ]

    executor = "AIRFLOW__KUBERNETES_EXECUTOR__"
    environment = {
        "AIRFLOW_HOME": "/tmp/airflow",
        "AIRFLOW__API__BASE_URL": "http://api-server:8080",
        "AIRFLOW__API_AUTH__JWT_SECRET": "only-for-this-test-" * 4,
        "AIRFLOW__API__SECRET_KEY": "only-for-this-test",
        "AIRFLOW__CORE__DAGBAG_IMPORT_TIMEOUT": "300",  # Or a busy machine reschedules the task.
        "AIRFLOW__CORE__DAGS_ARE_PAUSED_AT_CREATION": "False",
        "AIRFLOW__CORE__DAGS_FOLDER": "/airflow/dags",
        "AIRFLOW__CORE__EXECUTION_API_SERVER_URL": f"http://{address}:8080/execution/",
        "AIRFLOW__CORE__EXECUTOR": "KubernetesExecutor",
        "AIRFLOW__CORE__FERNET_KEY": "",
        "AIRFLOW__CORE__LOAD_EXAMPLES": "False",
        "AIRFLOW__CORE__PARALLELISM": "7",
        "AIRFLOW__CORE__SIMPLE_AUTH_MANAGER_ALL_ADMINS": "True",
        "AIRFLOW__DATABASE__SQL_ALCHEMY_CONN": "sqlite:////airflow/airflow.db?timeout=60",
        "AIRFLOW__WORKERS__EXECUTION_API_TIMEOUT": "60",
        f"{executor}DELETE_WORKER_PODS_ON_FAILURE": "True",
        f"{executor}MULTI_NAMESPACE_MODE": str(bool(others)),
        f"{executor}MULTI_NAMESPACE_MODE_NAMESPACE_LIST": ",".join([namespace, *others]),
        f"{executor}NAMESPACE": namespace,
        f"{executor}POD_TEMPLATE_FILE": "/airflow/pod.json",
        f"{executor}WORKER_PODS_CREATION_BATCH_SIZE": "4",
        # By default a failed pull ends the task at once, and there is no wait to explain.
        f"{executor}WORKER_POD_PENDING_FATAL_CONTAINER_STATE_REASONS": "InvalidImageName",
    } | everywhere
    template = _pod(namespace, "worker", environment)
    del template["spec"]["containers"][0]["command"]
    (_SHARED / "pod.json").write_text(json.dumps(template))

    try:
        prepare = "airflow db migrate && airflow dags reserialize"
        prepared = kube.create(_pod(namespace, "migrate", environment, prepare))
        phase = kube.wait_for_phase(prepared, "Succeeded", "Failed")["status"]["phase"]
        assert phase == "Succeeded", kube.logs(prepared)

        for name, own in components.items():
            option = "" if name == "api-server" else "--skip-serve-logs"
            kube.create(_pod(namespace, name, environment | own, f"exec airflow {name} {option}"))
            if name == "api-server":
                poll(lambda: _listens(address), "Airflow's API server")
        yield Airflow(kube, namespace, f"http://{address}:8080")
    finally:
        run("kubectl", "delete", "pods", "--all", "--namespace", namespace, "--wait=false")
        shutil.rmtree(_SHARED, ignore_errors=True)
