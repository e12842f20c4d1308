import pytest
from msgspec.structs import replace

from podlight.model.facts.launch import Attached, Launched, Relayed
from podlight.model.facts.pod import NodeLabels, PodState
from podlight.model.facts.reading import read_facts
from podlight.model.facts.scheduler import Scheduled
from podlight.model.facts.shipping import Shipped
from podlight.model.facts.task import Ended, MemoryGrew
from podlight.model.facts.usage import Usage
from tests.support.facts import NOON, PodFacts, encode_facts, make_attempt


def read(pod):
    return read_facts(encode_facts(pod.facts), NOON)


def test_good_facts_come_through_unchanged():
    pod = PodFacts().up().started(tags=("a",), data_interval=(0, NOON), max_tries=0).ended().used()
    assert read(pod) == (pod.facts, {})


def test_a_bad_line_costs_only_itself():
    good = PodFacts().created().facts
    body = b'{"install": 3}\n\xff\n\n' + encode_facts(good) + b"[" * 5000
    assert read_facts(body, NOON) == (good, {"invalid": 3})


def test_a_newer_version_is_told_from_nonsense():
    newer = encode_facts([replace(PodFacts().created().facts[0], version=2)])
    assert read_facts(newer + b'{"version": 9, "other": []}', NOON) == ([], {"too_new": 2})


@pytest.mark.parametrize(
    "pod",
    [
        PodFacts(make_attempt("a\0b")).created(),
        PodFacts(make_attempt("x" * 251)).created(),
        PodFacts(make_attempt(try_number=2**40)).created(),
        PodFacts().started(executing=None).ended(peak_rss_bytes=2**70),
        PodFacts().started(executing=None).ended(cpu_seconds=-1),
        PodFacts().started(logical_date=1e300),
    ],
)
def test_what_no_airflow_could_have_said_is_skipped(pod):
    assert read(pod)[1] == {"invalid": 1}


def test_long_texts_are_cut():
    facts, _ = read(PodFacts().started().ended(error="\0" + "x" * 10**6))
    assert facts[-1].body.error == "x" * 999


def say(body):
    return PodFacts().say(1, body)


@pytest.mark.parametrize(
    "pod",
    [
        say(Usage(cpu_seconds=1e308)),
        say(Usage(disk_read_bytes=-1)),
        say(Usage(container_oom_kills={"base": 2**70})),
        say(Shipped(container="base", restart=0, since=NOON, lost={"a": 2**64})),
        say(Scheduled(state="failed", ended_at=1e18)),
        say(PodState(phase="Running", created_at=-1e30)),
        say(PodState(phase="Running", launch_id="x" * 300)),
        say(MemoryGrew(started_at=NOON, sampled_at=NOON * 2, rss_bytes=1)),
        say(Launched(launch_id="", namespace="jobs", launched_at=NOON)),
        say(Attached(namespace="jobs", pod_uid="x" * 300, attached_at=NOON)),
        say(Ended(started_at=NOON, ended_at=NOON, state="success", end_date=5)),
        PodFacts(name="x" * 300).created(),
        PodFacts(name="a\0b").created(),
    ],
)
def test_every_kind_of_fact_is_checked(pod):
    assert read(pod) == ([], {"invalid": 1})


def test_every_kinds_texts_and_collections_are_cut():
    pod = say(Relayed(pod_uid="u", container="base", last_lines=("x" * 5000,) * 500))
    pod.say(2, NodeLabels({f"\0{number}": "a\0" for number in range(500)}))
    relayed, node = (fact.body for fact in read(pod)[0])
    assert relayed.last_lines == ("x" * 1000,) * 100
    assert node.labels == {str(number): "a" for number in range(100)}


def test_a_kind_from_a_newer_agent_costs_only_itself():
    good = PodFacts().created().facts
    newer = encode_facts(good).replace(b'"type":"pod"', b'"type":"stack"')
    assert read_facts(newer + encode_facts(good), NOON) == (good, {"invalid": 1})
