import pytest

from podlight.config.stores import Loki
from podlight.stores.loki.writer import LokiWriter, judge_failure
from podlight.stores.writing import Accepted, Retry, TooLarge
from tests.servers.loki_wire import decode_push
from tests.servers.store import Fault
from tests.stores.sample import ATTEMPT, SECOND, START, make_block, send
from tests.support.waiting import free_port


def test_the_stand_in_decodes_a_push_that_another_agent_encoded():
    push = bytes.fromhex(
        "0a3c0a187b736f757263653d2270726f746f6275662d74657374227d120f0a0608b6cc908e0612"
        "0568656c6c6f120f0a0608b7cc908e061205776f726c64"
    )
    entries = [(1640244790 * SECOND, b"hello", ()), (1640244791 * SECOND, b"world", ())]
    assert decode_push(push) == [('{source="protobuf-test"}', entries)]


@pytest.mark.parametrize("path", ["", "/", "/loki/api/v1/push"])
def test_a_push_carries_the_tenant_and_the_credentials(loki, path):
    loki.authorization = "Bearer sesame"
    settings = Loki(url=loki.url + path, tenant="finance", token="sesame")
    assert send(settings, make_block(["a", "b"])) == Accepted()
    assert loki.lines(tenant="finance", **ATTEMPT.fields()) == ["a", "b"]


@pytest.mark.parametrize(
    ("status", "body", "reason"),
    [
        (260, b"ingestion blocked for user a", "blocked"),
        (200, b"", "blocked"),
        (302, b"", "rejected"),
        (400, b"snappy: corrupt input", "rejected"),
        (400, b"no org id", "tenant"),
        (
            400,
            b"stream '{}' includes structured metadata, but this feature is disallowed",
            "rejected",
        ),
        (401, b"no org id", "tenant"),
        (401, b"invalid token", "credentials"),
        (403, b"", "credentials"),
        (404, b"404 page not found", "rejected"),
        (429, b"Per stream rate limit exceeded, total ignored: 1 out of 2", "rate_limited"),
        (500, b"empty ring", "server_error"),
        (501, b"", "server_error"),
        (503, b"", "server_error"),
        (0, b"", "unreachable"),
    ],
)
def test_a_reply_that_proves_no_delivery_keeps_the_lines(loki, status, body, reason):
    loki.outage = Fault(status, body)
    result = send(Loki(url=loki.url), make_block(["a"]))
    assert (type(result), result.reason) == (Retry, reason)


def test_a_dead_store_and_an_unreadable_token_are_retried(tmp_path):
    url = f"http://127.0.0.1:{free_port()}"
    assert send(Loki(url=url), make_block(["a"])).reason == "unreachable"
    settings = Loki(url=url, token_file=str(tmp_path / "absent"))
    assert send(settings, make_block(["a"])).reason == "credentials"


@pytest.mark.parametrize(("header", "seconds"), [("7", 7), ("9" * 400, 300), ("tomorrow", 0)])
def test_retry_after_is_honoured_within_a_bound(loki, header, seconds):
    loki.outage = Fault(429, headers={"Retry-After": header})
    assert send(Loki(url=loki.url), make_block(["a"])).after_seconds == seconds


def test_a_partial_400_counts_each_refused_line(loki):
    settings = Loki(url=loki.url)
    loki.max_line_bytes = 10
    send(settings, make_block(["newest"]))
    result = send(
        settings,
        make_block(["ancient"] * 3, start=START - 8 * 86400 * SECOND),
        make_block(["behind"] * 25, start=START - 7200 * SECOND),
        make_block(["kept", "much too long"], start=START + SECOND),
    )
    assert result.refused == loki.refused.total() == 29
    assert result.too_old == 28
    assert loki.lines() == ["newest", "kept"]


@pytest.mark.parametrize("limit", [10, 500])
def test_an_oversize_push_is_split_whether_the_gateway_or_loki_says_so(loki, limit):
    loki.max_request_bytes = limit
    assert isinstance(send(Loki(url=loki.url), make_block(["x" * 1000] * 2)), TooLarge)
    assert loki.statuses == [413 if limit == 10 else 500]


@pytest.mark.parametrize(("rate", "last"), [(500, TooLarge), (50_000, Retry)])
def test_only_a_push_that_may_never_fit_the_burst_is_split_in_the_end(loki, rate, last):
    loki.rate = rate
    loki.limited.add("fake")
    settings = Loki(url=loki.url)
    writer = LokiWriter(settings)
    results = [send(settings, make_block(["x" * 1000] * 2), writer=writer) for _ in range(3)]
    assert list(map(type, results)) == [Retry, Retry, last]


def test_a_problem_is_one_short_printable_line():
    problem = judge_failure(502, b"<html>\n\x1b[2J\xff" + b"x" * 9000, 1).problem
    assert problem.startswith("Loki answered 502: <html>")
    assert problem.isprintable()
    assert len(problem) < 400
