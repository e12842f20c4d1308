"""A real Prometheus, set up from the chart's objects as the Prometheus Operator would."""

import json
import re
from contextlib import contextmanager

from tests.cluster.harness.layout import NODE_IP
from tests.servers.prometheus import prometheus
from tests.support.loopback import LoopbackServer


class _Discovery(LoopbackServer):
    """Finds the pods that a PodMonitor selects, as Debian's Prometheus is built without that."""

    def __init__(self, kube, monitors):
        super().__init__()
        self._kube = kube
        self._monitors = monitors

    def handle(self, request):
        monitor = self._monitors[int(request.query["monitor"])]
        wanted = monitor["spec"]["selector"]["matchLabels"]
        selector = ",".join(f"{label}={value}" for label, value in wanted.items())
        groups = [
            {
                "targets": [f"{pod['status']['podIP']}:{port['containerPort']}"],
                "labels": {
                    "namespace": pod["metadata"]["namespace"],
                    "pod": pod["metadata"]["name"],
                    "container": container["name"],
                    "__meta_kubernetes_pod_node_name": pod["spec"]["nodeName"],
                },
            }
            for pod in self._kube.pods(monitor["metadata"]["namespace"], selector)
            for container in pod["spec"]["containers"]
            for port in container["ports"]
            if "podIP" in pod["status"] and port["name"] == _endpoint(monitor)["port"]
        ]
        request.reply(200, json.dumps(groups).encode(), {"Content-Type": "application/json"})


def _endpoint(monitor):
    (endpoint,) = monitor["spec"]["podMetricsEndpoints"]
    return endpoint


def _scrape_config(monitor, discovery_url):
    endpoint = _endpoint(monitor)
    return {
        "job_name": f"{monitor['metadata']['namespace']}/{monitor['metadata']['name']}",
        "scrape_interval": endpoint["interval"],
        "honor_labels": endpoint["honorLabels"],
        "http_sd_configs": [{"url": discovery_url, "refresh_interval": "5s"}],
        "relabel_configs": [
            {re.sub("([A-Z])", r"_\1", key).lower(): value for key, value in rule.items()}
            for rule in endpoint["relabelings"]
        ],
    }


@contextmanager
def monitor(kube, chart, folder):
    """Scrape by the chart's PodMonitors, and evaluate its PrometheusRules every few seconds."""
    groups = [
        group | {"interval": "3s"}
        for rules in chart.all("PrometheusRule")
        for group in rules["spec"]["groups"]
    ]
    (folder / "rules.yml").write_text(json.dumps({"groups": groups}))
    monitors = chart.all("PodMonitor")
    with _Discovery(kube, monitors) as discovery:
        scrapes = [
            _scrape_config(one, f"{discovery.url}/?monitor={at}") for at, one in enumerate(monitors)
        ]
        with prometheus(
            folder, host=NODE_IP, scrape_configs=scrapes, rule_files=["rules.yml"]
        ) as server:
            yield server
