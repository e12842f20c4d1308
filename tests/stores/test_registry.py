"""The registry agrees with the settings, and keeps reading free of the collector's libraries."""

import subprocess
import sys

from podlight.config.stores import STORE_KINDS, Loki, Otlp, Splunk, Stores
from podlight.stores.readers import list_links
from podlight.stores.registry import KINDS, SET_A_STORE, find_codec_class


def test_every_kind_of_store_in_the_settings_has_an_entry():
    assert tuple(KINDS) == STORE_KINDS
    assert all(find_codec_class(name).empty_body for name in KINDS)
    assert SET_A_STORE.startswith("set one of loki.url, splunk.url, local.path, otlp.url")


def test_opening_a_reader_imports_nothing_that_an_airflow_image_may_lack():
    code = """
import sys
from podlight.config.stores import Local, Loki, Splunk
from podlight.stores.registry import open_reader
for store in Loki(url="http://unused"), Splunk(url="http://unused"), Local(path="unused"):
    open_reader(store)
print(*{"numpy", "cramjam", "isal", "google.protobuf"} & sys.modules.keys())
"""
    assert subprocess.check_output([sys.executable, "-c", code]) == b"\n"


def test_each_store_with_a_web_address_gives_a_link():
    stores = Stores(
        loki=Loki(url="http://unused", grafana_url="http://grafana/"),
        splunk=Splunk(url="http://unused", web_url="http://web"),
        otlp=Otlp(url="http://unused"),
    )
    grafana, splunk = list_links(stores, {"dag_id": "a b"}, 5 * 10**9, None)
    assert grafana == (
        "Grafana",
        "http://grafana/d/podlight-logs?var-dag_id=a%20b&from=5000&to=now",
    )
    assert splunk.url.endswith("&earliest=5&latest=now")
