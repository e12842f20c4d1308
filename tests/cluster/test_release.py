"""One release's life, from the packaged chart. The tests run in order, each from the last's end."""

import json
import stat
from pathlib import Path

import pytest

from tests.cluster.harness.layout import CHART, NODE_IP
from tests.cluster.kube import PATIENCE, run
from tests.cluster.pods import task_pod
from tests.cluster.release import Release
from tests.servers.loki import Loki
from tests.servers.splunk import Splunk
from tests.support.waiting import wait_for

pytestmark = pytest.mark.cluster

STATE = Path("/var/lib/podlight/podlight.rehearsal")
TEAMS = [f"team-{number}" for number in range(1, 4)]


@pytest.fixture(scope="module")
def package(tmp_path_factory):
    folder = tmp_path_factory.mktemp("package")
    run("helm", "package", CHART, "--destination", folder)
    return next(folder.glob("podlight-*.tgz"))


@pytest.fixture(scope="module")
def stores():
    with Loki(host=NODE_IP) as loki, Splunk(host=NODE_IP) as splunk:
        yield loki, splunk


@pytest.fixture(scope="module")
def release(kube):
    for team in TEAMS:
        kube.create_namespace(team)
    return Release(kube, "rehearsal")


@pytest.fixture
def routes(kube, stores):
    """Runs a task in each team's namespace, and says which stores got whose line."""
    loki, splunk = stores

    def routes(dag_id, expected):
        pods = [kube.create(task_pod(team, dag_id, "task", f"echo {team}")) for team in TEAMS]
        for pod in pods:
            kube.delete_pod(kube.wait_for_phase(pod, "Succeeded"))

        def found():
            return [sorted(one.lines(dag_id=dag_id, component="task")) for one in (loki, splunk)]

        wait_for(lambda: sum(map(len, found())) >= expected, "the lines")
        return found()

    return routes


def test_one_value_installs_it_on_a_node_without_the_state_folder(release, package, stores, routes):
    assert not STATE.exists()
    notes = release.install("--set", f"loki.url={stores[0].url}", chart=package)

    assert "helm test podlight --namespace rehearsal" in notes
    assert stat.S_IMODE(STATE.stat().st_mode) == 0o770
    assert routes("installed", 3) == [TEAMS, []]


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


def test_only_the_first_install_is_collected_once_it_is_listed(release, package, routes):
    release.upgrade("--set", "installs.team-1.team=first", chart=package)
    assert routes("one", 1) == [["team-1"], []]


def test_a_second_install_waits_for_its_secret_and_holds_up_no_other(
    release, package, stores, routes
):
    splunk = f"installs.team-2.splunk.url={stores[1].url},installs.team-2.splunk.token_secret=hec"
    release.upgrade("--set", splunk, chart=package)
    assert routes("two", 1) == [["team-1"], []]

    release.create_secret("hec", token="hec-token")
    # Any change to a pod makes the kubelet refresh its Secrets now, and not within a minute.
    run("kubectl", "annotate", "pods", "--all", "--namespace=rehearsal", "refreshed=yes")
    arrived = wait_for(lambda: stores[1].lines(component="task"), "its line", PATIENCE)
    assert arrived == ["team-2"]


def test_a_rollback_restores_the_routes_and_repeats_no_line(release, stores, routes):
    release.helm("rollback", "--wait", "--timeout=3m")
    release.wait_for_roll()

    assert routes("back", 1) == [["team-1"], []]
    assert stores[0].lines(install="team-1", component="task") == ["team-1"] * 4


def list_dags(release):
    listed = release.kube.execute(release.pod("exporter"), "podlight", "attempts", "--json")
    return {attempt["dag_id"] for attempt in json.loads(listed)}


def test_the_ledger_outlives_upgrades(release):
    assert list_dags(release) >= {"installed", "one", "two"}


def test_a_backup_brings_back_a_lost_ledger(release, tmp_path):
    exporter = "kubectl exec -i -n rehearsal deploy/podlight-exporter -- podlight exporter"
    run("sh", "-c", f"{exporter} --backup > {tmp_path}/backup")
    release.scale_exporter(0)
    for file in release.ledger_folder.glob("ledger.db*"):
        file.unlink()
    release.scale_exporter(1)
    assert "installed" not in list_dags(release)

    run("sh", "-c", f"{exporter} --restore < {tmp_path}/backup")
    release.scale_exporter(0)
    release.scale_exporter(1)
    assert list_dags(release) >= {"installed", "one", "two"}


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
