"""A real agent process decides which pods ship, where to, and as whose lines."""

import msgspec
import pytest

from podlight.model.attempt import ATTEMPT_ANNOTATION, RELAYED_ANNOTATION
from podlight.model.facts.launch import Launched, Relayed
from podlight.model.facts.shipping import Shipped
from podlight.model.facts.stacks import StackFrame, StackSampled, ThreadStack
from podlight.model.facts.task import Ended, Started
from tests.support.node import SCHEDULER, WORKER, PodLog, attempt, framed
from tests.support.waiting import wait_for

OPERATOR = {"kubernetes_pod_operator": "True"}


def operator_pod(node, name, **notes):
    notes[ATTEMPT_ANNOTATION] = msgspec.json.encode(attempt(name)).decode()
    return node.pod(name, OPERATOR, notes=notes)


def test_by_default_only_airflows_pods_ship(node, loki):
    node.pod("shop", {"app": "shop"}).print(framed("hello", attempt("forged"), ""), "a stranger")
    node.pod("redis", {"tier": "airflow", "component": "redis"}).print("a stranger")
    node.pod("worker-0", WORKER).print("a component")
    node.task("load").print("a task")
    agent = node.start(loki={"url": loki.url})
    wait_for(lambda: len(loki.entries) == 2)
    agent.stop()

    assert {(entry.line, entry.fields["component"]) for entry in loki.entries} == {
        ("a component", "worker"),
        ("a task", "task"),
    }
    assert {fact.pod.name for fact in node.facts.facts} == {"worker-0", "load"}


def test_each_install_reaches_its_own_store_alone(node, loki, splunk):
    for namespace in ("pay", "pay-jobs", "ads", "unlisted"):
        node.task("same", namespace).print(f"in {namespace}")
    installs = {
        "payments": {"namespaces": ["pay", "pay-jobs"]},
        "ads": {"splunk": {"url": splunk.url, "token": "hec-token"}},
    }
    agent = node.start(loki={"url": loki.url}, installs=installs, only_installs=list(installs))
    wait_for(lambda: len(loki.entries + splunk.entries) == 3)
    agent.stop()

    assert sorted(loki.lines(install="payments")) == ["in pay", "in pay-jobs"]
    assert splunk.lines(install="ads", **attempt("same").fields()) == ["in ads"]
    assert len(loki.entries + splunk.entries) == 3


def test_one_installs_missing_secret_holds_up_only_that_install(node, loki, splunk, tmp_path):
    node.task("load", "ads").print("waited")
    node.task("load", "pay").print("shipped")
    ads = {"splunk": {"url": splunk.url, "token_file": str(tmp_path / "token")}}
    agent = node.start(loki={"url": loki.url}, installs={"pay": {}, "ads": ads})
    wait_for(lambda: loki.lines() == ["shipped"] and "cannot read the secret" in agent.output())
    (tmp_path / "token").write_text("hec-token\n")
    wait_for(lambda: splunk.lines() == ["waited"])


def test_rules_include_and_exclude_pods(node, loki):
    node.pod("etl", {"app": "etl-loader"}).print("included")
    node.task("noisy", annotations={"logs": "off"}).print("excluded")
    node.task("sandbox", "test-1").print("excluded")
    node.task("plain").print("a task")
    rules = {
        "include": [{"labels": {"app": "etl-*"}}],
        "exclude": [{"annotations": {"logs": "off"}}, {"namespaces": ["test-*"]}],
    }
    agent = node.start(loki={"url": loki.url}, agent=rules)
    wait_for(lambda: len(loki.entries) == 2)
    agent.stop()
    assert sorted(loki.lines()) == ["a task", "included"]


@pytest.mark.parametrize(
    "without",
    [{"only_installs": ["other"]}, {"agent": {"exclude": [{"annotations": {"logs": "off"}}]}}],
)
def test_a_log_that_is_collected_again_goes_on_where_it_stopped(node, splunk, without):
    store = {"url": splunk.url, "token": splunk.token}
    log, witness = node.task("load", annotations={"logs": "off"}), node.task("witness", "other")
    for number, settings in enumerate([{}, without, {}]):
        log.print(f"line {number}")
        witness.print("seen")
        agent = node.start(splunk=store, **settings)
        wait_for(lambda: len(splunk.lines(namespace="other")) > number)  # noqa: B023
        agent.stop()
        assert len(splunk.lines(namespace="airflow")) == (1, 1, 3)[number]
    assert splunk.lines(namespace="airflow") == ["line 0", "line 1", "line 2"]


