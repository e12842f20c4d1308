"""Where the test cluster keeps its files, and its addresses."""

from pathlib import Path

import yaml

REPO = Path(__file__).resolve().parents[3]
CHART = REPO / "daemonset"
VERSION = yaml.safe_load((CHART / "Chart.yaml").read_text())["version"]
TOOLS = REPO / ".tools/cluster"
BIN = TOOLS / "bin"
RUN = TOOLS / "run"
"""Exists only while the cluster does."""
KUBECONFIG = RUN / "kubeconfig"

# These exist only inside the cluster's network namespace, which has no route to anywhere else.
NODE = "node-1"
NODE_IP = "10.200.0.1"
POD_RANGE = "10.201.0.0/22"
BRIDGE_IP = "10.201.0.1"
"""The address from which the node reaches its pods."""
SERVICE_RANGE = "10.202.0.0/24"
API_SERVICE_IP = "10.202.0.1"
API = f"https://{NODE_IP}:6443"

MAX_PODS = 250
