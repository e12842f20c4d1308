import pytest

from podlight.stores.splunk.writer import SplunkWriter, judge_reply
from podlight.stores.writing import Accepted, Retry, TooLarge
from tests.servers.splunk import hec_reply
from tests.stores.sample import ATTEMPT, make_block, make_origin, send, splunk_settings


def judge(status, code, event=None):
    return judge_reply(status, hec_reply(status, code, event).body, lines=5)


@pytest.mark.parametrize("path", ["", "/services/collector", "/services/collector/event/1.0"])
def test_events_arrive_with_their_fields(splunk, path):
    settings = splunk_settings(splunk, url=splunk.url + path)
    assert send(settings, make_block(["a", "b"])) == Accepted()
    assert splunk.lines(**ATTEMPT.fields()) == ["a", "b"]


@pytest.mark.parametrize(("code", "slow_down"), [(0, False), (17, False), (24, True), (25, True)])
def test_a_200_is_accepted(code, slow_down):
    assert judge(200, code) == Accepted(slow_down=slow_down)


@pytest.mark.parametrize("body", [b"", b"<html>Sign in</html>", b"{}", b'{"code":"\xff"}'])
def test_a_200_that_is_not_from_splunk_keeps_the_lines(body):
    assert isinstance(judge_reply(200, body, 1), Retry)


@pytest.mark.parametrize(
    ("status", "codes", "reason"),
    [
        (400, [5, 10, 11, 14, 16, 28], "rejected"),
        (400, [21, 22], "credentials"),
        (401, [2, 3], "credentials"),
        (403, [1, 4], "credentials"),
        (429, [26, 27], "rate_limited"),
        (500, [8], "server_error"),
        (503, [9, 18, 19, 20, 23], "server_error"),
    ],
)
def test_other_codes_keep_every_line_even_if_they_name_one(status, codes, reason):
    assert {judge(status, code, event=2).reason for code in codes} == {reason}


@pytest.mark.parametrize("code", [6, 12, 13, 15])
def test_a_bad_event_is_dropped_only_if_the_reply_says_which(code):
    assert judge(400, code, event=2)[:2] == (2, True)
    assert isinstance(judge(400, code, event=5), Retry)


def test_a_forbidden_index_stops_before_the_event_at_fault(splunk):
    settings = splunk_settings(splunk, allowed_indexes=("secret",))
    blocks = make_block(["a", "b"]), make_block(["c"], origin=make_origin(splunk_index="secret"))
    assert send(settings, *blocks)[:2] == (2, False)
    assert splunk.lines() == ["a", "b"]


@pytest.mark.parametrize("cloud", [False, True])
def test_an_oversize_request_is_split(splunk, cloud):
    splunk.max_request_bytes, splunk.cloud = 100, cloud
    assert isinstance(send(splunk_settings(splunk), make_block(["a", "b"])), TooLarge)


def test_a_receipt_is_confirmed_once_the_events_are_indexed(splunk):
    splunk.ack, splunk.indexing = True, False
    settings = splunk_settings(splunk, ack=True)
    writer = SplunkWriter(settings)
    receipts = {send(settings, make_block([text]), writer=writer).receipt for text in "ab"}
    assert writer.confirm(receipts) == set()
    splunk.indexing = True
    assert writer.confirm(receipts) | writer.confirm(receipts) == receipts
    assert splunk.lines() == ["a", "b"]


def test_an_ack_id_used_again_after_a_restart_does_not_confirm_the_lost_events(splunk):
    splunk.ack, splunk.indexing = True, False
    settings = splunk_settings(splunk, ack=True)
    writer = SplunkWriter(settings)
    lost = send(settings, make_block(["lost"]), writer=writer).receipt
    splunk.restart()
    splunk.indexing = True
    kept = send(settings, make_block(["kept"]), writer=writer).receipt
    assert lost != kept
    assert writer.confirm([lost, kept]) == {kept}


@pytest.mark.parametrize("token_acks", [False, True])
def test_an_ack_setting_unlike_the_tokens_is_named(splunk, token_acks):
    splunk.ack = token_acks
    result = send(splunk_settings(splunk, ack=not token_acks), make_block(["a"]))
    assert type(result) is (Retry if token_acks else Accepted)
    assert "splunk.ack" in result.problem
