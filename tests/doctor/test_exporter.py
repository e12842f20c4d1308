from podlight.doctor.exporter import check_routes
from tests.doctor.support import make_settings

URL = "json://user:hunter2@127.0.0.1/unused"
INSTALLS = {"pay": {"team": "finance"}}


def check(configured=INSTALLS, active=(), **route):
    settings = make_settings(installs=configured, tracker={"routes": {"chat": route}})
    (finding,) = check_routes(settings, active)
    assert "hunter2" not in str(finding)
    return finding.status, finding.detail


def test_a_route_for_what_exists_passes():
    assert check(url=URL, installs=["pay"], teams=["finance"])[0] == "ok"
    assert check({}, url=URL, installs=["any-namespace"])[0] == "ok"
    assert check(active={"ads"}, url=URL, installs=["ads"])[0] == "ok"


def test_a_route_that_would_stay_silent_is_named():
    finding = check(url=URL, installs=["pai"], teams=["finance", "finanse"])
    assert finding == ("warning", "chat: there is no install pai, team finanse")


def test_a_route_whose_messages_would_wait_for_ever_fails(tmp_path):
    assert check(url_file=str(tmp_path / "absent"))[0] == "failed"
    assert check(url="nonsense://user:hunter2@host")[0] == "failed"
