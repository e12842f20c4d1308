from itertools import pairwise

from hypothesis import given, settings
from hypothesis import strategies as st

from podlight.explain.closing import compose_lines
from podlight.model.facts import Abandoned, Fact
from podlight.model.facts.pod import NodeLabels, NodeState, PodMissing, PodWarning
from podlight.model.facts.scheduler import Scheduled
from podlight.model.facts.shipping import Shipped
from podlight.model.facts.task import Ended, Started
from podlight.model.facts.usage import Usage
from podlight.model.record import MAX_PODS
from podlight.model.summary import summarize
from tests.support.facts import NOON, PodFacts, make_attempt, merge_all, summarize_pods

STORIES = [
    PodFacts().whole("deferred"),
    PodFacts().created(30).condition(31, "PodScheduled", "False").placed(32).running(35),
    PodFacts().out_of_memory(),
    PodFacts(role="operator").up(8).deleting(15).exited(16, 143).deleted(18),
    PodFacts(role="worker").up().started(9, 10).restarted(12, 1).restarted(14, 137, "OOMKilled"),
    PodFacts().created().placed().container(3, waiting={"reason": "ErrImagePull"}).deleted(9),
]
TOLD = [fact for story in STORIES for fact in story.facts]

# Few values for each field, so that facts often tie and contradict one another.
times = st.sampled_from([NOON + 7, NOON + 8, NOON + 20])
maybe_times = st.none() | times
counts = st.integers(0, 2)
figures = st.none() | counts
words = st.sampled_from(["running", "deferred", "success", "failed", "removed"])
bodies = st.one_of(
    st.builds(Started, started_at=times, executing_at=maybe_times, queue=words),
    st.builds(Ended, started_at=times, ended_at=times, state=words, signal=st.none() | st.just(9)),
    st.builds(Usage, final=st.booleans(), cpu_seconds=figures, cores=figures, oom_kills=figures),
    st.builds(Usage, peak_connections=counts, memory_bytes=figures),
    st.builds(
        Shipped,
        container=st.just("base"),
        restart=st.just(0),
        since=st.just(NOON),
        lines=counts,
        lost=st.dictionaries(st.sampled_from("ab"), counts),
        delivered=st.booleans(),
    ),
    st.builds(
        Scheduled,
        state=words,
        queued_at=maybe_times,
        started_at=maybe_times,
        heartbeat_lost=st.booleans(),
    ),
    st.builds(NodeState),
    st.builds(NodeLabels, st.dictionaries(st.sampled_from("ab"), words)),
    st.builds(PodWarning, words, words),
    st.sampled_from([PodMissing(), Abandoned(), *(fact.body for fact in TOLD)]),
)
invented = st.builds(
    Fact,
    install=st.just("airflow"),
    at=times,
    pod=st.sampled_from([None, *(story.ref for story in STORIES[:2])]),
    attempt=st.sampled_from([make_attempt(), make_attempt(), make_attempt(try_number=2), None]),
    body=bodies,
)
histories = st.builds(
    list.__add__,
    st.lists(st.sampled_from(TOLD), max_size=25),
    st.lists(invented, min_size=4, max_size=15),
)
quick = settings(derandomize=True, deadline=None, max_examples=200, database=None)


@quick
@given(histories, st.randoms(use_true_random=True))
def test_order_and_repetition_never_change_a_record(facts, random):
    again = facts + random.choices(facts, k=len(facts))
    random.shuffle(again)
    assert merge_all(again) == merge_all(facts) == merge_all(reversed(facts))


@quick
@given(histories)
def test_any_facts_give_phases_that_add_up_and_none_of_no_length(facts):
    attempts, pods = merge_all(facts)
    for record in attempts.values():
        summary = summarize(record, {uid: pods[uid] for uid in record.pods})
        assert all(one.end == following.start for one, following in pairwise(summary.timeline))
        assert all(one.end is None or one.end > one.start for one in summary.timeline)
        assert all(line.text for line in compose_lines(summary))


def test_a_sensor_with_endless_pods_keeps_a_bounded_record_in_any_order():
    pokes = [
        PodFacts(start=NOON + 60 * poke).whole("up_for_reschedule") for poke in range(MAX_PODS + 5)
    ]
    pokes.append(PodFacts(start=NOON + 60 * len(pokes)).whole())
    facts = [fact for poke in pokes for fact in poke.facts]
    (record,) = merge_all(facts)[0].values()
    assert [record] == list(merge_all(reversed(facts))[0].values())
    assert len(record.pods) == len(record.processes) == MAX_PODS
    summary = summarize_pods(*pokes)
    assert (summary.state, summary.started_at, summary.log.state) == (
        "success",
        NOON + 7,
        "unknown",
    )
