import msgspec
import pytest

from podlight.agent import scrape_access
from podlight.agent.scrape_access import guard_metrics
from podlight.config.settings import Settings
from podlight.exporter.api.access import Access
from podlight.model.metrics import Metric
from podlight.net.http_routes import HttpError, HttpRoute, Request
from podlight.net.http_server import serve
from tests.support.waiting import free_port

SAMPLES = [
    (Metric("lines_total", "counter", "", ("install",)), ("payroll",), 1),
    (Metric("spool_limit", "gauge", ""), (), 2),
]


@pytest.fixture
def address():
    return f"127.0.0.1:{free_port()}"


@pytest.fixture
def scrape(address, monkeypatch):
    monkeypatch.setattr(scrape_access, "_TRUST_SECONDS", 0)
    settings = msgspec.convert({"agent": {"exporter_url": f"http://{address}"}}, Settings)
    route = guard_metrics(settings, lambda: SAMPLES)
    return lambda peer, token="": (
        route.handle(Request({}, {"authorization": f"Bearer {token}"}, peer)).body
    )


def test_the_exporter_decides_and_its_outage_hides_the_installs_only_from_new_scrapers(
    address, scrape, tmp_path
):
    (token := tmp_path / "token").write_text("secret")
    exporter = {"listen": ":9465", "agent_token_file": str(token), "token": "admin"}
    exporter["metrics_networks"] = ["10.0.0.1"]
    access = Access(msgspec.convert({"kubernetes": False, "exporter": exporter}, Settings))
    with serve({"/v1/scraper": HttpRoute(access.answer_agent)}, address):
        assert b"payroll" in scrape("10.0.0.1")
        assert b"payroll" in scrape("10.0.0.2", "admin")
        with pytest.raises(HttpError, match=r"10\.0\.0\.2 may not read /metrics"):
            scrape("10.0.0.2")
    assert b"payroll" in scrape("10.0.0.1")
    assert b"payroll" not in scrape("10.0.0.2")
    assert b"spool_limit" in scrape("10.0.0.2")


def test_with_an_older_exporter_prometheus_still_scrapes(address, scrape):
    with serve({}, address):
        assert b"payroll" in scrape("10.0.0.1")
