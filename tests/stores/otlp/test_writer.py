"""The OTLP output against a strict stand-in: each reply that the specification describes."""

import time
from email.utils import formatdate

import pytest

from podlight.config.stores import Otlp, Stores
from podlight.model.errors import PodlightError
from podlight.stores.appender import Appender
from podlight.stores.readers import choose_store, list_readable
from podlight.stores.registry import open_writer
from podlight.stores.writing import Accepted, Invalid, Retry, TooLarge
from tests.servers.otlp import OtlpReceiver, otlp_failure, otlp_success
from tests.servers.store import Fault
from tests.stores.sample import ATTEMPT, START, make_block, make_origin, send

JSON = {"Content-Type": "application/json"}


@pytest.fixture
def receiver():
    with OtlpReceiver() as server:
        yield server


def judge(receiver, reply):
    receiver.outage = reply
    return send(Otlp(url=receiver.url), make_block(["a", "b", "c"]))


@pytest.mark.parametrize("path", ["", "/", "/v1/logs"])
def test_lines_arrive_with_their_attributes(receiver, path):
    assert send(Otlp(url=receiver.url + path), make_block(["a", ""])) == Accepted()
    names = {"service.name": "airflow", "k8s.pod.name": "etl-load-1", "component": "task"}
    assert receiver.lines(**ATTEMPT.fields(), **names) == ["a", ""]


def test_the_longest_line_that_can_be_set_fits_its_lengths(receiver):
    texts = ["x" * size for size in (110, 111, 127, 128, 16_366, 16_384, 1 << 20)]
    assert send(Otlp(url=receiver.url), make_block(texts)) == Accepted()
    assert receiver.lines() == texts


def test_a_vendors_key_is_read_from_its_file_for_each_request_and_never_shown(receiver, tmp_path):
    receiver.required_headers = {"Api-Key": "second-secret", "X-Dataset": "airflow"}
    file = tmp_path / "key"
    settings = Otlp(
        url=receiver.url, headers={"X-Dataset": "airflow"}, header_files={"Api-Key": str(file)}
    )
    writer = open_writer(settings)
    assert str(file) in send(settings, make_block(["a"]), writer=writer).problem
    for key in ("first-secret\n", "two\nsecret lines"):
        file.write_text(key)
        result = send(settings, make_block(["a"]), writer=writer)
        assert result.reason == "credentials"
        assert "secret" not in result.problem
    file.write_text("second-secret\n")
    assert send(settings, make_block(["a"]), writer=writer) == Accepted()


def test_a_header_name_that_http_does_not_allow_is_refused():
    with pytest.raises(ValueError, match="header's name"):
        Otlp(url="http://unused", headers={"Api Key:": "x"})


@pytest.mark.parametrize(
    ("reply", "refused", "words"),
    [
        (otlp_success(2, "quota"), 2, "quota"),
        (otlp_success(0, "deprecated"), 0, "deprecated"),
        (otlp_success(99, "quota"), 3, "quota"),
        (otlp_success(-1), 0, ""),
        (Fault(200), 0, ""),
        (Fault(202, b"{}", JSON), 0, ""),
        (Fault(200, b'{"partialSuccess": {"rejectedLogRecords": "1"}}', JSON), 1, "200"),
        (otlp_failure(500, "permanent error"), 3, "500: permanent error"),
        (otlp_failure(422), 3, "422"),
    ],
)
def test_a_final_reply_says_how_many_lines_were_refused(receiver, reply, refused, words):
    result = judge(receiver, reply)
    assert (type(result), result.refused) == (Accepted, refused)
    assert words in result.problem


@pytest.mark.parametrize(
    ("status", "kind"),
    [
        *[(status, Retry) for status in (429, 502, 503, 504, 0)],
        *[(status, Retry) for status in (308, 401, 403, 404, 415)],
        (413, TooLarge),
        (400, Invalid),
    ],
)
def test_lines_are_kept_for_a_retryable_status_or_a_wrong_setting(receiver, status, kind):
    assert type(judge(receiver, otlp_failure(status))) is kind


def test_a_sign_in_page_is_no_delivery(receiver):
    page = Fault(200, b"<html>Sign in</html>", {"Content-Type": "text/html"})
    assert type(judge(receiver, page)) is Retry


def test_retry_after_may_be_seconds_or_a_date(receiver):
    assert judge(receiver, otlp_failure(503, headers={"Retry-After": "7"})).after_seconds == 7
    date = formatdate(time.time() + 200, usegmt=True)
    assert (
        100 < judge(receiver, otlp_failure(429, headers={"Retry-After": date})).after_seconds <= 200
    )


def test_one_attempts_invalid_closing_line_costs_no_other_attempt(receiver):
    receiver.poison = "poison"
    lines = [(make_origin(pod=text), START, text) for text in ("a", "poison", "b")]
    assert Appender(Otlp(url=receiver.url)).append(lines) == 1
    assert (receiver.lines(), receiver.forbidden_retries) == (["a", "b"], 0)


def test_a_reader_is_told_that_it_is_only_written():
    stores = Stores(otlp=Otlp(url="http://unused"))
    assert list_readable(stores) == {}
    with pytest.raises(PodlightError, match="only writes to otlp"):
        choose_store(stores)
