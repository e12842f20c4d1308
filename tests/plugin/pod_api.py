"""A stand-in Kubernetes for a real KubernetesPodOperator. Each pod prints its `SAY` variable."""

import json
from datetime import UTC, datetime

from tests.servers.kube_api import KubeApi, make_pod
from tests.support.loopback import Request
from tests.support.node import PodLog


class _Request(Request):
    do_DELETE = do_PATCH = Request.do_GET


class PodApi(KubeApi):
    """`created` has each pod by its task. The pod of the task `deferred` runs until `finish`."""

    def __init__(self, logs_dir, kubeconfig):
        super().__init__()
        self._server.RequestHandlerClass = _Request
        self.created = {}
        self._logs_dir = logs_dir
        config = {
            "clusters": [{"name": "test", "cluster": {"server": self.url}}],
            "users": [{"name": "test", "user": {"token": "none"}}],
            "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
            "current-context": "test",
        }
        kubeconfig.write_text(json.dumps(config))

    def finish(self, task):
        ended = {"exitCode": 0, "reason": "Completed", "finishedAt": _now()}
        self._set_status(self.created[task], "Succeeded", {"terminated": ended})

    def handle(self, request):
        parts = request.route.strip("/").split("/")
        if parts[2:3] != ["namespaces"]:
            super().handle(request)  # The agent's list and watch.
        elif request.command == "POST":
            _reply(request, self._create(json.loads(request.body)))
        elif parts[4] != "pods":
            _reply(request, {"metadata": {}, "items": []})
        elif len(parts) == 5:
            wanted = {tuple(term.split("=")) for term in request.query["labelSelector"].split(",")}
            pods = [pod for task, pod in list(self.created.items()) if ("task_id", task) in wanted]
            _reply(request, {"metadata": {}, "items": pods})
        else:
            pod = {pod["metadata"]["name"]: pod for pod in list(self.created.values())}[parts[5]]
            if parts[6:] != ["log"]:
                _reply(request, pod)
            elif request.query.get("timestamps", "").lower() == "true":
                request.reply(200, f"{_now()} {_say(pod)}\n".encode())
            else:
                request.reply(200, f"{_say(pod)}\n".encode())

    def _create(self, pod):
        task = pod["metadata"]["labels"]["task_id"]
        pod["metadata"] = make_pod("")["metadata"] | pod["metadata"]
        pod["spec"]["nodeName"] = "node-1"
        self.created[task] = pod
        PodLog(self._logs_dir, pod, pod["spec"]["containers"][0]["name"]).print(_say(pod))
        self._set_status(pod, "Running", {"running": {"startedAt": _now()}})
        if task != "deferred":
            self.finish(task)
        return pod

    def _set_status(self, pod, phase, state):
        container = {"name": pod["spec"]["containers"][0]["name"], "state": state}
        container |= {"image": "job", "imageID": "job", "ready": True, "restartCount": 0}
        pod["status"] = {"phase": phase, "containerStatuses": [container]}
        self.put(pod)


def read_variables(pod):
    return {one["name"]: one["value"] for one in pod["spec"]["containers"][0]["env"]}


def _say(pod):
    return f"the pod said {read_variables(pod)['SAY']}"


def _now():
    return f"{datetime.now(UTC):%Y-%m-%dT%H:%M:%S}Z"


def _reply(request, body):
    request.reply(200, json.dumps(body).encode(), {"Content-Type": "application/json"})
