import msgspec
from msgspec.structs import astuple, replace

from podlight.ledger.stored import decode_attempt, decode_pod, encode_attempt, encode_pod
from podlight.model.archive import archive_oldest
from podlight.model.attempt import LAUNCH_ANNOTATION
from podlight.model.facts import Abandoned
from podlight.model.facts.curves import UsageCurves
from podlight.model.facts.pod import Exit, NodeLabels, NodeState, PodMissing, PodWarning
from podlight.model.facts.usage import Usage
from podlight.model.record import LaunchClaim
from tests.support.facts import NOON, PodFacts, make_attempt, merge_all


def test_every_field_of_an_attempt_is_stored():
    sources = [PodFacts(start=NOON + 60 * poke).whole() for poke in range(40)]
    sources[0].row(1, "queued").without_pod(2, Abandoned()).without_pod(
        3, Usage(peak_connections=2)
    )
    attempts, pods = merge_all(fact for one in sources for fact in one.facts)
    record, _ = archive_oldest(attempts[make_attempt()], pods)
    record = replace(record, execution=1, superseded_at=NOON, truncated=True)

    assert all(astuple(record)), "give the new field a value here"
    assert decode_attempt(encode_attempt(record)) == record


def test_every_field_of_a_pod_is_stored():
    pod = PodFacts(**{LAUNCH_ANNOTATION: "a"}).created().condition(1, "PodScheduled", "False")
    pod.started().grew(8, 1).attaches(8, pod).relays(9, pod).deleting(9).deleted(10).used(
        oom_kills=1, curves=UsageCurves(started_at=NOON, seconds=4, step_seconds=2)
    )
    for body in (PodMissing(), PodWarning("a", "b"), NodeState("ready"), NodeLabels({"a": "b"})):
        pod.say(11, body)
    claim = LaunchClaim(NOON, "airflow", pod.attempt, "airflow")
    record = replace(merge_all(pod.facts)[1][pod.ref.uid], launcher=claim, exits=(Exit(1),))

    assert all(astuple(record)), "give the new field a value here"
    assert decode_pod(encode_pod(record)) == record


def test_a_first_form_that_had_dropped_pods_gets_its_first_one_back():
    pods = {f"uid-{number}": NOON for number in range(1, 101)}
    processes = [(NOON, "uid-0", None, None)]
    first_form = ["airflow", make_attempt(), NOON, NOON, pods, processes, [], None, 0, 0, 8]
    record = decode_attempt(msgspec.msgpack.encode(first_form))

    assert (record.truncated, "uid-0" in record.pods, list(record.connection_peaks)) == (
        True,
        True,
        [8],
    )
