"""A stand-in for the Kubernetes API's list and watch, with the faults that a real one has."""

import copy
import json
import threading
import time
import uuid

from tests.support.loopback import LoopbackServer


def make_pod(name, namespace="airflow", labels=None, annotations=None, node="node-1"):
    return {
        "kind": "Pod",
        "metadata": {
            "name": name,
            "namespace": namespace,
            "uid": str(uuid.uuid4()),
            "creationTimestamp": "2027-01-02T12:00:00Z",
            "labels": labels or {},
            "annotations": annotations or {},
        },
        "spec": {
            "nodeName": node,
            "containers": [{"name": "base", "image": "apache/airflow:3.4.1"}],
        },
        "status": {"phase": "Running"},
    }


def make_task_pod(name, attempt, namespace="airflow", version="3.4.1", node="node-1"):
    """A pod as the KubernetesExecutor labels and annotates it."""
    labels = {"kubernetes_executor": "True", "airflow-worker": "1", "airflow_version": version}
    annotations = attempt.fields()
    if attempt.map_index < 0:
        del annotations["map_index"]
    return make_pod(name, namespace, labels, annotations, node)


class KubeApi(LoopbackServer):
    """Holds objects by their `kind`. Set `down` to answer 503 and to end the open watches."""

    def __init__(self, **options):
        super().__init__(**options)
        self.down = False
        self.watches = 0
        self.lists = []
        """The query of each list."""
        self.watch_error = None
        """A status code with which every watch ends at once."""
        self._objects = {}
        self._history = []
        self._oldest = 0
        self._changed = threading.Condition()

    def put(self, item):
        self._record("MODIFIED" if item["metadata"]["uid"] in self._objects else "ADDED", item)

    def delete(self, item):
        self._record("DELETED", item)

    def expire(self):
        """Forget the history, so that every watch ends with a 410 event."""
        with self._changed:
            self._history.append(None)
            self._oldest = len(self._history)
            self._changed.notify_all()

    def bookmark(self):
        """As the real API writes it: an empty pod, whose lists are null."""
        with self._changed:
            metadata = {"resourceVersion": str(len(self._history) + 1)}
            pod = {"kind": "Pod", "metadata": metadata, "spec": {"containers": None}, "status": {}}
            self._history.append({"type": "BOOKMARK", "object": pod})
            self._changed.notify_all()

    def _record(self, change, item):
        with self._changed:
            item = copy.deepcopy(item)
            item["metadata"]["resourceVersion"] = str(len(self._history) + 1)
            self._objects[item["metadata"]["uid"]] = item
            if change == "DELETED":
                del self._objects[item["metadata"]["uid"]]
            self._history.append({"type": change, "object": item})
            self._changed.notify_all()

    def handle(self, request):
        if self.down:
            request.reply(503)
        elif request.query.get("watch") in ("1", "true"):
            self._watch(request)
        else:
            self._list(request)

    def _list(self, request):
        self.lists.append(request.query)
        with self._changed:
            items = [item for item in self._objects.values() if _selected(item, request)]
            metadata = {"resourceVersion": str(len(self._history))}
        start = int(request.query.get("continue", 0))
        end = start + int(request.query.get("limit", len(items)))
        if end < len(items):
            metadata["continue"] = str(end)
        request.reply(200, json.dumps({"metadata": metadata, "items": items[start:end]}).encode())

    def _watch(self, request):
        request.send_response(200)
        request.send_header("Transfer-Encoding", "chunked")
        request.end_headers()
        request.close_connection = True
        self.watches += 1
        seen = int(request.query.get("resourceVersion") or len(self._history))
        ends_at = time.monotonic() + int(request.query.get("timeoutSeconds", 3600))
        while not self.down and time.monotonic() < ends_at:
            with self._changed:
                if seen == len(self._history):
                    self._changed.wait(0.1)
                events, expired = self._history[seen:], seen < self._oldest
            if self.down:
                break
            if code := 410 if expired else self.watch_error:
                _write(request, {"type": "ERROR", "object": {"kind": "Status", "code": code}})
                break
            seen += len(events)
            for event in events:
                if _selected(event["object"], request):
                    _write(request, event)
        request.wfile.write(b"0\r\n\r\n")

    def __exit__(self, *error):
        self.down = True
        super().__exit__(*error)


def _selected(item, request):
    *scope, plural = request.route.strip("/").split("/")
    if plural != f"{item['kind'].lower()}s":
        return False
    if scope[-2:-1] == ["namespaces"] and scope[-1] != item["metadata"].get("namespace"):
        return False
    for term in filter(None, request.query.get("fieldSelector", "").split(",")):
        path, _, wanted = term.partition("=")
        value = item
        for key in path.split("."):
            value = (value or {}).get(key)
        if (value or "") != wanted:
            return False
    return True


def _write(request, event):
    line = json.dumps(event).encode() + b"\n"
    request.wfile.write(b"%x\r\n%b\r\n" % (len(line), line))
