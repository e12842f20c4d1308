import pytest

from podlight.explain.attempt import describe_log
from podlight.model.facts.pod import NodeState
from tests.support.facts import PodFacts, summarize_pods


def ended():
    return PodFacts().up().started().ended().exited()


@pytest.mark.parametrize(
    ("shipped", "text"),
    [
        ({}, "Log complete: 10 lines."),
        ({"withheld": {"relayed": 4}}, "Log complete: 10 lines."),
        ({"delivered": False}, "Log still shipping."),
        ({"lost": {"spool_full": 3}}, "Log incomplete: 3 lines lost (spool full)."),
        ({"withheld": {"unmasked": 1}}, "1 line withheld, as Airflow had not masked them."),
        ({"gap": True}, "Whether the log is complete is unknown: part of it was gone"),
    ],
)
def test_what_the_agent_says_decides(shipped, text):
    assert describe_log(summarize_pods(ended().shipped(**shipped)).log).startswith(text)


def test_every_container_that_ran_must_be_accounted_for():
    story = PodFacts()
    story.pod["spec"]["initContainers"] = [{"name": "git"}]
    ran = {"terminated": {"exitCode": 0, "startedAt": "2027-01-02T12:00:03Z"}}
    story.pod["status"]["initContainerStatuses"] = [{"name": "git", "state": ran}]
    assert summarize_pods(story.whole()).log.state == "unknown"
    assert summarize_pods(story.shipped(container="git")).log.state == "complete"


def test_a_log_whose_node_vanished_is_never_complete():
    story = PodFacts().up().started().shipped().say(30, NodeState("deleted"), False)
    assert summarize_pods(story).log.state == "unknown"


def test_an_attempt_that_never_started_has_nothing_missing():
    assert summarize_pods(PodFacts().created().deleted(600)).log.state == "empty"
