"""A real OpenTelemetry Collector, which takes OTLP and Fluent's forward protocol."""

import json
import socket
import subprocess
from contextlib import contextmanager

from tests.servers.process import tool
from tests.support.waiting import free_port, wait_for


class Collector:
    def __init__(self, folder, host):
        self.http, self.grpc, self.forward = (f"{host}:{free_port()}" for _ in range(3))
        self.http_url, self.grpc_url = f"http://{self.http}", f"http://{self.grpc}"
        self.output = folder / "received.json"

    def spans(self):
        """Each span so far as in OTLP's JSON, but with `attributes` and `resource` as dicts."""
        return list(self._read("resourceSpans", "scopeSpans", "spans"))

    def logs(self):
        """Each log record so far, likewise."""
        return list(self._read("resourceLogs", "scopeLogs", "logRecords"))

    def _read(self, resources, scopes, items):
        for line in self.output.read_bytes().split(b"\n")[:-1]:
            for group in json.loads(line).get(resources, ()):
                resource = read_attributes(group["resource"])
                for item in (item for scope in group[scopes] for item in scope[items]):
                    yield {**item, "attributes": read_attributes(item), "resource": resource}


def read_attributes(item):
    def read(value):
        kind, content = next(iter(value.items()), ("", None))
        return int(content) if kind == "intValue" else content

    return {one["key"]: read(one["value"]) for one in item.get("attributes", ())}


@contextmanager
def otelcol(folder, host="127.0.0.1"):
    folder.mkdir(parents=True, exist_ok=True)
    collector = Collector(folder, host)
    protocols = {"http": {"endpoint": collector.http}, "grpc": {"endpoint": collector.grpc}}
    config = {
        "receivers": {
            "otlp": {"protocols": protocols},
            "fluent_forward": {"endpoint": collector.forward},
        },
        "exporters": {"file": {"path": str(collector.output), "flush_interval": "50ms"}},
        "service": {
            "pipelines": {
                "traces": {"receivers": ["otlp"], "exporters": ["file"]},
                "logs": {"receivers": ["fluent_forward", "otlp"], "exporters": ["file"]},
            }
        },
    }
    (folder / "config.yaml").write_text(json.dumps(config))
    log = folder / "server.log"

    def is_ready():
        assert process.poll() is None, log.read_text()
        for address in (collector.http, collector.grpc, collector.forward):
            with socket.socket() as probe:
                if probe.connect_ex((host, int(address.rpartition(":")[2]))):
                    return False
        return True

    command = [tool("otelcol"), "--config=file:config.yaml"]
    with (
        log.open("w") as output,
        subprocess.Popen(command, stdout=output, stderr=output, cwd=folder) as process,
    ):
        try:
            wait_for(is_ready, "the collector")
            yield collector
        finally:
            process.kill()
