"""An upgrade from the last release and its rollback, by the steps in the docs, while tasks run.

`make test-upgrade` runs this; CI has no time to. The tests run in order, each from the last's end.
"""

import os
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest
import urllib3
from prometheus_client.parser import text_string_to_metric_families

from tests.cluster.harness.layout import VERSION
from tests.cluster.kube import PATIENCE, run, wait_until_equal
from tests.cluster.release import API_TOKEN, Release
from tests.cluster.workload import Workload
from tests.support.waiting import wait_for

pytestmark = [pytest.mark.cluster, pytest.mark.timeout(600)]

EXEC = "kubectl exec -i -n upgraded deploy/podlight-exporter --"


@pytest.fixture(scope="module")
def workload(kube, loki, splunk):
    return Workload(kube, "busy", loki, splunk)


@pytest.fixture(scope="module")
def release(kube, loki, splunk):
    release = Release(kube, "upgraded")
    release.create_secret("api", token=API_TOKEN)
    release.create_secret("hec", token=splunk.token)
    values = {
        "loki": {"url": loki.url},
        "splunk": {"url": splunk.url, "token_secret": "hec"},
        "config": {"exporter": {"token_secret": "api", "scrape_seconds": 2}},
    }
    release.install(chart=Path(os.environ["RELEASED"], "daemonset"), values=values)
    return release


@pytest.fixture(scope="module")
def backups(tmp_path_factory):
    return tmp_path_factory.mktemp("backups")


def count_attempts(release):
    """The sum of the exporter's counters of attempts."""
    headers = {"Authorization": f"Bearer {API_TOKEN}"}
    text = urllib3.request(
        "GET", f"{release.url('exporter')}/metrics", headers=headers, timeout=60
    ).data
    return sum(
        sample.value
        for family in text_string_to_metric_families(text.decode())
        for sample in family.samples
        if sample.name == "podlight_task_attempts_total" and sample.labels["install"] == "busy"
    )


def list_images(release):
    return {release.pod(part)["spec"]["containers"][0]["image"] for part in ("agent", "exporter")}


def test_an_upgrade_loses_and_repeats_no_line_and_no_attempt(release, workload, backups):
    for task_id in ("until_upgraded", "until_rolled_back"):
        workload.start_long_task(task_id)
    with workload.running("before"):
        pass
    wait_for(lambda: count_attempts(release) == len(workload.printed), "the count", PATIENCE)
    with workload.running("upgrade"):
        run("sh", "-c", f"{EXEC} podlight exporter --backup > {backups}/old")
        release.upgrade()
    workload.stop_long_task("until_upgraded")

    assert list_images(release) == {f"podlight:{VERSION}"}
    workload.check_lines()
    workload.check_attempts(release, workload.printed)
    wait_until_equal(lambda: ({"all": count_attempts(release)}, {"all": len(workload.printed)}))


def test_a_rollback_loses_and_repeats_no_line(release, workload, backups):
    with workload.running("rollback"):
        run(*EXEC.split(), "ln", "/var/lib/podlight/ledger.db", "/var/lib/podlight/newer.db")
        run("sh", "-c", f"{EXEC} podlight exporter --restore < {backups}/old")
        release.roll_back()
    with workload.running("after"):
        pass
    workload.stop_long_task("until_rolled_back")

    assert f"podlight:{VERSION}" not in list_images(release)
    workload.check_lines()


def test_then_each_attempt_is_in_the_restored_ledger_or_the_newer_one(release, workload):
    later = [key for key in workload.printed if key[0] == "after"]
    workload.check_attempts(release, [*later, ("long", "until_rolled_back")])
    restored = {
        tuple(one["attempt"][:2]): one["state"] for one in release.ask(install="busy", limit=1000)
    }
    with closing(sqlite3.connect(release.ledger_folder / "newer.db")) as newer:
        succeeded = (
            "SELECT dag_id, task_id FROM attempts WHERE install = 'busy' AND state = 'success'"
        )
        kept = set(newer.execute(succeeded))

    # One that ends just as the exporters change over may be whole only in the newer ledger.
    assert set(restored.values()) <= {"success", "unknown"}
    assert {key for key in restored if restored[key] == "success"} | kept == workload.printed.keys()
    assert {key for key in workload.printed if key[0] == "before"} <= restored.keys()


def test_a_second_upgrade_keeps_what_the_restored_ledger_has(release):
    before = {tuple(one["attempt"]) for one in release.ask(install="busy", limit=1000)}
    release.upgrade()

    assert {tuple(one["attempt"]) for one in release.ask(install="busy", limit=1000)} == before
