"""The objects that the chart renders."""

import subprocess

import pytest
from hatchling.metadata.core import ProjectMetadata
from hatchling.plugin.manager import PluginManager

from tests.chart.rendering import LOKI, Rendered, render_text
from tests.cluster.harness.layout import BIN, CHART, REPO

pytestmark = pytest.mark.cluster

EVERYTHING = {
    "loki": LOKI | {"ca_secret": "ca", "password_secret": "loki"},
    "installs": {name: {"loki": LOKI | {"token_secret": name}} for name in "abcdef"},
    "podMonitor": {"enabled": True, "labels": {"release": "monitoring"}},
    "networkPolicy": {"enabled": True, "from": [{"namespaceSelector": {}}]},
}


@pytest.fixture(scope="module")
def chart():
    return Rendered({"loki": LOKI})


def test_strict_lint_is_clean():
    command = [BIN / "helm", "lint", "--strict", CHART, "--set", "loki.url=http://loki:3100"]
    done = subprocess.run(command, capture_output=True, text=True)

    assert done.returncode == 0, done.stdout
    assert "WARNING" not in done.stdout


def test_the_chart_runs_the_image_of_the_wheels_version():
    version = ProjectMetadata(str(REPO), PluginManager()).version

    assert Rendered({"loki": LOKI}).container("agent")["image"] == f"podlight:{version}"


def test_helm_3_renders_the_same_objects():
    old, new = (Rendered(EVERYTHING, "--kube-version=1.34", helm=one) for one in ("helm3", "helm"))

    assert old.objects == new.objects


def test_rendering_is_the_same_each_time():
    assert len({render_text(EVERYTHING) for _ in range(5)}) == 1


@pytest.mark.parametrize(
    ("change", "rolled"),
    [
        ({"cluster": "prod"}, {"agent", "exporter"}),
        ({"config": {"exporter": {"retention_days": 7}}}, {"exporter"}),
        ({"networkPolicy": {"enabled": True}}, set()),
    ],
)
def test_a_changed_setting_rolls_the_pods_that_read_it(chart, change, rolled):
    changed = Rendered({"loki": LOKI} | change)

    parts = ("agent", "exporter")
    assert {part for part in parts if changed.template(part) != chart.template(part)} == rolled


def test_the_agent_and_the_exporter_are_different_users(chart):
    # As one user, the agent could read the exporter's secrets through the node's /proc.
    users = {chart.pod(part)["securityContext"]["runAsUser"] for part in ("agent", "exporter")}

    assert len(users) == 2


def test_without_sampling_the_nodes_cgroups_and_processes_are_not_mounted():
    chart = Rendered({"loki": LOKI, "config": {"agent": {"sampling": {"enabled": False}}}})

    paths = [one["hostPath"]["path"] for one in chart.pod("agent")["volumes"] if "hostPath" in one]
    assert sorted(paths) == ["/var/lib/podlight/podlight.podlight", "/var/log/pods"]


@pytest.mark.parametrize(
    ("version", "recursive"), [("1.29.3-eks-1", None), ("1.33.1-gke.2", "IfPossible")]
)
def test_host_mounts_are_recursively_read_only_where_kubernetes_can(version, recursive):
    chart = Rendered({"loki": LOKI}, "--kube-version", version)

    mounts = {one["name"]: one for one in chart.container("agent")["volumeMounts"]}
    for name in ("logs", "cgroup", "proc"):
        assert (mounts[name]["readOnly"], mounts[name].get("recursiveReadOnly")) == (
            True,
            recursive,
        )


def test_the_agent_preempts_no_task_unless_asked(chart):
    asked = Rendered({"loki": LOKI, "agent": {"preempt": True}})

    assert chart.one("PriorityClass")["preemptionPolicy"] == "Never"
    assert asked.one("PriorityClass")["preemptionPolicy"] == "PreemptLowerPriority"
    assert asked.pod("agent")["priorityClassName"] != chart.pod("agent")["priorityClassName"]


def test_the_agent_has_longer_to_stop_than_it_drains():
    chart = Rendered({"loki": LOKI, "config": {"agent": {"drain_seconds": 90.5}}})

    assert chart.pod("agent")["terminationGracePeriodSeconds"] > 95


def test_releases_in_two_namespaces_share_nothing():
    def names(namespace):
        return {
            (one["kind"], one["metadata"].get("namespace"), one["metadata"]["name"])
            for one in Rendered(EVERYTHING, namespace=namespace).objects
        }

    assert not names("one") & names("two")


def test_the_longest_release_name_gives_valid_service_names():
    chart = Rendered({"loki": LOKI}, release="r" * 53)

    assert max(len(one["metadata"]["name"]) for one in chart.all("Service")) <= 63


def test_the_pod_monitor_scrapes_as_often_as_the_exporter_expects():
    chart = Rendered(EVERYTHING | {"config": {"exporter": {"scrape_seconds": 15}}})
    monitor = chart.one("PodMonitor", "exporter")

    assert monitor["spec"]["podMetricsEndpoints"][0]["interval"] == "15s"
    assert monitor["metadata"]["labels"]["release"] == "monitoring"
    assert "prometheus.io/scrape" not in chart.template("exporter")["metadata"]["annotations"]


def test_the_network_policy_admits_our_pods_and_the_named_peers():
    chart = Rendered(EVERYTHING)
    policy = chart.one("NetworkPolicy")["spec"]
    ours, peer = policy["ingress"][0]["from"]

    for part in ("agent", "exporter"):
        labels = chart.template(part)["metadata"]["labels"].items()
        assert policy["podSelector"]["matchLabels"].items() <= labels
        assert ours["podSelector"]["matchLabels"].items() <= labels
    assert peer == {"namespaceSelector": {}}


def test_an_image_can_be_pinned_by_digest():
    digest = "sha256:" + "a" * 64
    chart = Rendered({"loki": LOKI, "image": {"repository": "r.example/p", "digest": digest}})

    assert chart.container("agent")["image"] == f"r.example/p@{digest}"


def test_the_exporter_can_tell_who_asks_for_metrics(chart):
    rules = chart.one("ClusterRole", "exporter")["rules"]

    assert ["subjectaccessreviews"] in [rule["resources"] for rule in rules]
    for part in ("agent", "exporter"):
        metadata = chart.template(part)["metadata"]
        assert metadata["labels"]["sidecar.istio.io/inject"] == "false"
        assert metadata["annotations"]["linkerd.io/inject"] == "disabled"
