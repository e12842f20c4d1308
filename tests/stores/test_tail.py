import pytest

from podlight.config.stores import Loki
from podlight.model.errors import PodlightError
from podlight.stores.readers import open_reader
from podlight.stores.tail import Tail
from tests.servers.store import Fault
from tests.stores.sample import SECOND, START, make_origin, match, write


def poll(tail):
    return [line.text for line in tail.poll(START + 3600 * SECOND)]


def test_each_line_is_given_once_even_if_it_comes_late(store):
    tail = Tail(open_reader(store), match(), START, overlap_lines=3)
    assert poll(tail) == []
    write(store, "abcdef")
    assert poll(tail) == list("abcdef")
    assert poll(tail) == []
    write(store, ["late", "later"], start=START + 4500, origin=make_origin(pod="other"))
    assert poll(tail) == ["late", "later"]
    assert poll(tail) == []


def test_a_poll_fetches_only_the_overlap_again(loki):
    settings = Loki(url=loki.url, page_lines=5000)
    write(settings, [str(number) for number in range(1000)])
    tail = Tail(open_reader(settings), match(), START, overlap_lines=10)
    poll(tail)
    poll(tail)
    assert loki.served == 1010


def test_a_poll_goes_on_from_where_one_failed(loki):
    settings = Loki(url=loki.url, page_lines=3)
    write(settings, "abcdef")
    tail = Tail(open_reader(settings), match(), START, overlap_lines=1)
    loki.faults += [None, Fault(503)]
    given = []
    with pytest.raises(PodlightError):
        given.extend(line.text for line in tail.poll(START + SECOND))
    assert (given, poll(tail)) == (list("abc"), list("def"))
