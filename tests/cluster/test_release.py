"""One release's life, from the packaged chart. The tests run in order, each from the last's end."""

import json
import sqlite3
import stat
from contextlib import closing
from pathlib import Path

import pytest

from tests.cluster.harness.layout import CHART, NODE_IP
from tests.cluster.kube import PATIENCE, run, wait_until_equal
from tests.cluster.pods import task_pod
from tests.cluster.release import Release
from tests.cluster.rollout import INSTALLS, SHARED, Rollout
from tests.servers.loki import Loki
from tests.servers.splunk import Splunk
from tests.support.waiting import wait_for

pytestmark = pytest.mark.cluster

STATE = Path("/var/lib/podlight/podlight.rehearsal")
TEAMS = list(INSTALLS)
EXPORTER = "kubectl exec -i -n rehearsal deploy/podlight-exporter -- podlight exporter"


@pytest.fixture(scope="module")
def package(tmp_path_factory):
    folder = tmp_path_factory.mktemp("package")
    run("helm", "package", CHART, "--destination", folder)
    return next(folder.glob("podlight-*.tgz"))


@pytest.fixture(scope="module")
def shared_loki():
    with Loki(host=NODE_IP) as loki:
        yield loki


@pytest.fixture(scope="module")
def rollout(kube, shared_loki):
    with Splunk(host=NODE_IP) as splunk:
        yield Rollout(kube, shared_loki, splunk)


@pytest.fixture(scope="module")
def release(kube):
    return Release(kube, "rehearsal")


@pytest.fixture(scope="module")
def backup(release, tmp_path_factory):
    file = tmp_path_factory.mktemp("backup") / "ledger.backup"
    run("sh", "-c", f"{EXPORTER} --backup > {file}")
    return file


def list_attempts(release):
    """Those of the six installs, by install and DAG."""
    command = ["podlight", "attempts", "--json", "--limit=1000"]
    listed = json.loads(release.kube.execute(release.pod("exporter"), *command))
    return {(one["install"], one["dag_id"]): one for one in listed if one["install"] in TEAMS}


def test_one_value_installs_it_for_every_namespace(release, package, shared_loki, rollout):
    assert not STATE.exists()
    notes = release.install("--set", f"loki.url={shared_loki.url}", chart=package)
    rollout.run_tasks("installed", collected=TEAMS, places=[SHARED])

    assert "helm test podlight --namespace rehearsal" in notes
    assert stat.S_IMODE(STATE.stat().st_mode) == 0o770
    rollout.check()


def test_helm_test_passes(release):
    assert release.helm("test", "--logs").count("0 failures, 0 warnings") == 2


def test_helm_test_fails_and_says_why_while_the_agent_may_not_watch_pods(kube, release):
    path = "/apis/rbac.authorization.k8s.io/v1/clusterrolebindings/podlight.rehearsal.agent"
    binding = kube.call("GET", path)
    kube.call("DELETE", path)
    try:
        with pytest.raises(AssertionError, match=r"failed +kubernetes .*\n +-> "):
            release.helm("test", "--logs")
    finally:
        del binding["metadata"]["resourceVersion"]
        kube.call("POST", path.rpartition("/")[0], binding)


def test_only_the_first_install_is_collected_once_it_is_listed(release, package, rollout):
    rollout.start_steady_task("team-1")
    release.upgrade(*rollout.options("team-1"), chart=package)
    rollout.run_tasks("step-1", collected=TEAMS[:1])

    rollout.check()


def test_the_second_waits_for_its_secret_and_holds_up_no_other(release, package, rollout):
    rollout.start_steady_task("team-2")
    release.upgrade(*rollout.options("team-2"), chart=package)
    rollout.run_tasks("step-2", collected=TEAMS[:2])
    rollout.check(waiting="splunk/main")

    release.create_secret("hec", token=Splunk.token)
    # Any change to a pod makes the kubelet refresh its Secrets now, and not within a minute.
    run("kubectl", "annotate", "pods", "--all", "--namespace=rehearsal", "refreshed=yes")
    rollout.check()


