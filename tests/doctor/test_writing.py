import pytest

from podlight.doctor.writing import LINE, check_folder, check_stores
from tests.doctor.support import make_settings
from tests.servers.store import Fault
from tests.servers.victoria_logs import victoria_logs
from tests.support.waiting import free_port


def check(write=False, **settings):
    return list(check_stores(make_settings(**settings), write))


def name_stores(loki, splunk, **changes):
    hec = {"url": splunk.url, "token": splunk.token, **changes}
    return {"loki": {"url": loki.url}, "splunk": hec}


def test_good_stores_pass_and_are_given_no_line(loki, splunk, tmp_path):
    findings = check(**name_stores(loki, splunk), local={"path": str(tmp_path / "logs")})
    assert [finding.status for finding in findings] == ["ok"] * 3
    assert (loki.statuses, splunk.statuses) == ([204], [400])
    assert loki.entries == splunk.entries == list(tmp_path.iterdir()) == []


def test_a_loki_that_objects_to_an_empty_push_passes(loki):
    loki.outage = Fault(422, b"error at least one valid stream is required for ingestion\n")
    assert check(loki={"url": loki.url})[0].status == "ok"


def test_a_missing_tenant_is_not_blamed_on_the_password(loki):
    loki.needs_tenant = True
    (finding,) = check(loki={"url": loki.url})
    assert (finding.status, finding.remedy[:15]) == ("failed", "Set loki.tenant")


def test_a_store_whose_certificate_is_not_verified_is_a_warning(loki):
    (finding,) = check(loki={"url": loki.url, "insecure_skip_verify": True})
    assert (finding.status, "not verified" in finding.detail) == ("warning", True)


def test_the_top_level_store_is_checked_beside_an_installs_own(loki):
    own = {"otlp": {"url": f"http://127.0.0.1:{free_port()}"}}
    findings = check(loki={"url": loki.url}, installs={"a": own})
    assert {one.check: one.status for one in findings} == {"otlp": "failed", "loki": "ok"}


def test_wrong_credentials_fail_and_are_not_shown(loki, splunk):
    loki.authorization = "Bearer right"
    findings = check(
        loki={"url": loki.url.replace("//", "//me:hunter2@")},
        splunk={"url": splunk.url, "token": "hunter2"},
    )
    assert [(one.status, "token or password" in one.remedy) for one in findings] == [
        ("failed", True)
    ] * 2
    assert "hunter2" not in str(findings)


@pytest.mark.parametrize(
    ("fault", "status", "words"),
    [
        (Fault(404, b"404 page not found"), "failed", "base URL"),
        (Fault(200, b"<html>Sign in</html>"), "failed", "Sign in"),
        (Fault(400, b"no org id"), "failed", "loki.tenant"),
        (Fault(503), "failed", "wait in the spool"),
        (Fault(429), "warning", "wait in the spool"),
    ],
)
def test_each_refusal_has_its_remedy(loki, fault, status, words):
    loki.outage = fault
    (finding,) = check(loki={"url": loki.url})
    assert finding.status == status
    assert words in finding.detail + finding.remedy


def test_a_token_that_needs_acknowledgement_is_named(splunk):
    splunk.ack = True
    hec = {"url": splunk.url, "token": splunk.token}
    assert "needs splunk.ack" in check(splunk=hec)[0].detail
    assert check(splunk={**hec, "ack": True})[0].status == "ok"


def test_installs_are_told_apart_and_a_shared_store_is_asked_once(loki, tmp_path):
    installs = {
        "a": {},
        "b": {},
        "dead": {"loki": {"url": f"http://127.0.0.1:{free_port()}"}},
        "lost": {"loki": {"url": loki.url, "token_file": str(tmp_path / "absent")}},
    }
    shared, dead, lost = check(loki={"url": loki.url}, installs=installs)
    assert (shared.status, shared.detail.endswith("(install a, b)")) == ("ok", True)
    assert "Connection refused (install dead)" in dead.detail
    assert "cannot read the secret" in lost.detail
    assert loki.statuses == [204]


def test_an_install_without_a_store_fails():
    assert check(installs={"a": {}})[0].detail == "no store is set for install a"


def test_on_request_one_line_is_stored(loki, splunk):
    findings = check(write=True, **name_stores(loki, splunk))
    assert [finding.status for finding in findings] == ["ok"] * 2
    assert loki.lines(container="doctor") == splunk.lines(container="doctor") == [LINE]


def test_that_line_finds_an_index_that_the_token_does_not_allow(loki, splunk):
    _, finding = check(write=True, **name_stores(loki, splunk, index="other"))
    assert (finding.status, "must allow the index" in finding.detail) == ("failed", True)


def test_a_folder_beneath_a_file_cannot_be_written(tmp_path):
    (tmp_path / "file").touch()
    assert check_folder("state", tmp_path / "file/state").status == "failed"


@pytest.mark.servers
def test_an_independent_server_passes_and_holds_nothing_afterwards(tmp_path):
    with victoria_logs(tmp_path) as server:
        stores = {"loki": {"url": server.loki_url}, "splunk": {"url": server.url, "token": "any"}}
        findings = check(**stores)
        assert [finding.status for finding in findings] == ["ok"] * 2, findings
        assert server.query("*") == []
