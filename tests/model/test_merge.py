from itertools import pairwise

from hypothesis import given, settings
from hypothesis import strategies as st

from podlight.explain.closing import compose_lines
from podlight.model.executions import split_executions
from podlight.model.facts import Abandoned, Fact
from podlight.model.facts.curves import UsageCurves
from podlight.model.facts.launch import Attached, Relayed
from podlight.model.facts.pod import NodeLabels, NodeState, PodMissing, PodWarning
from podlight.model.facts.scheduler import Scheduled
from podlight.model.facts.shipping import Shipped
from podlight.model.facts.stacks import Profiled, StackSampled
from podlight.model.facts.task import Ended, MemoryGrew, Started
from podlight.model.facts.usage import Usage
from podlight.model.summary import summarize
from tests.support.facts import NOON, PodFacts, make_attempt, merge_all

SOURCES = [
    PodFacts().whole("deferred"),
    PodFacts().created(30).condition(31, "PodScheduled", "False").placed(32).running(35),
    PodFacts().out_of_memory(),
    PodFacts(role="operator").up(8).deleting(15).exited(16, 143).deleted(18),
    PodFacts(role="worker").up().started(9, 10).restarted(12, 1).restarted(14, 137, "OOMKilled"),
    PodFacts().created().placed().container(3, waiting={"reason": "ErrImagePull"}).deleted(9),
]
REPORTED = [fact for pod in SOURCES for fact in pod.facts]

# Few values for each field, so that facts often tie and contradict one another.
times = st.sampled_from([NOON + 7, NOON + 8, NOON + 20])
maybe_times = st.none() | times
counts = st.integers(0, 2)
figures = st.none() | counts
words = st.sampled_from(["running", "deferred", "success", "failed", "removed"])
uids = st.sampled_from([pod.ref.uid for pod in SOURCES[2:4]])
curves = st.builds(UsageCurves, started_at=times, seconds=counts, step_seconds=counts)
bodies = st.one_of(
    curves,
    st.builds(Usage, curves=curves),
    st.builds(StackSampled, started_at=times, sampled_at=times, child=words),
    st.builds(Profiled, started_at=times, sampled_at=times, seconds=counts, cpu_seconds=counts),
    st.builds(Started, started_at=times, executing_at=maybe_times, ti_id=words),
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
        ended_at=maybe_times,
        run_started_at=maybe_times,
        heartbeat_lost=st.booleans(),
        intervention=st.sampled_from(["", "cleared", "marked_failed"]),
    ),
    st.builds(MemoryGrew, started_at=times, sampled_at=times, rss_bytes=counts),
    st.builds(Attached, namespace=st.just("airflow"), pod_uid=uids, attached_at=times),
    st.builds(Relayed, pod_uid=uids, container=st.just("base"), last_lines=st.tuples(words)),
    st.builds(NodeState),
    st.builds(NodeLabels, st.dictionaries(st.sampled_from("ab"), words)),
    st.builds(PodWarning, words, words),
    st.sampled_from([PodMissing(), Abandoned(), *(fact.body for fact in REPORTED)]),
)
invented = st.builds(
    Fact,
    install=st.just("airflow"),
    at=times,
    pod=st.sampled_from([None, *(pod.ref for pod in SOURCES[:2])]),
    attempt=st.sampled_from([make_attempt(), make_attempt(), make_attempt(try_number=2), None]),
    body=bodies,
)
histories = st.builds(
    list.__add__,
    st.lists(st.sampled_from(REPORTED), max_size=25),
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

    def pick(record):
        return {uid: pods[uid] for uid in record.pods if uid in pods}

    executions = (
        execution
        for record in attempts.values()
        for execution in split_executions(record, pick(record))
    )
    for record in executions:
        summary = summarize(record, pick(record))
        assert all(one.end == following.start for one, following in pairwise(summary.timeline))
        assert all(one.end is None or one.end > one.start for one in summary.timeline)
        assert all(line.text for line in compose_lines(summary))
