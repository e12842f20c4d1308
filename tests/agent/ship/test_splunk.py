"""A real agent against each of Splunk's replies, and the fields that existing searches use."""

import pytest

from podlight.stores.splunk import BLANK
from tests.servers.splunk import hec_reply
from tests.support.node import attempt
from tests.support.waiting import wait_for

NUMBERS = [f"line {number}" for number in range(100)]


def hec(splunk, **changes):
    return {"url": splunk.url, "token": splunk.token, **changes}


def test_only_the_invalid_event_is_dropped_and_blank_ones_are_kept(node, splunk):
    splunk.poison = "poison"
    splunk.faults += [hec_reply(503, 9, event=1), hec_reply(429, 26)]
    agent = node.start(splunk=hec(splunk))
    log = node.task("load")
    log.print("poison first", "a", "", " \t", "poison again", "b")
    node.finish(log)
    shipped = node.facts.delivered(attempt("load"))
    assert splunk.lines() == ["a", BLANK, f" \t{BLANK}", "b"]
    assert agent.metric("lines_lost_total", reason="refused") == 2
    assert shipped.lost == {"refused": 2}


@pytest.mark.parametrize("cloud", [False, True])
def test_an_oversize_request_is_split(node, splunk, cloud):
    splunk.max_request_bytes, splunk.cloud = 20_000, cloud
    node.task("load").print(*NUMBERS)
    node.start(splunk=hec(splunk))
    wait_for(lambda: len(splunk.entries) >= len(NUMBERS), "every line")
    assert splunk.lines() == NUMBERS
    assert splunk.statuses[0] == (400 if cloud else 413)


def test_lines_stay_in_the_spool_until_the_indexers_acknowledge_them(node, splunk):
    splunk.ack, splunk.indexing = True, False
    agent = node.start(splunk=hec(splunk, ack=True))
    node.task("load").print(*NUMBERS)
    wait_for(lambda: len(splunk.statuses) >= 2, "the events and a poll")
    assert agent.metric("lines_sent_total", store="splunk") == 0
    agent.kill()
    splunk.restart()
    splunk.indexing = True
    agent = node.start(splunk=hec(splunk, ack=True))
    wait_for(lambda: agent.metric("lines_sent_total", store="splunk") == len(NUMBERS))
    assert splunk.lines() == NUMBERS


def test_a_pod_chooses_its_sourcetype_and_only_an_allowed_index(node, splunk):
    splunk.indexes |= {"own", "audit", "theirs"}
    node.start(splunk=hec(splunk, index="own", allowed_indexes=["audit"]))
    notes = {"splunk.com/index": "audit", "splunk.com/sourcetype": "airflow:task"}
    node.task("allowed", annotations=notes).print("allowed")
    node.task("greedy", annotations={"splunk.com/index": "theirs"}).print("greedy")
    wait_for(lambda: len(splunk.entries) == 2, "both lines")
    assert {
        one.line: (one.fields["index"], one.fields["sourcetype"]) for one in splunk.entries
    } == {
        "allowed": ("audit", "airflow:task"),
        "greedy": ("own", "kube:container:base"),
    }


def test_events_have_the_fields_of_splunks_own_charts(node, splunk):
    settings = hec(splunk, container_details=True, field_names=["otel", "connect"])
    node.start(splunk=settings, cluster="prod")
    log = node.task("load", known=False)
    log.pod["metadata"]["labels"]["app"] = "billing"
    status = {"name": "base", "image": "airflow:3", "containerID": "containerd://c0ffee"}
    log.pod["status"]["containerStatuses"] = [status]
    node.api.put(log.pod)
    log.print("hello")
    (entry,) = wait_for(splunk.find, "the line")
    uid = log.pod["metadata"]["uid"]
    both_names = {
        ("cluster_name", "k8s.cluster.name"): "prod",
        ("namespace", "k8s.namespace.name"): "airflow",
        ("pod", "k8s.pod.name"): "load",
        ("pod_uid", "k8s.pod.uid"): uid,
        ("container_name", "k8s.container.name"): "base",
        ("label_app", "k8s.pod.labels.app"): "billing",
        ("container_id", "container.id"): "c0ffee",
        ("host", "k8s.node.name"): "node-1",
        ("container.image.name",): "airflow",
        ("container.image.tag",): "3",
        ("source",): f"/var/log/pods/airflow_load_{uid}/base/0.log",
    }
    wanted = {name: value for names, value in both_names.items() for name in names}
    assert {name: entry.fields.get(name) for name in wanted} == wanted


def test_a_bad_index_holds_up_no_other_install_and_its_correction_delivers_all(node, splunk):
    def installs(index):
        return {"bad": {"splunk": hec(splunk, index=index)}, "good": {"splunk": hec(splunk)}}

    agent = node.start(installs=installs("typo"))
    log = node.task("load", "bad")
    log.print(*NUMBERS)
    wait_for(lambda: agent.metric("send_errors_total", install="bad", reason="rejected"))
    node.delete(log)
    node.task("other", "good").print("hello")
    assert wait_for(splunk.lines) == ["hello"]
    assert "must allow the index" in agent.output()
    agent.kill()

    splunk.indexes.add("right")
    node.start(installs=installs("right"))
    wait_for(lambda: splunk.lines(index="right") == NUMBERS, "the lines that waited")