def test_patterns_are_redacted_in_lines_and_facts(node, loki):
    ended = Ended(started_at=1, ended_at=2, state="failed", error="bad card 4111-1111")
    node.task("pay").print("card 4111-1111, 4222-2222", framed("fact", attempt("pay"), ended))
    node.start(loki={"url": loki.url}, agent={"redact": [r"\d{4}-\d{4}"]})
    wait_for(lambda: loki.lines() == ["card ***, ***"])
    assert wait_for(lambda: node.facts.of(Ended))[0].body.error == "bad card ***"


def test_patterns_are_redacted_in_the_names_and_the_address_of_a_stack(node, loki):
    thread = ThreadStack((StackFrame("pay_4111", "pay.py", 4111),))
    times = {"started_at": 1, "sampled_at": 2}
    stack = StackSampled(**times, reason="silent", threads=(thread,), address="10.0.0.1:4111")
    node.task("pay").print(framed("fact", attempt("pay"), stack))
    node.start(loki={"url": loki.url}, agent={"redact": ["4111|silent"]})
    body = wait_for(lambda: node.facts.of(StackSampled))[0].body
    assert body.threads[0].frames == (StackFrame("pay_***", "pay.py", 4111),)
    assert (body.address, body.reason) == ("10.0.0.1:***", "silent")


def test_consoles_that_bypass_the_masker_are_withheld_counted_and_explained(node, loki):
    logs = [
        node.task("old", version="2.11.2"),
        node.pod("scheduler-0", SCHEDULER),
        operator_pod(node, "child"),
        node.pod("worker-0", WORKER),
        node.pod("worker-1", WORKER),
    ]
    logs[3].pod["spec"]["containers"][0]["image"] = "apache/airflow:slim-2.11.2"
    logs[4].pod["spec"]["containers"][0]["image"] = "example.com/data/airflow:3.0"
    PodLog(node.logs_dir, logs[1].pod, "git-sync").print("a sidecar")
    for log in logs:
        log.print("hunter2", "hunter2")
        node.finish(log)
    agent = node.start(loki={"url": loki.url})

    assert node.facts.delivered(attempt("old")).withheld == {"unmasked": 2}
    assert node.facts.delivered(attempt("child")).withheld == {"unmasked": 2}
    wait_for(lambda: agent.metric("lines_withheld_total", reason="unmasked") == 10)
    assert loki.lines() == ["a sidecar"]
    assert agent.output().count("ship_unmasked") == 5


def test_they_ship_from_their_first_line_once_the_plugin_announces_itself(node, loki):
    agent = node.start(loki={"url": loki.url})
    old, scheduler = node.task("old", version="2.11.2"), node.pod("scheduler-0", SCHEDULER)
    for log in (old, scheduler):
        log.print("booting")
    wait_for(lambda: agent.metric("logs", state="waiting") == 2)
    old.print(framed("hello", attempt("old"), ""))
    scheduler.print(framed("hello", None, "scheduler"))
    wait_for(lambda: loki.lines() == ["booting", "booting"])


def test_ship_unmasked_ships_them_but_never_a_relayed_copy(node, loki):
    node.task("old", version="2.11.2").print("old")
    operator_pod(node, "child").print("child")
    relayed = operator_pod(node, "relayed", **{RELAYED_ANNOTATION: "base"})
    relayed.print("twice")
    node.finish(relayed)
    node.start(loki={"url": loki.url}, ship_unmasked=True)

    assert node.facts.delivered(attempt("relayed")).withheld == {"relayed": 1}
    assert sorted(loki.lines()) == ["child", "old"]


