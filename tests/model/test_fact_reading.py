import pytest
from msgspec.structs import replace

from podlight.model.facts.reading import read_facts
from tests.support.facts import NOON, PodFacts, encode_facts, make_attempt


def read(story):
    return read_facts(encode_facts(story.facts), NOON)


def test_good_facts_come_through_unchanged():
    story = (
        PodFacts().up().started(tags=("a",), data_interval=(0, NOON), max_tries=0).ended().used()
    )
    assert read(story) == (story.facts, {})


def test_a_bad_line_costs_only_itself():
    good = PodFacts().created().facts
    body = b'{"install": 3}\n\xff\n\n' + encode_facts(good) + b"[" * 5000
    assert read_facts(body, NOON) == (good, {"invalid": 3})


def test_a_newer_version_is_told_from_nonsense():
    newer = encode_facts([replace(PodFacts().created().facts[0], version=2)])
    assert read_facts(newer + b'{"version": 9, "other": []}', NOON) == ([], {"too_new": 2})


@pytest.mark.parametrize(
    "story",
    [
        PodFacts(make_attempt("a\0b")).created(),
        PodFacts(make_attempt("x" * 251)).created(),
        PodFacts(make_attempt(try_number=2**40)).created(),
        PodFacts().started(executing=None).ended(peak_rss_bytes=2**70),
        PodFacts().started(executing=None).ended(cpu_seconds=-1),
        PodFacts().started(logical_date=1e300),
    ],
)
def test_what_no_airflow_could_have_said_is_skipped(story):
    assert read(story)[1] == {"invalid": 1}


def test_long_texts_are_cut():
    facts, _ = read(PodFacts().started().ended(error="\0" + "x" * 10**6))
    assert facts[-1].body.error == "x" * 999
