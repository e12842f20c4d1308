"""A stand-in Kubernetes for a real KubernetesPodOperator. Each pod prints its `SAY` variable."""

import json
from datetime import UTC, datetime

from tests.servers.kube_api import KubeApi, make_pod
from tests.support.loopback import Request
from tests.support.node import PodLog


class _Request(Request):
    do_DELETE = do_PATCH = Request.do_GET


class PodApi(KubeApi):
    """`created` has each pod by its task, and the task's id says how that pod behaves.

    `deferred` runs until `finish`, `failed` exits with 3, and the log of `interrupted` breaks off.
    `reattached` is running from the start, and ends when its log is read.
    """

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
        self._job = None
        earlier = make_pod("earlier", labels={"task_id": "reattached", "try_number": "0"})
        variables = [{"name": "SAY", "value": "nothing"}]
        earlier["spec"] = {"containers": [{"name": "base", "env": variables}]}
        self._create(earlier)

    def finish(self, task, code=0):
        ended = {"exitCode": code, "message": "a termination message", "finishedAt": _now()}
        self._set_status(
            self.created[task], "Failed" if code else "Succeeded", {"terminated": ended}
        )

    def handle(self, request):
        parts = request.route.strip("/").split("/")
        if "namespaces" not in parts[2:4]:
            super().handle(request)  # The agent's list and watch.
        elif parts[0] == "apis":
            _reply(request, self._job or self._create_job(json.loads(request.body)))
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
            if parts[6:] == ["log"]:
                self._send_log(request, pod)
            else:
                _reply(request, pod)

    def _send_log(self, request, pod):
        task = pod["metadata"]["labels"]["task_id"]
        stamp = f"{_now()} " if request.query.get("timestamps", "").lower() == "true" else ""
        lines = [f"step {number}" for number in range(30 * (task == "failed"))] + [_say(pod)]
        log = "".join(f"{stamp}{line}\n" for line in lines).encode()
        if task == "reattached":
            self.finish(task)
        if task == "interrupted":
            request.wfile.write(b"HTTP/1.1 200 OK\r\nContent-Length: 9999\r\n\r\n" + log)
            request.close_connection = True
        else:
            request.reply(200, log)

    def _create_job(self, job):
        pod = job["spec"]["template"]
        self._create({**pod, "kind": "Pod", "metadata": {**pod["metadata"], "name": "of-the-job"}})
        done = {"succeeded": 1, "conditions": [{"type": "Complete", "status": "True"}]}
        self._job = {**job, "status": done}
        return self._job

    def _create(self, pod):
        task = pod["metadata"]["labels"]["task_id"]
        pod["metadata"] = make_pod("")["metadata"] | pod["metadata"]
        pod["spec"]["nodeName"] = "node-1"
        self.created[task] = pod
        PodLog(self._logs_dir, pod, pod["spec"]["containers"][0]["name"]).print(_say(pod))
        self._set_status(pod, "Running", {"running": {"startedAt": _now()}})
        if task not in ("deferred", "reattached"):
            self.finish(task, 3 * (task == "failed"))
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
