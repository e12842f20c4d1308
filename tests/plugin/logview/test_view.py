import json
import threading
import time
from types import SimpleNamespace

import pytest

from podlight.config.settings import Settings
from podlight.config.stores import Local, Loki, Splunk
from podlight_airflow.logview import cache
from podlight_airflow.logview.target import LogTarget
from podlight_airflow.logview.view import LogView
from tests.servers.store import Fault
from tests.stores.sample import ATTEMPT, SECOND, START, make_origin, write

TARGET = LogTarget("default", "airflow", ATTEMPT, START - SECOND, ended=START, is_live=False)
CLOSING = make_origin(component="exporter", node="", pod="", container="")
NUMBERS = [str(number) for number in range(2000)]


def open_view(settings):
    return LogView(Settings(**{type(settings).__name__.lower(): settings}), "airflow")


def events(view, cursor=None, target=TARGET):
    return [record["event"] for record in view.read(target, cursor or {}).records]


def format_record(event, **fields):
    return json.dumps({"event": event, "level": "info", "try_number": 1, **fields})


def close(store, text, at, execution=0, began=None, ended=None, ti_id=""):
    """Write a closing line. Times are seconds after `START`."""
    tag = {"execution": execution, "ti_id": ti_id}
    tag["began_at"] = START / SECOND + (at - 5 if began is None else began)
    tag["ended_at"] = START / SECOND + (at - 1 if ended is None else ended)
    line = json.dumps({"level": "info", "event": text, "attempt": tag}, separators=(",", ":"))
    write(store, [line], start=START + int(at * SECOND), origin=CLOSING)


def write_at(store, at, *texts, **origin):
    write(store, texts, start=START + at * SECOND, origin=make_origin(**origin))


def date_target(created, started, **changes):
    """A running attempt. *created* is by the scheduler's clock, and *started* by its node's."""
    started = START + started * SECOND
    created = min(START + created * SECOND, started)
    dates = {"start": created - 300 * SECOND, "created": created, "started": started}
    return TARGET._replace(**dates, **{"ended": None, "is_live": True, **changes})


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
    assert events(view) == NUMBERS
    served = loki.served
    assert events(view) == NUMBERS
    assert loki.served == served + 100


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


def test_a_line_from_before_the_overlap_shows_once_the_cache_is_old(settings, monkeypatch):
    monkeypatch.setattr(cache, "LIFETIME_SECONDS", 0)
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
        patch.setattr(cache, "IDLE_TIMEOUT_SECONDS", 0.1)
        threads, began = threading.active_count(), time.monotonic()
        pages = [view.read(TARGET, {}) for _ in range(20)]
    assert time.monotonic() - began < settings.timeout_seconds / 2
    assert all("slow to answer" in page.warnings[0] for page in pages)
    assert threading.active_count() <= threads + 2  # One search, with one at each end.
    loki.hang = False
    assert events(view) == ["a", "b"]


def test_a_second_store_stands_in_for_a_dead_one(loki, settings, tmp_path):
    local = Local(path=str(tmp_path))
    write(local, "ab")
    loki.outage = Fault(503)
    assert events(LogView(Settings(loki=settings, local=local), "airflow")) == ["a", "b"]


def test_a_log_past_the_size_limit_says_so(settings, monkeypatch):
    monkeypatch.setattr(cache, "MAX_LOG_BYTES", 100)
    write(settings, [f"{number:1000}" for number in NUMBERS])
    page = open_view(settings).read(TARGET, {})
    assert "too long to show" in page.warnings[0]
    assert 0 < len(list(page.records)) < len(NUMBERS)


def test_only_the_latest_logs_are_kept(monkeypatch):
    monkeypatch.setattr(cache, "MAX_LOGS", 2)
    kept = cache.LogCache()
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


@pytest.mark.parametrize("skew", [0, -15])
def test_a_recreated_run_has_only_its_own_pods_lines_whatever_that_nodes_clock_says(store, skew):
    write_at(store, 0, "old boot", "old traceback", pod="old")
    close(store, "Failed", 2)
    write_at(store, 21 + skew, "new init", pod="new", container="git-sync")
    write_at(store, 22 + skew, "new boot", pod="new")
    close(store, "Correction: Killed", 23, began=-3, ended=1)
    write_at(store, 30 + skew, "new line", pod="new")
    close(store, "Succeeded", 33, execution=1, began=20, ended=31 + skew)
    target = date_target(created=20, started=30 + skew)
    assert events(open_view(store), target=target) == [
        "new init",
        "new boot",
        "new line",
        "Succeeded",
    ]


@pytest.mark.parametrize("skew", [0, -15])
def test_a_recreated_run_on_the_same_worker_has_only_its_own_lines(settings, skew):
    write_at(settings, 0, format_record("old"), container="worker")
    write_at(settings, 21 + skew, format_record("first"), container="worker")
    write_at(settings, 23 + skew, format_record("second"), container="worker")
    target = date_target(created=20, started=22 + skew)
    assert events(open_view(settings), target=target) == ["first", "second"]


