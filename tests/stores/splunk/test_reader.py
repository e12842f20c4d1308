from concurrent.futures import ThreadPoolExecutor

import pytest

from podlight.config.base import Endpoint
from podlight.model.errors import PodlightError
from tests.servers.store import Fault
from tests.stores.sample import START, make_origin, read, splunk_settings, write
from tests.support.waiting import wait_for


def test_more_rows_than_a_plain_sort_keeps_come_back_in_order(splunk):
    texts = [str(number) for number in range(10_050)]
    write(splunk_settings(splunk), texts)
    assert read(splunk_settings(splunk)) == texts


def test_the_search_covers_the_indexes_that_a_pod_may_choose_and_no_other(splunk):
    splunk.indexes |= {"own", "chosen"}
    settings = splunk_settings(splunk, index="own", allowed_indexes=("chosen",))
    write(settings, ["own"])
    write(settings, ["chosen"], start=START + 1, origin=make_origin(splunk_index="chosen"))
    write(splunk_settings(splunk), ["main"], start=START + 2)
    assert read(settings) == ["own", "chosen"]


def test_a_search_has_a_size_limit(splunk, monkeypatch):
    monkeypatch.setattr("podlight.stores.splunk.reader._MAX_SEARCH_BYTES", 1000)
    write(splunk_settings(splunk), ["x" * 2000])
    with pytest.raises(PodlightError, match="ask for less"):
        read(splunk_settings(splunk))


def test_many_viewers_stay_within_the_quota_of_concurrent_searches(splunk):
    write(settings := splunk_settings(splunk), ["a"])
    splunk.search_seconds = 0.1
    with ThreadPoolExecutor(12) as viewers:
        assert list(viewers.map(read, [settings] * 12)) == [["a"]] * 12
    assert splunk.refused_searches == 0


def test_a_search_waits_while_other_processes_use_the_quota_and_then_says_so(splunk):
    write(settings := splunk_settings(splunk), ["a"])
    splunk.searches = splunk.search_quota
    with ThreadPoolExecutor() as viewers:
        lines = viewers.submit(read, settings)
        wait_for(lambda: splunk.refused_searches >= 2, "a second try")
        impatient = Endpoint(url=splunk.url, token=splunk.search_token, timeout_seconds=1)
        with pytest.raises(PodlightError, match="maximum number of concurrent"):
            read(splunk_settings(splunk, read=impatient))
        splunk.searches = 0
        assert lines.result() == ["a"]


@pytest.mark.parametrize(
    ("fault", "words"),
    [
        (Fault(401, b"call not properly authenticated"), "401: call not"),
        (Fault(200, b'{"messages": [{"type": "FATAL", "text": "Quota reached"}]}\n'), "Quota"),
        (Fault(200, b"<html>Sign in</html>"), "not as a search API"),
        (Fault(200, b'{"result": {"_raw": "cut sho'), "not as a search API"),
    ],
)
def test_a_failure_is_never_taken_for_an_empty_log(splunk, fault, words):
    splunk.outage = fault
    with pytest.raises(PodlightError, match=words):
        read(splunk_settings(splunk))
