"""Both wire formats against a server that shares no code and no author with the stand-ins."""

import pytest

from podlight.config.stores import Loki, Splunk
from podlight.model.attempt import AttemptId
from tests.servers.victoria_logs import victoria_logs
from tests.stores.sample import make_origin, write

pytestmark = [pytest.mark.servers, pytest.mark.xdist_group("victoria_logs")]


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with victoria_logs(tmp_path_factory.mktemp("victoria-logs")) as server:
        yield server


@pytest.fixture(params=["loki", "splunk"])
def route(request, server):
    """The settings to write with, and the function that reads lines back."""
    if request.param == "loki":
        return Loki(url=server.loki_url), server.loki_lines
    return Splunk(url=server.splunk_url, token="any"), server.splunk_lines


def test_lines_come_back_whole_and_in_order(route):
    store, read = route
    attempt = AttemptId("whole", "load", "r", -1, 1)
    texts = ['{"dag_id": "other"}', 'é\t☃ \\ " \x00', "a\nb", "x" * 9000, *map(str, range(9000))]
    write(store, texts, step=1, origin=make_origin(attempt))
    assert read(**attempt.fields(), pod="etl-load-1", install="airflow") == texts
    assert read(dag_id="other") == []


def test_each_id_arrives_exactly(route):
    store, read = route
    runs = ["a+b", "a b", 'a"b', "a\\b", "a*", "ü"]
    attempts = [AttemptId("ids", "load", run, 3, 2, "1/2") for run in runs]
    for attempt in attempts:
        write(store, [attempt.run_id], origin=make_origin(attempt))
    assert [read(**attempt.fields()) for attempt in attempts] == [[run] for run in runs]
