import pytest

from podlight.doctor.reading import check_reading
from tests.doctor.support import make_settings
from tests.stores.sample import KINDS, open_store, write
from tests.support.exporter import run_exporter


def check(**settings):
    (finding,) = check_reading(make_settings(**{"install": "airflow", **settings}))
    return finding


@pytest.fixture(params=KINDS)
def stores(request, tmp_path):
    """Each kind in turn, with a line of the install `airflow` in the cluster `default`."""
    with open_store(request.param, tmp_path) as (store, _):
        write(store, ["hello"])
        yield {request.param: store}


def test_the_installs_lines_are_found(stores):
    assert check(**stores).status == "ok"


def test_another_clusters_name_is_a_failure(stores):
    finding = check(cluster="prod", **stores)
    assert (finding.status, "cluster default, not prod" in finding.detail) == ("failed", True)


def test_an_install_without_lines_is_a_warning_that_names_no_other(stores):
    finding = check(install="ads", **stores)
    assert (finding.status, "airflow" in finding.detail) == ("warning", False)


def test_the_hecs_token_does_not_search(splunk):
    endpoint = {"url": splunk.url, "token": splunk.token}
    finding = check(splunk={**endpoint, "read": endpoint})
    assert (finding.status, "search token" in finding.remedy) == ("failed", True)


def test_splunk_needs_its_search_api(splunk):
    assert "needs splunk.read" in check(splunk={"url": splunk.url}).detail


def test_an_install_that_is_not_among_the_installs_fails(loki):
    finding = check(loki={"url": loki.url}, only_installs=["other"])
    assert (finding.status, finding.detail) == ("failed", "`only_installs` has no airflow")


def test_an_exporter_needs_no_store_beside_it_but_a_valid_token(tmp_path):
    with run_exporter(tmp_path, exporter={"token": "right"}) as exporter:
        right, wrong = (check(exporter={"url": exporter.url, "token": t}) for t in ("right", "no"))
    assert (right.status, wrong.status) == ("ok", "failed")
    assert "needs a valid token" in wrong.detail


def test_no_store_is_only_a_warning_since_tasks_need_none():
    assert check().status == "warning"
