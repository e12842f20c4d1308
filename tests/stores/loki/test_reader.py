import json

import pytest

from podlight.config.base import Endpoint
from podlight.config.stores import Loki
from podlight.model.errors import PodlightError
from tests.servers.store import Fault
from tests.stores.sample import START, match, read, write

NUMBERS = [str(number) for number in range(100)]


def test_pages_join_without_a_gap_even_within_one_timestamp(loki):
    settings = Loki(url=loki.url, page_lines=40)
    write(settings, NUMBERS[:25])
    write(settings, NUMBERS[25:55], start=START + 50_000, step=0)
    write(settings, NUMBERS[55:], start=START + 60_000)
    assert sorted(read(settings), key=int) == NUMBERS


def test_more_lines_of_one_timestamp_than_a_page_holds_are_a_stated_gap(loki):
    settings = Loki(url=loki.url, page_lines=10)
    write(settings, NUMBERS[:11], step=0)
    write(settings, ["after"], start=START + 1)
    *_, gap, last = read(settings)
    assert "more may exist" in gap
    assert last == "after"


@pytest.mark.parametrize("limit", [{"max_page_lines": 7}, {"max_response_bytes": 1000}])
def test_pages_shrink_to_what_loki_can_serve(loki, limit):
    vars(loki).update(limit)
    write(Loki(url=loki.url), NUMBERS)
    assert read(Loki(url=loki.url)) == NUMBERS


def test_a_page_that_ends_in_a_504_is_halved(loki):
    loki.max_response_bytes, loki.oversize_reply = 1000, (504, b"upstream request timeout")
    write(Loki(url=loki.url), NUMBERS)
    assert read(Loki(url=loki.url)) == NUMBERS
    assert 504 in loki.statuses


def test_a_page_that_times_out_is_halved(loki, monkeypatch):
    write(Loki(url=loki.url), NUMBERS)
    handle, limits = loki.handle, []

    def ignore_large_pages(request):
        limits.append(int(request.query["limit"]))
        if limits[-1] <= 500:
            handle(request)

    monkeypatch.setattr(loki, "handle", ignore_large_pages)
    assert read(Loki(url=loki.url, timeout_seconds=2)) == NUMBERS
    assert limits == [1000, 1, 500]


def test_a_loki_that_cannot_serve_even_one_line_is_given_up_at_once(loki):
    loki.outage = Fault(504)
    with pytest.raises(PodlightError, match="504"):
        read(Loki(url=loki.url))
    assert loki.statuses == [504, 504]


def test_a_line_that_two_shards_of_a_stream_kept_is_read_once(loki):
    settings = Loki(url=loki.url, page_lines=7)
    for loki.shard in (0, 1):
        write(settings, NUMBERS)
    assert loki.lines() == NUMBERS * 2
    assert read(settings) == NUMBERS


def test_a_missing_tenant_is_named(loki):
    loki.needs_tenant = True
    with pytest.raises(PodlightError, match=r"set loki\.tenant"):
        read(Loki(url=loki.url))


def test_reading_has_credentials_of_its_own_and_the_same_tenant(loki):
    settings = Loki(url=loki.url, tenant="a", read=Endpoint(url=loki.url, token="reader"))
    write(settings, ["a"])
    write(Loki(url=loki.url, tenant="b"), ["b"])
    loki.authorization = "Bearer reader"
    assert read(settings) == ["a"]


def test_rows_that_were_not_asked_for_are_left_out(loki):
    result = [
        {"stream": match(), "values": [[str(START - 1), "early"], [str(START), "mine"]]},
        {"stream": {**match(), "install": "other"}, "values": [[str(START), "theirs"]]},
    ]
    loki.outage = Fault(200, json.dumps({"data": {"result": result}}).encode())
    assert read(Loki(url=loki.url)) == ["mine"]


@pytest.mark.parametrize("fault", [Fault(504), Fault(413), Fault(200, b"<html>"), Fault(0)])
def test_a_failure_is_never_taken_for_an_empty_log(loki, fault):
    loki.outage = fault
    with pytest.raises(PodlightError, match=loki.url):
        read(Loki(url=loki.url))
