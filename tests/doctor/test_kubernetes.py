import pytest

from podlight.config.base import Endpoint
from podlight.doctor.kubernetes import check_collection, check_reviews, check_watch, list_pods
from tests.doctor.support import make_settings
from tests.servers.kube_api import KubeApi, make_pod


class GuardedApi(KubeApi):
    verbs = ("list", "watch", "create")

    def handle(self, request):
        verb = "watch" if "watch" in request.query else "list"
        if (verb := "create" if request.command == "POST" else verb) not in self.verbs:
            request.reply(403)
        elif verb == "create":
            request.reply(201, b'{"status": {"error": "invalid bearer token"}}')
        else:
            super().handle(request)


@pytest.fixture
def api():
    with GuardedApi() as server:
        put_pod(server, "podlight", "agent", {})
        server.endpoint = Endpoint(url=server.url)
        yield server


def test_an_account_with_the_charts_role_passes(api):
    assert check_watch(api.endpoint, "pods", "node-1").status == "ok"
    assert check_watch(api.endpoint, "events").status == "ok"
    assert check_reviews(api.endpoint, "podlight", "podlight/agent").status == "ok"


@pytest.mark.parametrize("verb", ["list", "watch"])
def test_a_missing_verb_is_named(api, verb):
    api.verbs = set(api.verbs) - {verb}
    finding = check_watch(api.endpoint, "pods", "node-1")
    assert (finding.status, finding.detail) == ("failed", f"may not {verb} pods")
    assert "ClusterRole" in finding.remedy


def test_an_account_that_may_not_review_tokens_fails(api):
    api.verbs = ()
    assert check_reviews(api.endpoint, "podlight", "podlight/agent").status == "failed"


def test_a_wrong_node_name_fails(api):
    assert "agent.node" in check_watch(api.endpoint, "pods", "node-one").remedy


def test_an_outage_is_not_blamed_on_the_role(api):
    api.down = True
    finding = check_watch(api.endpoint, "pods")
    assert (finding.status, "ClusterRole" in finding.remedy) == ("failed", False)


SCHEDULER = {"tier": "airflow", "component": "scheduler"}
LOKI = {"loki": {"url": "http://unused"}}


def put_pod(api, namespace, name, labels, image="other"):
    pod = make_pod(name, namespace, labels)
    pod["spec"]["containers"][0]["image"] = image
    api.put(pod)


def check_pods(api, **settings):
    return list(check_collection(make_settings(**settings), list_pods(api.endpoint)))


@pytest.mark.parametrize(
    ("settings", "reason"),
    [
        (LOKI | {"only_installs": ["pay"]}, "only_installs leaves their install out"),
        (LOKI | {"agent": {"exclude": [{"namespaces": ["ad*"]}]}}, "agent.exclude matches them"),
        ({"installs": {"pay": LOKI}}, "their install has no store"),
    ],
)
def test_airflow_pods_that_are_not_collected_are_named(api, settings, reason):
    for namespace in ("pay", "ads"):
        put_pod(api, namespace, "scheduler", SCHEDULER)

    (finding,) = check_pods(api, **settings)
    assert finding.status == "warning"
    assert finding.detail == f"pods in ads are not collected, as {reason}: ads/scheduler"


def test_an_airflow_without_its_labels_is_named_on_any_page(api):
    for number in range(600):
        put_pod(api, "web", f"web-{number}", {}, "airflow/nginx:1")
    put_pod(api, "pay", "statsd", {"tier": "airflow", "component": "statsd"}, "apache/airflow:3")
    put_pod(api, "ads", "own", {}, "registry:5000/airflow:3")

    (finding,) = check_pods(api, **LOKI)
    assert finding.detail.endswith("none of Airflow's labels: ads/own")
    (finding,) = check_pods(api, **LOKI, agent={"include": [{"namespaces": ["ads"]}]})
    assert finding[1:3] == ("ok", "1 Airflow pod, and none is left out")
