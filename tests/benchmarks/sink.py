"""A store that acknowledges everything, whoever sends it, and an API that the peers accept."""

import json
import threading
import time

import cramjam
import numpy as np
from isal import igzip

from tests.servers.kube_api import KubeApi
from tests.support.loopback import LoopbackServer

_DIGITS = 9


class Sink(LoopbackServer):
    def __init__(self, tls=None):
        super().__init__(tls)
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
            numbers = _find_numbers(_decompress(kind, request.body))
            with self._lock:
                self._requests.append((arrived, numbers))
                self.lines += len(numbers)
                self.wire_bytes += len(request.body)
        return None

    def arrivals(self, count):
        """When each of the lines numbered below *count* arrived. Every one must have, once."""
        times, copies = np.zeros(count), np.zeros(count, int)
        for arrived, numbers in self._requests:
            times[numbers] = arrived
            np.add.at(copies, numbers, 1)
        assert (copies == 1).all(), f"{(copies == 0).sum()} lost, {(copies > 1).sum()} repeated"
        return times


def _find_numbers(data):
    """The number in each ` n=<number>;`. A regular expression would take longer than the agents."""
    view = np.frombuffer(data, np.uint8)
    at = (view == ord("=")).nonzero()[0]
    at = at[(view.take(at - 1) == ord("n")) & (view.take(at - 2, mode="clip") == ord(" "))]
    numbers, reading = np.zeros(len(at), int), np.ones(len(at), bool)
    for _ in range(_DIGITS):
        at += reading
        digits = view.take(at, mode="clip") - ord("0")
        reading &= digits < 10
        numbers = np.where(reading, numbers * 10 + digits, numbers)
    return numbers[view.take(at, mode="clip") == ord(";")]


def _decompress(kind, body):
    match kind:
        case "gzip":
            return igzip.decompress(body)
        case "zstd":
            return cramjam.zstd.decompress(body)
        case "application/x-protobuf" | "snappy":
            return cramjam.snappy.decompress_raw(body)
    return body


class PeerApi(KubeApi):
    """Also answers the requests for one node, its namespaces and single pods, and takes facts."""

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
        elif request.route == "/v1/facts":
            request.reply(204)
        else:
            super().handle(request)
