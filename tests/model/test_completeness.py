import pytest

from podlight.explain.attempt import describe_log
from podlight.model.attempt import LAUNCH_ANNOTATION
from podlight.model.facts.pod import NodeState
from tests.support.facts import PodFacts, summarize_pods


def ended():
    return PodFacts().up().started().ended().exited()


@pytest.mark.parametrize(
    ("shipped", "text"),
    [
        ({}, "Log complete: 10 lines."),
        ({"withheld": {"sidecar": 4}}, "Log complete: 10 lines."),
        ({"delivered": False}, "Log still shipping."),
        ({"lost": {"spool_full": 3}}, "Log incomplete: 3 lines lost (spool full)."),
        ({"withheld": {"unmasked": 1}}, "1 line withheld, as Airflow had not masked them."),
        ({"gap": True}, "Whether the log is complete is unknown: part of it was gone"),
    ],
)
def test_what_the_agent_says_decides(shipped, text):
    assert describe_log(summarize_pods(ended().shipped(**shipped)).log).startswith(text)


def test_every_container_that_ran_must_be_accounted_for():
    pod = PodFacts()
    pod.pod["spec"]["initContainers"] = [{"name": "git"}]
    ran = {"terminated": {"exitCode": 0, "startedAt": "2027-01-02T12:00:03Z"}}
    pod.pod["status"]["initContainerStatuses"] = [{"name": "git", "state": ran}]
    assert summarize_pods(pod.whole()).log.state == "unknown"
    assert summarize_pods(pod.shipped(container="git")).log.state == "complete"


def test_a_log_whose_node_vanished_is_never_complete():
    pod = PodFacts().up().started().shipped().say(30, NodeState("deleted"), False)
    assert summarize_pods(pod).log.state == "unknown"


def test_an_attempt_that_never_started_has_nothing_missing():
    assert summarize_pods(PodFacts().created().deleted(600)).log.state == "empty"


def test_a_sidecars_withheld_lines_are_named_apart():
    log = summarize_pods(ended().shipped().shipped(container="dbt", withheld={"sidecar": 12})).log
    assert (log.state, log.withheld, log.withheld_sidecars) == ("complete", 0, {"dbt": 12})


def relayed_pod(end=18, **annotations):
    pod = PodFacts(role="operator", **annotations).up(8).exited(end)
    return pod.shipped(lines=0, withheld={"relayed": 4})


def test_lines_left_to_an_operator_are_complete_only_with_its_proof():
    first, second = (relayed_pod(**{LAUNCH_ANNOTATION: "a"}) for _ in range(2))
    launcher = PodFacts().whole().relays(19, first)
    assert summarize_pods(launcher, first).log.state == "complete"
    log = summarize_pods(launcher, first, second).log
    assert (log.state, "was to copy 4 lines" in log.doubt) == ("unknown", True)


def test_an_older_plugin_is_believed_only_for_one_pod_that_it_outlived():
    def judge(launcher, *pods):
        return summarize_pods(launcher, *pods).log.state

    assert judge(PodFacts().whole(), relayed_pod()) == "complete"
    assert judge(PodFacts().whole(), relayed_pod(), relayed_pod()) == "unknown"
    assert judge(PodFacts().whole("failed", signal=9), relayed_pod()) == "unknown"
    assert judge(PodFacts().whole("failed"), relayed_pod(end=40)) == "unknown"
