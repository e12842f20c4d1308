"""A real Prometheus, and its `promtool`."""

import json
import subprocess
from contextlib import contextmanager

import urllib3

from tests.servers.process import run_server, tool
from tests.support.waiting import free_port


class Prometheus:
    def __init__(self, url):
        self.url = url

    def query(self, text, **options):
        """An instant query's series, each as its labels and its value."""
        fields = {"query": text, **options}
        reply = urllib3.request("GET", f"{self.url}/api/v1/query", fields=fields, timeout=60).json()
        assert reply["status"] == "success", reply
        return [(one["metric"], float(one["value"][1])) for one in reply["data"]["result"]]


@contextmanager
def prometheus(folder, targets=None, host="127.0.0.1", **config):
    """Scrape *targets*, `{job: "host:port"}`, each second. Its data is in `folder / "data"`.

    *config* adds or replaces top-level keys of its configuration.
    """
    jobs = [
        {"job_name": job, "static_configs": [{"targets": [target]}]}
        for job, target in (targets or {}).items()
    ]
    intervals = {"scrape_interval": "1s", "evaluation_interval": "1s"}
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "prometheus.yml").write_text(
        json.dumps({"global": intervals, "scrape_configs": jobs, **config})
    )
    address = f"{host}:{free_port()}"
    # Debian's build would otherwise use the machine's own /etc and /var.
    files = ["--config.file=prometheus.yml", "--storage.tsdb.path=data"]
    command = [tool("prometheus"), *files, f"--web.listen-address={address}"]
    with run_server(command, f"http://{address}/-/ready", folder):
        yield Prometheus(f"http://{address}")


def promtool(*arguments, text=None):
    """Run promtool, with *text* as its input, and fail with its complaints if it has any."""
    command = [tool("promtool"), *map(str, arguments)]
    done = subprocess.run(command, input=text, text=True, capture_output=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout
