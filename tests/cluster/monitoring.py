"""A real Prometheus, set up from the chart's objects as the Prometheus Operator would."""

import json
import re

from tests.cluster.harness.layout import KUBECONFIG, NODE_IP
from tests.servers.prometheus import prometheus

_POD = "__meta_kubernetes_pod"


def _scrape_config(monitor):
    (endpoint,) = monitor["spec"]["podMetricsEndpoints"]
    namespace = monitor["metadata"]["namespace"]
    wanted = {
        f"{_POD}_label_{re.sub('[^a-z]', '_', label)}": value
        for label, value in monitor["spec"]["selector"]["matchLabels"].items()
    } | {f"{_POD}_container_port_name": endpoint["port"]}
    attached = {
        "namespace": "__meta_kubernetes_namespace",
        "pod": f"{_POD}_name",
        "container": f"{_POD}_container_name",
    }
    own = [
        {re.sub("[A-Z]", lambda found: f"_{found[0].lower()}", key): rule[key] for key in rule}
        for rule in endpoint["relabelings"]
    ]
    return {
        "job_name": f"{namespace}/{monitor['metadata']['name']}",
        "scrape_interval": endpoint["interval"],
        "honor_labels": endpoint["honorLabels"],
        "kubernetes_sd_configs": [
            {
                "role": "pod",
                "kubeconfig_file": str(KUBECONFIG),
                "namespaces": {"names": [namespace]},
            }
        ],
        "relabel_configs": [
            *(
                {"action": "keep", "source_labels": [name], "regex": wanted[name]}
                for name in wanted
            ),
            *({"source_labels": [attached[name]], "target_label": name} for name in attached),
            *own,
        ],
    }


def monitor(chart, folder):
    """Scrape by the chart's PodMonitors, and evaluate its PrometheusRules each second."""
    groups = [
        group | {"interval": "1s"}
        for rules in chart.all("PrometheusRule")
        for group in rules["spec"]["groups"]
    ]
    (folder / "rules.yml").write_text(json.dumps({"groups": groups}))
    scrapes = [_scrape_config(one) for one in chart.all("PodMonitor")]
    return prometheus(folder, host=NODE_IP, scrape_configs=scrapes, rule_files=["rules.yml"])
