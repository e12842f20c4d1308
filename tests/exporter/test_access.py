import json
import socket

import msgspec
import pytest

from podlight.config.settings import Settings
from podlight.exporter.api import access as access_module
from podlight.exporter.api.access import Access, Grant
from podlight.kube.pod import Pod
from podlight.kube.watch import Changed, Listed
from podlight.model.errors import PodlightError
from podlight.net.http_routes import HttpError, Request
from tests.servers.kube_api import make_pod
from tests.support.loopback import LoopbackServer

ACCOUNTS = {
    "agent": ("podlight:agent", "podlight-exporter"),
    "task": ("airflow:worker", "podlight-exporter"),
    "agent-for-the-api": ("podlight:agent", "kubernetes"),
}


class ReviewApi(LoopbackServer):
    asked = 0
    status = 201

    def handle(self, request):
        self.asked += 1
        status, spec = {}, json.loads(request.body)["spec"]
        if request.route.endswith("/subjectaccessreviews"):
            wanted = {"namespace": "podlight", "verb": "list", "resource": "pods"}
            allowed = spec["user"].endswith(":lister") and spec["resourceAttributes"] == wanted
            status = {"allowed": allowed}
        elif known := ACCOUNTS.get(spec["token"]):
            user = {"username": f"system:serviceaccount:{known[0]}"}
            status = {"authenticated": True, "user": user, "audiences": [known[1]]}
        request.reply(self.status, json.dumps({"status": status}).encode())


def open_access(kubernetes=False, **exporter):
    return Access(msgspec.convert({"kubernetes": kubernetes, "exporter": exporter}, Settings))


@pytest.fixture
def reviews():
    with ReviewApi() as server:
        server.access = open_access(
            {"url": server.url}, listen=":9465", agent_accounts=["podlight/agent"]
        )
        yield server


def test_on_loopback_no_token_is_needed():
    access = open_access()
    assert access.admits_agent("")
    assert access.find_grant("") == Grant(None)


def test_beyond_loopback_it_does_not_start_without_knowing_its_agents():
    with pytest.raises(PodlightError, match="agent_accounts or exporter"):
        open_access(listen="0.0.0.0:9465", token="t")


def test_only_the_agents_account_with_our_audience_may_send(reviews):
    admitted = [token for token in [*ACCOUNTS, "forged", ""] if reviews.access.admits_agent(token)]
    assert admitted == ["agent"]


def test_a_token_is_not_reviewed_for_each_request(reviews):
    assert all(reviews.access.admits_agent("agent") for _ in range(3))
    assert reviews.asked == 1


def test_an_api_that_is_down_admits_and_refuses_nobody(reviews):
    reviews.status = 503
    with pytest.raises(PodlightError, match="503"):
        reviews.access.admits_agent("agent")


def test_beyond_loopback_the_api_is_shut_until_it_has_tokens(reviews):
    assert [reviews.access.find_grant(token) for token in ("", "agent")] == [None, None]


def test_an_installs_token_can_rotate_and_an_empty_one_opens_nothing(tmp_path):
    (tmp_path / "pay").write_text("old\n")
    (tmp_path / "blank").write_text("")
    access = open_access(install_tokens_dir=str(tmp_path))
    assert access.find_grant("old") == Grant(frozenset({"pay"}))
    (tmp_path / "pay").write_text("new")
    assert [access.find_grant(token) for token in ("old", "", "é")] == [None] * 3


def test_a_token_file_that_is_missing_or_empty_stops_the_start(tmp_path):
    with pytest.raises(PodlightError, match="No such file"):
        open_access(token_file=str(tmp_path / "token"))
    (tmp_path / "token").touch()
    with pytest.raises(PodlightError, match="is empty"):
        open_access(agent_token_file=str(tmp_path / "token"))


def add_pod(access, address, account, name="pod", labels=None, phase="Running", **spec):
    pod = make_pod(name, "team", labels)
    pod["spec"] |= {"serviceAccountName": account, **spec}
    pod["status"] = {"phase": phase, "podIP": address, "podIPs": [{"ip": address}]}
    access.pods.apply(Changed(pod := msgspec.convert(pod, Pod)))
    return pod


