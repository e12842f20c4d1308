"""A real VictoriaLogs, which takes Loki pushes and HEC events with no code of ours."""

import json
from contextlib import contextmanager

import urllib3

from tests.servers.process import run_server, tool
from tests.support.waiting import free_port


class VictoriaLogs:
    def __init__(self, url):
        self.url = url
        # Parsed, a JSON line would pass a test for metadata that was never sent.
        self.loki_url = f"{url}/insert?disable_message_parsing=1"
        self.splunk_url = url

    def query(self, text):
        """The rows of a LogsQL query, over all that has been sent so far."""
        urllib3.request("GET", f"{self.url}/internal/force_flush", timeout=120)
        reply = urllib3.request(
            "GET", f"{self.url}/select/logsql/query", fields={"query": text}, timeout=120
        )
        assert reply.status == 200, reply.data
        return [json.loads(row) for row in reply.data.splitlines()]

    def loki_lines(self, **fields):
        """The lines pushed with these labels and metadata, in order."""
        return self._lines("", "_time", fields)

    def splunk_lines(self, **fields):
        """The events posted with these indexed fields, in order."""
        return self._lines("fields.", "fields.seq", fields)

    def _lines(self, prefix, order, fields):
        terms = [
            f'"{prefix}{name}":={json.dumps(str(value))}'
            for name, value in {"job": "podlight", **fields}.items()
        ]
        return [row["_msg"] for row in self.query(f'{" ".join(terms)} | sort by ("{order}")')]


@contextmanager
def victoria_logs(folder, host="127.0.0.1"):
    address = f"{host}:{free_port()}"
    command = [tool("victoria-logs"), f"-httpListenAddr={address}"]
    with run_server(command, f"http://{address}/health", folder):
        yield VictoriaLogs(f"http://{address}")
