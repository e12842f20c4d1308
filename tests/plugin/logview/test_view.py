import threading
import time

import pytest

from podlight.config.stores import Local, Loki, Splunk, Stores
from podlight_airflow.logview import copies
from podlight_airflow.logview.target import Target
from podlight_airflow.logview.view import View
from tests.servers.store import Fault
from tests.stores.sample import ATTEMPT, SECOND, START, make_origin, write

TARGET = Target("default", "airflow", ATTEMPT, START - SECOND, ended=START, is_live=False)
CLOSING = make_origin(component="exporter", node="", pod="", container="")
NUMBERS = [str(number) for number in range(2000)]


def open_view(settings):
    return View(Stores(**{type(settings).__name__.lower(): settings}))


def events(view, cursor=None):
    return [record["event"] for record in view.read(TARGET, cursor or {}).records]


@pytest.fixture
def settings(loki):
    return Loki(url=loki.url)


def test_neither_an_empty_log_nor_a_finished_one_is_final(store):
    view = open_view(store)
    assert not view.read(TARGET, {}).has_log
    write(store, "ab")
    assert events(view) == ["a", "b"]
    write(store, "abc")
    write(store, ["closed"], start=START + SECOND, origin=CLOSING)
    assert events(view) == ["a", "b", "c", "closed"]


def test_a_refetch_reads_only_the_end_again(loki, settings):
    view = open_view(settings)
    write(settings, NUMBERS)
    assert events(view) == events(view) == NUMBERS
    assert loki.served == len(NUMBERS) + 100


def test_a_backlog_shows_though_a_closing_line_is_far_ahead_of_it(settings):
    view = open_view(settings)
    write(settings, ["still shipping"], start=START + 50 * SECOND, origin=CLOSING)
    page = view.read(TARGET, {})
    assert (page.has_log, [one["event"] for one in page.records]) == (False, ["still shipping"])
    write(settings, "ab")
    assert events(view) == ["a", "b", "still shipping"]


def test_a_late_line_takes_its_place(settings):
    view = open_view(settings)
    write(settings, "ac")
    events(view)
    write(settings, "b", start=START + 1, origin=make_origin(pod="other"))
    assert events(view) == ["a", "b", "c"]


def test_a_line_from_before_the_overlap_shows_once_the_copy_is_old(settings, monkeypatch):
    monkeypatch.setattr(copies, "LIFETIME_SECONDS", 0)
    view = open_view(settings)
    write(settings, NUMBERS)
    events(view)
    write(settings, ["first"], start=START - 1)
    assert events(view) == ["first", *NUMBERS]


def test_a_cursor_works_in_another_process(settings):
    write(settings, "ab")
    cursor = open_view(settings).read(TARGET, {}).cursor
    write(settings, "abc")
    assert events(open_view(settings), cursor) == ["c"]


def test_an_open_group_does_not_hide_a_closing_line(settings):
    write(settings, ["::group::a", "::endgroup::", "::group::b"])
    write(settings, ["killed", "used"], start=START + SECOND, origin=CLOSING)
    assert events(open_view(settings))[2:] == ["::group::b", "::endgroup::", "killed", "used"]


def test_a_failing_store_is_named_beside_the_lines_already_fetched(loki, settings):
    view = open_view(settings)
    write(settings, "ab")
    events(view)
    loki.outage = Fault(503)
    assert view.read(TARGET, {}).warnings == [f"Loki at {loki.url} answered 503"]
    assert events(view) == ["a", "b"]


def test_a_hanging_store_holds_no_request_and_gathers_no_threads(loki, settings, monkeypatch):
    view = open_view(settings)
    write(settings, "ab")
    loki.hang = True
    with monkeypatch.context() as patch:
        patch.setattr(copies, "PATIENCE_SECONDS", 0.1)
        threads, began = threading.active_count(), time.monotonic()
        pages = [view.read(TARGET, {}) for _ in range(20)]
    assert time.monotonic() - began < settings.timeout_seconds / 2
    assert all("slow to answer" in page.warnings[0] for page in pages)
    assert threading.active_count() <= threads + 4  # For each component, one at each end.
    loki.hang = False
    assert events(view) == ["a", "b"]


def test_a_second_store_stands_in_for_a_dead_one(loki, settings, tmp_path):
    local = Local(path=str(tmp_path))
    write(local, "ab")
    loki.outage = Fault(503)
    assert events(View(Stores(loki=settings, local=local))) == ["a", "b"]


def test_a_log_past_the_size_limit_says_so(settings, monkeypatch):
    monkeypatch.setattr(copies, "MAX_COPY_BYTES", 100)
    write(settings, [f"{number:1000}" for number in NUMBERS])
    page = open_view(settings).read(TARGET, {})
    assert "too long to show" in page.warnings[0]
    assert 0 < len(list(page.records)) < len(NUMBERS)


def test_only_the_latest_copies_are_kept(monkeypatch):
    monkeypatch.setattr(copies, "MAX_COPIES", 2)
    kept = copies.Copies()
    first, second, _, _ = (kept.get(None, {}, start) for start in (1, 2, 1, 3))
    assert kept.get(None, {}, 1) is first
    assert kept.get(None, {}, 2) is not second


def test_without_search_access_the_page_links_to_splunk():
    splunk = Splunk(url="http://127.0.0.1:1", web_url="https://splunk.example/")
    page = open_view(splunk).read(TARGET, {})
    assert (page.has_log, page.warnings) == (False, [])
    (source,) = page.sources
    assert source.startswith("Open in Splunk: https://splunk.example/app/search/search?q=search%20")
    assert "run_id%3D%22manual__2027-01-02T12%3A00%3A00%2B00%3A00%22" in source