def scrape(access, address, token=""):
    try:
        access.check_scraper(Request({}, {"authorization": f"Bearer {token}"}, address))
    except HttpError as error:
        return error.response.status
    return 200


def test_only_a_pod_that_could_have_discovered_the_exporter_may_scrape_it(reviews):
    access = reviews.access
    assert scrape(access, "10.0.0.1") == 503
    access.pods.apply(Listed(frozenset()))
    add_pod(access, "10.0.0.1", "lister")
    add_pod(access, "10.0.0.2", "default")
    # Under multi_namespace_mode, Airflow's own account may list all pods.
    add_pod(access, "10.0.0.3", "lister", labels={"kubernetes_executor": "True"})
    add_pod(access, "10.0.0.4", "lister", hostNetwork=True)
    add_pod(access, "10.0.0.5", "lister", name=socket.gethostname())
    assert [scrape(access, f"10.0.0.{number}") for number in range(1, 7)] == [200, *[403] * 5]
    assert [scrape(access, one) for one in ("127.0.0.1", "127.0.0.6", "10.0.0.1")] == [
        200,
        403,
        200,
    ]
    assert reviews.asked == 2
    with pytest.raises(HttpError, match="team/default may not list pods in podlight"):
        access.check_scraper(Request({}, {}, "10.0.0.2"))


def test_an_address_is_trusted_only_while_the_scraper_has_it(reviews):
    access = reviews.access
    access.pods.apply(Listed(frozenset()))
    add_pod(access, "10.0.0.1", "default", phase="Succeeded")
    prometheus = add_pod(access, "10.0.0.1", "lister")
    assert scrape(access, "10.0.0.1") == 200
    task = add_pod(access, "10.0.0.1", "default")
    assert scrape(access, "10.0.0.1") == 403
    access.pods.apply(Changed(task, deleted=True))
    access.pods.apply(Listed(frozenset({prometheus.metadata.uid})))
    assert scrape(access, "10.0.0.1") == 200
    access.pods.apply(Listed(frozenset()))
    assert scrape(access, "10.0.0.1") == 403


def test_while_the_api_is_down_only_a_known_scraper_goes_on(reviews, monkeypatch):
    monkeypatch.setattr(access_module, "_TRUST_SECONDS", 0)
    access = reviews.access
    access.pods.apply(Listed(frozenset()))
    add_pod(access, "10.0.0.1", "lister")
    add_pod(access, "10.0.0.2", "default")
    assert scrape(access, "10.0.0.1") == 200
    reviews.status = 500
    with pytest.raises(PodlightError, match="SubjectAccessReview: Kubernetes answered 500"):
        scrape(access, "10.0.0.2")
    assert [scrape(access, one) for one in ("10.0.0.1", "10.0.0.2")] == [200, 503]


def test_any_other_scraper_needs_a_token_or_a_listed_network(reviews, tmp_path):
    (tmp_path / "metrics").write_text("scraper")
    (tmp_path / "installs").mkdir()
    (tmp_path / "installs/pay").write_text("team")
    access = open_access(
        {"url": reviews.url},
        listen=":9465",
        agent_accounts=["podlight/agent"],
        token="admin",
        install_tokens_dir=str(tmp_path / "installs"),
        metrics_token_file=str(tmp_path / "metrics"),
        metrics_networks=["10.1.0.0/24"],
    )
    access.pods.apply(Listed(frozenset()))
    add_pod(access, "10.1.0.2", "default", labels={"kubernetes_pod_operator": "True"})
    tokens = ("scraper", "admin", "team", "")
    assert [scrape(access, "10.0.0.1", token) for token in tokens] == [200, 200, 403, 403]
    assert [scrape(access, one) for one in ("10.1.0.1", "10.1.0.2", "fd00::1")] == [200, 403, 403]
    assert access.find_grant("scraper") is None
