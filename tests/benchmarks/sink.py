"""A store that acknowledges everything, whoever sends it, and an API that the peers accept."""

import gzip
import json
import re
import threading
import time

import cramjam
import numpy as np

from tests.servers.kube_api import KubeApi
from tests.support.loopback import LoopbackServer

_NUMBER = re.compile(rb" n=(\d+);")


class Sink(LoopbackServer):
    def __init__(self):
        super().__init__()
        self.down = False
        self.lines = 0
        self.wire_bytes = 0
        self._requests = []
        self._lock = threading.Lock()

    def handle(self, request):
        if self.down:
            return request.reply(503)
        arrived = time.time()
        if "collector" in request.route:
            request.reply(200, b'{"text":"Success","code":0}')
        elif request.route == "/v1/logs":
            request.reply(200)
        else:
            request.reply(204)
        if request.route != "/v1/facts":
            kind = request.headers.get("Content-Encoding") or request.headers.get("Content-Type")
            lines = _decompress(kind, request.body).count(b" n=")
            with self._lock:
                self._requests.append((arrived, kind, request.body))
                self.lines += lines
                self.wire_bytes += len(request.body)
        return None

    def arrivals(self, count):
        """When each of the lines numbered below *count* arrived. Every one must have, once."""
        times, copies = np.zeros(count), np.zeros(count, int)
        for arrived, kind, body in self._requests:
            numbers = np.array(_NUMBER.findall(_decompress(kind, body)), int)
            times[numbers] = arrived
            np.add.at(copies, numbers, 1)
        assert (copies == 1).all(), f"{(copies == 0).sum()} lost, {(copies > 1).sum()} repeated"
        return times


def _decompress(kind, body):
    match kind:
        case "gzip":
            return gzip.decompress(body)
        case "zstd":
            return bytes(cramjam.zstd.decompress(body))
        case "application/x-protobuf" | "snappy":
            return bytes(cramjam.snappy.decompress_raw(body))
    return body


class PeerApi(KubeApi):
    """Also answers the requests for one node, its namespaces and single pods."""

    def __init__(self, pods):
        super().__init__()
        named = {pod["metadata"]["name"]: pod for pod in pods}
        node = {"metadata": {"name": "node-1"}}
        self._fixed = {
            "/api/v1/nodes": {"items": [node]},
            "/api/v1/nodes/node-1": node,
            "/api/v1/namespaces": {"items": [{"metadata": {"name": "airflow"}}]},
            **{f"/api/v1/namespaces/airflow/pods/{name}": pod for name, pod in named.items()},
        }
        for pod in pods:
            self.put(pod)

    def handle(self, request):
        if request.route in self._fixed:
            request.reply(200, json.dumps(self._fixed[request.route]).encode())
        else:
            super().handle(request)