def test_without_kubernetes_a_shared_console_gives_lines_and_facts_by_attempt(node, loki):
    one, two = attempt("one"), attempt("two")
    node.pod("scheduler-0", {}, "team-a", known=False).print(
        framed("hello", None, "scheduler"),
        framed("fact", one, Started(started_at=1)),
        framed("line", one, "first"),
        framed("line", two, "other"),
        "its own",
        framed("line", one, "second"),
        framed("fact", one, '{"type": "shipped", "container": "", "restart": 0, "since": 0}'),
        framed("fact", one, Ended(started_at=1, ended_at=2, state="success")),
    )
    node.start(loki={"url": loki.url}, kubernetes=False)

    assert node.facts.delivered(one).lines == 2
    assert loki.lines(component="task", **one.fields()) == ["first", "second"]
    assert loki.lines(component="task", **two.fields()) == ["other"]
    assert loki.lines(component="scheduler") == ["its own"]
    (ended,) = node.facts.of(Ended)
    assert (ended.install, ended.attempt, ended.pod.name) == ("team-a", one, "scheduler-0")
    assert all(fact.body.since for fact in node.facts.facts if hasattr(fact.body, "since"))


def with_containers(node, log, *names):
    """Give a pod these containers, in this order, and have each print its own name."""
    image = log.pod["spec"]["containers"][0]["image"]
    log.pod["spec"]["containers"] = [{"name": name, "image": image} for name in names]
    node.finish(log)
    for name in names:
        PodLog(node.logs_dir, log.pod, name).print(name)


def test_a_tasks_sidecars_are_withheld_unless_well_known_or_named(node, loki):
    with_containers(node, node.task("load"), "istio-proxy", "dbt", "base", "vault-agent")
    with_containers(node, operator_pod(node, "child"), "linkerd-proxy", "base", "helper")
    agent = node.start(loki={"url": loki.url}, ship_unmasked=["vault-*"])

    def withheld():
        bodies = [fact.body for fact in node.facts.of(Shipped) if fact.body.delivered]
        return len(bodies) == 7 and {one.container: one.withheld for one in bodies if one.withheld}

    assert wait_for(withheld) == {
        "dbt": {"sidecar": 1},
        "helper": {"sidecar": 1},
        "base": {"unmasked": 1},
    }
    assert sorted(loki.lines()) == ["base", "istio-proxy", "linkerd-proxy", "vault-agent"]
    assert agent.output().count("install the plugin") == 1


def test_a_worker_is_withheld_though_a_mesh_proxy_comes_first(node, loki):
    log = node.pod("worker-0", WORKER, container="worker")
    log.pod["spec"]["containers"][0]["image"] = "apache/airflow:2.11.0"
    with_containers(node, log, "linkerd-proxy", "worker")
    agent = node.start(loki={"url": loki.url})
    wait_for(lambda: agent.metric("lines_withheld_total", reason="unmasked") and loki.lines())
    assert loki.lines() == ["linkerd-proxy"]


def test_airflows_api_token_is_masked_where_the_plugin_is_missing(node, loki):
    line = """{"event":"Executing workload","workload":"ExecuteTask(token='%s', ti=...)"}"""
    token = "eyJhbGciOiJIUzUxMiIsInR5cCI6IkpXVCJ9.eyJzdWIiOiIwMTljOTEyZSJ9.rS5py-iaK7_SjB5w"
    for log in (node.task("load", version="3.1.8"), node.pod("worker-0", WORKER)):
        log.print(line % token)
    node.start(loki={"url": loki.url})
    wait_for(lambda: loki.lines() == [line % "***"] * 2)


def test_facts_about_launched_pods_are_passed_on_redacted_and_open_no_segment(node, loki):
    launched = Launched(launch_id="1234-5678", namespace="jobs", launched_at=1)
    relayed = Relayed(pod_uid="uid", container="base", last_lines=("card 1234-5678",))
    log = node.pod("scheduler-0", SCHEDULER)
    log.print(*(framed("fact", attempt("load"), body) for body in (launched, relayed)))
    agent = node.start(loki={"url": loki.url}, agent={"redact": [r"\d{4}-\d{4}"]})
    assert wait_for(lambda: node.facts.of(Relayed))[0].body.last_lines == ("card ***",)
    agent.stop()
    assert [fact.body for fact in node.facts.of(Launched, attempt("load"))] == [launched]
    assert not node.facts.of(Shipped)


def test_a_namespace_without_a_store_is_not_called_delivered(node, loki):
    for namespace in ("pay", "storeless"):
        (log := node.task(namespace, namespace)).print(namespace)
        node.finish(log)
    agent = node.start(installs={"pay": {"loki": {"url": loki.url}}})
    node.facts.delivered(attempt("pay"))
    agent.stop()
    assert (loki.lines(), node.facts.of(Shipped, attempt("storeless"))) == (["pay"], [])
