import json
from typing import get_args

import pytest
from msgspec.structs import replace

from podlight.explain.fields import decode_attempts, encode_attempts, name_fields
from podlight.model.cause import Cause, CauseKind
from podlight.model.query import AttemptList
from podlight.model.timeline import Phase, PhaseName
from tests.support.facts import PodFacts, summarize_pods

# All that the first release's client accepts.
V1_CAUSES = {
    *("exception", "timeout", "oom_killed", "oom_child", "killed", "exit_code", "evicted"),
    *("preempted", "node_lost", "deadline", "pod_deleted", "start_error", "heartbeat_lost"),
    *("stopped", "unschedulable", "image_pull", "missing_volume", "missing_secret", "unknown"),
}
V1_PHASES = {
    *("run_delay", "upstream", "scheduled", "queued", "unscheduled", "pull_and_init", "boot"),
    *("execution", "deferred", "teardown"),
}


def test_the_api_has_every_name_of_json_and_keeps_its_arrays():
    summary = summarize_pods(PodFacts(name="pod").whole())
    (fields,) = json.loads(encode_attempts(AttemptList([summary])))["attempts"]
    assert fields.keys() > name_fields(summary).keys()
    assert (fields["dag_id"], fields["try_number"], fields["duration_seconds"]) == ("etl", 1, 13)
    assert fields["attempt"] == ["etl", "load", "r1", -1, 1, ""]
    assert fields["stays"][0]["pod"][1] == fields["stays"][0]["pod_name"] == "pod"


@pytest.mark.parametrize("kind", get_args(CauseKind))
def test_an_old_client_gets_values_that_it_knows_and_a_new_one_the_exact_ones(kind):
    timeline = tuple(Phase(name, 0, 1) for name in get_args(PhaseName))
    summary = summarize_pods(PodFacts().whole())
    found = AttemptList([replace(summary, cause=Cause(kind, ""), timeline=timeline)])
    (fields,) = json.loads(data := encode_attempts(found))["attempts"]
    assert fields["cause"]["kind"] in V1_CAUSES
    assert {phase["name"] for phase in fields["timeline"]} == V1_PHASES
    assert decode_attempts(data) == found
