import pytest

from podlight.model.errors import PodlightError
from tests.servers.store import Fault
from tests.stores.sample import START, make_origin, read, splunk_settings, write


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
