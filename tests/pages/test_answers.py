import threading

import pytest

from podlight.explain.links import AirflowLinks
from podlight.model.errors import PodlightError
from podlight.pages import answers, visit
from podlight.pages.answers import MAX_PENDING, AnswerCache
from podlight.pages.visit import PageError, PagePart, Visit
from podlight.tracker.page_requests import WaitingRequest
from tests.support.waiting import wait_for

REQUEST = WaitingRequest(dag_ids=("a",))


class HeldExporter:
    """It answers with the number of requests so far, once it is let."""

    def __init__(self):
        self.now, self.asked, self.let = 0, 0, threading.Event()

    def fetch(self, request, kind):
        assert self.let.wait(60)
        self.asked += 1
        return self.asked

    def open_cache(self, slow=False):
        return AnswerCache(self.fetch, slow, lambda: self.now)


@pytest.fixture
def exporter():
    exporter = HeldExporter()
    yield exporter
    exporter.let.set()


def test_only_requests_for_the_same_dags_share_an_answer(exporter):
    cache = exporter.open_cache()
    first = cache.start(REQUEST, int)
    assert cache.start(WaitingRequest(dag_ids=("a",)), int) is first
    assert cache.start(WaitingRequest(dag_ids=("a", "b")), int) is not first


def test_a_slow_answer_is_shown_while_the_next_is_on_its_way(exporter):
    cache = exporter.open_cache(slow=True)
    exporter.let.set()
    assert cache.start(REQUEST, int).result() == 1
    wait_for(lambda: cache._answers[REQUEST].done_at is not None, "the answer's time")
    exporter.let.clear()
    exporter.now += answers.SLOW_SECONDS + 1
    assert cache.start(REQUEST, int).result(timeout=0) == 1
    exporter.let.set()
    wait_for(lambda: cache.start(REQUEST, int).result() == 2, "the next answer")
    assert exporter.asked == 2


def test_an_exporter_that_hangs_holds_no_page_and_no_unbounded_queue(exporter, monkeypatch):
    monkeypatch.setattr(visit, "WAIT_SECONDS", 0)
    monkeypatch.setattr(visit, "PART_WAIT_SECONDS", 0)
    cache = exporter.open_cache()
    one = Visit(None, AirflowLinks("", ""), cache, cache, 0)
    with pytest.raises(PageError, match="Waiting for"):
        one.require(REQUEST, int)
    assert (one.fetch_part(REQUEST, int), one.is_incomplete) == (PagePart(None), True)
    for number in range(MAX_PENDING - 1):
        cache.start(WaitingRequest(install=str(number)), int)
    with pytest.raises(PodlightError, match="too many requests"):
        cache.start(WaitingRequest(install="one more"), int)
