"""What the tests share: the stores, on the node's address, and one release of the chart."""

import socket
import subprocess

import pytest

from tests.chart.rendering import Rendered
from tests.cluster.harness.layout import BRIDGE_IP, NODE, NODE_IP
from tests.cluster.kube import Kube
from tests.cluster.monitoring import monitor
from tests.cluster.release import API_TOKEN, Release
from tests.servers.loki import Loki
from tests.servers.splunk import Splunk
from tests.servers.victoria_logs import victoria_logs
from tests.support.loopback import LoopbackServer


class SpanSink(LoopbackServer):
    """Keeps whatever is sent to an OTLP/HTTP endpoint, undecoded."""

    received = b""

    def handle(self, request):
        self.received += request.body
        request.reply(200)


@pytest.fixture(scope="session")
def kube():
    assert socket.gethostname() == NODE, "these tests run inside the cluster: `make test-cluster`"
    return Kube()


@pytest.fixture(scope="session")
def victoria(kube, tmp_path_factory):
    with victoria_logs(tmp_path_factory.mktemp("victoria"), host=NODE_IP) as server:
        yield server


@pytest.fixture(scope="session")
def loki(kube):
    with Loki(host=NODE_IP) as server:
        yield server


@pytest.fixture(scope="session")
def splunk(kube):
    with Splunk(host=NODE_IP) as server:
        yield server


@pytest.fixture(scope="session")
def spans(kube):
    with SpanSink(host=NODE_IP) as server:
        yield server


@pytest.fixture(scope="session")
def values(victoria, loki, spans):
    """`plain` has small pods. `payments` has the real Airflow, and some pods in `jobs`.

    Those two share their stores with `search`.
    """
    both = {
        "loki": {"url": loki.url},
        "splunk": {"url": victoria.splunk_url, "token_secret": "hec", "max_line_bytes": 100_000},
    }
    exporter = {"token_secret": "api", "install_tokens_secret": "teams", "scrape_seconds": 2}
    exporter["metrics_networks"] = [BRIDGE_IP]  # Prometheus runs on the node.
    installs = {"plain": {}, "payments": both | {"team": "finance"}, "search": both, "jobs": both}
    installs["jobs"] = both | {"ship_unmasked": ["spark-kubernetes-*"]}
    return {
        "loki": {"url": victoria.loki_url},
        "installs": installs,
        "only_installs": list(installs),
        "config": {"exporter": exporter},
        "exporter": {"env": [{"name": "OTEL_EXPORTER_OTLP_ENDPOINT", "value": spans.url}]},
    }


@pytest.fixture(scope="session")
def podlight(kube, values):
    kube.create_namespace("plain")
    kube.create_namespace("search")
    for name in ("payments", "jobs"):
        kube.create_namespace(name, security="privileged")  # The DAGs are on the host.
    release = Release(kube, "podlight", helm="helm3")  # test_release.py has Helm 4.
    release.create_secret("hec", token="hec-token")
    release.create_secret("api", token=API_TOKEN)
    release.create_secret("teams", plain="token-for-plain", search="token-for-search")
    release.install(values=values)
    return release


@pytest.fixture(scope="session")
def prometheus(kube, podlight, values, tmp_path_factory):
    chart = Rendered(values | {"podMonitor": {"enabled": True}, "alerts": {"enabled": True}})
    with monitor(kube, chart, tmp_path_factory.mktemp("prometheus")) as server:
        yield server


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """One process runs the tests that share `podlight`, in order, and a second runs the rest."""
    for item in items:
        if item.get_closest_marker("cluster"):
            shares = "podlight" in item.fixturenames
            item.add_marker(pytest.mark.xdist_group("podlight" if shares else "others"))


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    """The cluster is gone by the time that anyone reads a failure, so describe it now."""
    report = yield
    if report.failed and socket.gethostname() == NODE:
        script = """
            kubectl get pods --all-namespaces
            for log in /var/log/pods/*_podlight-*/*/*.log /var/log/pods/*_scheduler_*/*/*.log; do
                echo "--- $log"; tail -n 25 "$log" | cut -c 1-400
            done
        """
        found = subprocess.run(["sh", "-c", script], capture_output=True, text=True)
        report.sections.append(("The cluster", found.stdout))
    return report
