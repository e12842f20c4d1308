import pytest

from podlight.model.errors import PodlightError
from podlight.stores.appender import Appender
from tests.stores.sample import START, make_origin, read, splunk_settings

CLOSING = make_origin(component="exporter", node="", pod="", container="")


def lines(*texts):
    return [(CLOSING, START + 1000 * at, text) for at, text in enumerate(texts)]


def test_lines_sent_twice_are_read_once(store):
    for _ in range(2):
        assert Appender(store).append(lines("short", "long " * 60_000)) == 0
    assert read(store) == ["short", "long " * 60_000]


def test_a_refused_line_is_counted_and_the_rest_are_stored(splunk):
    splunk.poison, splunk.max_request_bytes = "poison", 1000
    settings = splunk_settings(splunk)
    assert Appender(settings).append(lines("a", "poison", "b", "x" * 2000, "c")) == 2
    assert read(settings) == ["a", "b", "c"]


@pytest.mark.parametrize("changes", [{"index": "forbidden"}, {"token": "wrong"}, {}])
def test_lines_that_are_not_safe_yet_are_an_error(splunk, changes):
    splunk.ack, splunk.indexing = True, False
    with pytest.raises(PodlightError):
        Appender(splunk_settings(splunk, ack=True, **changes), ack_seconds=0).append(lines("a"))