def test_airflow_3s_id_excludes_a_deleted_run_that_still_prints_or_whose_clock_is_ahead(settings):
    for at, ti_id in ((25, "old"), (26, "new"), (27, "old"), (28, "new")):
        write_at(settings, at, format_record(f"at {at}", ti_id=f"id-{ti_id}"), container="worker")
    close(settings, "Stopped", 29, began=10, ti_id="id-old")
    target = date_target(created=20, started=26, ti_ids=frozenset({"id-new"}))
    assert events(open_view(settings), target=target) == ["at 26", "at 28"]


def test_a_sensor_keeps_the_pokes_from_before_its_run_was_cleared(settings):
    write_at(settings, 0, "poke 1", pod="first")
    write_at(settings, 30, "poke 2", pod="second")
    target = date_target(created=20, started=30, reschedules=True)
    assert events(open_view(settings), target=target) == ["poke 1", "poke 2"]


def test_another_installs_lines_are_shown_only_from_the_pod_that_airflow_knows(settings):
    write_at(settings, 0, format_record("deferred", ti_id="uuid"), install="ml", pod="first")
    write_at(settings, 1, "resumed", install="ml", pod="second")
    write_at(settings, 2, "same ids", install="ml", pod="stranger")
    write_at(settings, 3, "same name", install="pay", pod="second")
    target = date_target(0, 0, hostname="second", ti_ids=frozenset({"uuid"}))
    assert events(open_view(settings), target=target) == []
    target = target._replace(pod_install="ml")
    assert events(open_view(settings), target=target) == ["deferred", "resumed"]


def test_a_sidecars_line_leaves_the_fallback_on_and_is_still_shown(settings):
    write_at(settings, 0, json.dumps({"level": "info", "event": "synced"}), container="git-sync")
    page = open_view(settings).read(TARGET, {})
    assert (page.has_log, [one["event"] for one in page.records]) == (False, ["synced"])


def seconds(*times):
    return lambda: [START + at * SECOND for at in times]


@pytest.mark.parametrize("ended", [None, START + 30 * SECOND], ids=["running", "ended"])
def test_while_an_agent_is_behind_the_fuller_log_is_shown(settings, ended):
    write_at(settings, 1, "boot", "more boot", "first")
    view, target = open_view(settings), date_target(0, 1, ended=ended)
    page = view.read(target, {}, seconds(1, 20))
    assert (page.has_log, list(page.records)) == (False, [])
    assert view.read(target, {}, seconds(1)).has_log
    assert not view.read(target, {}, seconds(1)).warnings


def test_with_no_fuller_log_the_page_says_that_lines_are_on_their_way(settings):
    write_at(settings, 1, "first", "second")
    view = open_view(settings)
    tail_only = view.read(date_target(0, 1), {}, seconds(20))
    assert tail_only.has_log
    assert tail_only.warnings[0].endswith("later lines are still on their way")
    pod_gone = view.read(date_target(0, 1, ended=START + 30 * SECOND), {})
    assert pod_gone.warnings[0].endswith("later lines may still be on their way")


def test_a_complete_log_is_not_compared_with_airflows_own(settings):
    write_at(settings, 1, "only")
    close(settings, "Log complete: 1 line.", 31)
    target = date_target(0, 1, ended=START + 30 * SECOND)
    page = open_view(settings).read(target, {}, pytest.fail)
    assert (page.has_log, page.warnings) == (True, [])


def test_the_request_after_a_tasks_end_waits_for_its_closing_lines(settings, monkeypatch):
    write_at(settings, 1, "first")
    steps = [
        lambda: close(settings, "Log still shipping.", 3),
        lambda: (write_at(settings, 2, "last"), close(settings, "Log complete: 2 lines.", 4)),
    ]
    clock = SimpleNamespace(time_ns=time.time_ns, sleep=lambda _: steps.pop(0)())
    monkeypatch.setattr("podlight_airflow.logview.view.time", clock)
    found = events(open_view(settings), target=TARGET._replace(finished_at=time.time_ns()))
    assert found == ["first", "last", "Log still shipping.", "Log complete: 2 lines."]


def test_a_page_runs_one_search_at_a_time(settings, monkeypatch):
    running, most = [], []

    def read(self, *search):
        running.append(search)
        most.append(len(running))
        time.sleep(0.05)  # Gives a second search the time to begin.
        running.pop()
        return iter(())

    monkeypatch.setattr("podlight.stores.loki.reader.LokiReader.read", read)
    open_view(settings).read(TARGET._replace(pod_install="ml"), {})
    assert most == [1, 1, 1]
