import pytest

from podlight.config.base import Endpoint
from podlight.doctor.kubernetes import check_token_review, check_watch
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
        server.put(make_pod("agent"))
        server.endpoint = Endpoint(url=server.url)
        yield server


def test_an_account_with_the_charts_role_passes(api):
    assert check_watch(api.endpoint, "pods", "node-1").status == "ok"
    assert check_watch(api.endpoint, "events").status == "ok"
    assert check_token_review(api.endpoint, "podlight").status == "ok"


@pytest.mark.parametrize("verb", ["list", "watch"])
def test_a_missing_verb_is_named(api, verb):
    api.verbs = set(api.verbs) - {verb}
    finding = check_watch(api.endpoint, "pods", "node-1")
    assert (finding.status, finding.detail) == ("failed", f"may not {verb} pods")
    assert "ClusterRole" in finding.remedy


def test_an_account_that_may_not_review_tokens_fails(api):
    api.verbs = ()
    assert check_token_review(api.endpoint, "podlight").status == "failed"


def test_a_wrong_node_name_fails(api):
    assert "agent.node" in check_watch(api.endpoint, "pods", "node-one").remedy


def test_an_outage_is_not_blamed_on_the_role(api):
    api.down = True
    finding = check_watch(api.endpoint, "pods")
    assert (finding.status, "ClusterRole" in finding.remedy) == ("failed", False)
