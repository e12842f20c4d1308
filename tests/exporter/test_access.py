import json

import msgspec
import pytest

from podlight.config.settings import Settings
from podlight.exporter.api.access import Access, Grant
from podlight.model.errors import PodlightError
from tests.support.loopback import LoopbackServer

ACCOUNTS = {
    "agent": ("podlight:agent", "podlight-exporter"),
    "task": ("airflow:worker", "podlight-exporter"),
    "agent-for-the-api": ("podlight:agent", "kubernetes"),
}


class Reviews(LoopbackServer):
    asked = 0
    status = 201

    def handle(self, request):
        self.asked += 1
        status = {}
        if known := ACCOUNTS.get(json.loads(request.body)["spec"]["token"]):
            user = {"username": f"system:serviceaccount:{known[0]}"}
            status = {"authenticated": True, "user": user, "audiences": [known[1]]}
        request.reply(self.status, json.dumps({"status": status}).encode())


def open_access(kubernetes=False, **exporter):
    return Access(msgspec.convert({"kubernetes": kubernetes, "exporter": exporter}, Settings))


@pytest.fixture
def reviews():
    with Reviews() as server:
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
