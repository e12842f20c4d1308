"""Where Grafana or Splunk Web shows an attempt's lines."""

from typing import NamedTuple
from urllib.parse import quote, urlencode

from podlight.config.stores import Stores
from podlight.stores.reading import SECOND
from podlight.stores.splunk.search import format_search
from podlight_airflow.logview.target import Target


class Link(NamedTuple):
    name: str
    url: str


def name_links(stores: Stores) -> list[str]:
    """The places that have an address set."""
    is_set = {
        "Grafana": stores.loki and stores.loki.grafana_url,
        "Splunk": stores.splunk and stores.splunk.web_url,
    }
    return [name for name, address in is_set.items() if address]


def list_links(stores: Stores, target: Target, now: int) -> list[Link]:
    start = target.start // SECOND
    end = target.find_end("task", now) // SECOND if target.ended else None
    links = []
    if stores.loki and stores.loki.grafana_url:
        query = {f"var-{name}": value for name, value in target.match().items() if value}
        query |= {"from": f"{start}000", "to": f"{end}000" if end else "now"}
        links.append(_link("Grafana", stores.loki.grafana_url, "/d/podlight-logs", query))
    if stores.splunk and stores.splunk.web_url:
        search = f"{format_search(stores.splunk, target.match())} | sort 0 _time seq"
        query = {"q": search, "earliest": str(start), "latest": str(end or "now")}
        links.append(_link("Splunk", stores.splunk.web_url, "/app/search/search", query))
    return links


def _link(name: str, base: str, path: str, query: dict[str, str]) -> Link:
    return Link(name, f"{base.rstrip('/')}{path}?{urlencode(query, quote_via=quote)}")
