"""From SQLite to two replicas on PostgreSQL. The tests run in order, each from the last's end."""

import tempfile
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import urllib3

from tests.cluster.harness.layout import NODE_IP, POD_RANGE
from tests.cluster.kube import run
from tests.cluster.release import API_TOKEN, Release
from tests.cluster.workload import Workload
from tests.servers.databases import run_postgres

pytestmark = pytest.mark.cluster


@pytest.fixture(scope="module")
def postgres(kube):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(tempfile, "tempdir", "/run")  # Its user may have no way into the checkout.
        with run_postgres(also_on=(NODE_IP, POD_RANGE)) as server:
            yield server


@pytest.fixture(scope="module")
def workload(kube, loki, splunk):
    return Workload(kube, "replicated", loki, splunk)


@pytest.fixture(scope="module")
def release(kube, loki, splunk, postgres):
    release = Release(kube, "replicas")
    url = postgres.url(postgres.create_database()).replace("127.0.0.1", NODE_IP)
    release.create_secret("ledger", url=url)
    release.create_secret("api", token=API_TOKEN)
    release.create_secret("hec", token=splunk.token)
    values = {
        "loki": {"url": loki.url},
        "splunk": {"url": splunk.url, "token_secret": "hec"},
        "only_installs": ["replicated"],
        "config": {"exporter": {"token_secret": "api"}},
    }
    release.install(values=values)
    yield release
    release.helm("uninstall")


def test_the_ledger_moves_to_postgresql_and_gains_a_replica(release, workload):
    with workload.running("sqlite"):
        pass
    release.upgrade("--set=config.exporter.ledger_url_secret=ledger/url,exporter.moveLedger=true")
    release.upgrade("--set=exporter.moveLedger=false,exporter.replicas=2")

    assert release.helm("test", "--logs").count("0 failures") == 2
    workload.check_attempts(release, workload.printed)


def test_a_rolling_restart_has_no_outage_and_loses_and_repeats_nothing(kube, release, workload):
    service = kube.call("GET", "/api/v1/namespaces/replicas/services/podlight-exporter")
    url = f"http://{service['spec']['clusterIP']}:9465/v1/attempts?limit=1"
    headers = {"Authorization": f"Bearer {API_TOKEN}", "Connection": "close"}
    restarted = threading.Event()

    def ask():
        while not restarted.wait(0.2):
            yield urllib3.request("GET", url, headers=headers, retries=False, timeout=60).status

    with workload.running("restart"), ThreadPoolExecutor() as background:
        statuses = background.submit(set, ask())
        try:
            for command in ("restart", "status"):
                run("kubectl", "rollout", command, "-n", "replicas", "deploy/podlight-exporter")
        finally:
            restarted.set()

    assert statuses.result() == {200}
    workload.check_lines()
    workload.check_attempts(release, workload.printed)