@pytest.mark.parametrize("step", [3, 4, 5, 6])
def test_each_further_install_arrives_and_the_earlier_ones_lose_and_repeat_nothing(
    release, package, rollout, step
):
    rollout.start_steady_task(f"team-{step}")
    release.upgrade(*rollout.options(f"team-{step}"), chart=package)
    rollout.run_tasks(f"step-{step}", collected=TEAMS[:step])

    rollout.check()


def check_ledger(release, rollout):
    """It has each finished task that was collected, and calls its log complete."""

    def summarize():
        return {
            key: (one["log"]["state"], one["log"]["lines"], one["reported"])
            for key, one in list_attempts(release).items()
            if one["ended_at"]
        }

    expected = {
        (name, dag_id): ("complete", lines, INSTALLS[name].plugin)
        for (name, dag_id), lines in rollout.count_lines().items()
    }
    wait_until_equal(lambda: (summarize(), expected))


def test_the_ledger_has_outlived_every_upgrade(release, rollout):
    rollout.stop_steady_task("team-6")

    check_ledger(release, rollout)


def test_a_rollback_turns_the_last_install_off_and_the_others_lose_nothing(release, rollout):
    release.roll_back()
    rollout.run_tasks("back", collected=TEAMS[:5])
    for name in TEAMS[:5]:
        rollout.stop_steady_task(name)

    rollout.check()
    check_ledger(release, rollout)


def test_without_the_plugin_airflow_2s_lines_are_withheld_and_its_log_says_so(
    kube, shared_loki, rollout
):
    kube.create(task_pod("team-4", "old", "task", "echo unmasked", airflow="2.11.2"))

    wait_for(lambda: "1 line withheld" in "".join(shared_loki.lines(dag_id="old")), "the log's end")
    rollout.check()


def test_a_backup_of_a_newer_podlight_is_refused(backup, tmp_path):
    newer = tmp_path / "newer"
    newer.write_bytes(backup.read_bytes())
    mark_as_newer(newer)

    with pytest.raises(AssertionError, match="that backup was written by a newer Podlight"):
        run("sh", "-c", f"{EXPORTER} --restore < {newer}")


def test_a_ledger_of_a_newer_podlight_is_refused_and_left_whole(release, backup):
    """As after a rollback to an older version."""
    ledger = release.ledger_folder / "ledger.db"
    release.scale_exporter(0)
    mark_as_newer(ledger)
    before = ledger.read_bytes()
    release.scale_exporter(1, ready=False)

    wait_for(lambda: "newer Podlight" in str(release.pod("exporter")["status"]), "the refusal")
    assert ledger.read_bytes() == before


def mark_as_newer(ledger):
    with closing(sqlite3.connect(ledger)) as database, database:
        database.execute("UPDATE podlight_version SET version_num = '9999'")


def test_a_backup_brings_back_a_lost_ledger(release, rollout, backup):
    release.scale_exporter(0)
    for file in release.ledger_folder.glob("ledger.db*"):
        file.unlink()
    release.scale_exporter(1)
    assert ("team-1", "installed") not in list_attempts(release)

    run("sh", "-c", f"{EXPORTER} --restore < {backup}")
    for command in ("restart", "status"):
        run("kubectl", "rollout", command, "-n", "rehearsal", "deploy/podlight-exporter")
    assert list_attempts(release).keys() >= rollout.count_lines().keys()


def test_uninstalling_leaves_only_the_spool_and_the_ledger(kube, release):
    release.helm("uninstall", "--wait")
    wait_for(
        lambda: not release.pods("agent") + release.pods("exporter"), "the pods to go", PATIENCE
    )

    ours = ["--selector=app.kubernetes.io/instance=podlight", "--output=name"]
    kinds = "daemonsets,deployments,services,configmaps,serviceaccounts,persistentvolumeclaims"
    assert run("kubectl", "get", kinds, *ours, "--namespace=rehearsal").split() == [
        "persistentvolumeclaim/podlight-exporter"
    ]
    assert "rehearsal" not in run(
        "kubectl", "get", "clusterroles,clusterrolebindings,priorityclasses", *ours
    )
    assert any(STATE.iterdir())
    assert (release.ledger_folder / "ledger.db").exists()
