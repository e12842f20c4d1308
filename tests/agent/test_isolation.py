"""What one pod prints or claims costs only that pod."""

import time
from concurrent.futures import ThreadPoolExecutor

import msgspec
import pytest

from podlight.agent import pipeline, reader, recorder
from podlight.agent.lines.assembly import Assembly
from podlight.agent.logs import policy
from podlight.agent.node import LocalNode
from podlight.agent.ship.manager import connect
from podlight.config.settings import Settings
from podlight.kube.pod import Pod
from podlight.kube.watch import Changed
from podlight.model.attempt import ATTEMPT_ANNOTATION
from podlight.model.facts.shipping import Shipped
from podlight.model.facts.task import Ended, Started
from podlight.model.metrics import agent as metrics
from tests.support.node import WORKER, attempt, framed
from tests.support.waiting import wait_for


class InProcessAgent:
    """The agent's pipeline in this process, so that a test can set its time and make it fail."""

    def __init__(self, node, loki, *logs):
        self.now = time.time()
        settings = msgspec.convert(node.config(loki={"url": loki.url}), Settings)
        self.node = LocalNode(settings, node.folder, lambda: None, lambda now: now)
        for log in logs:
            self.node.post(Changed(msgspec.convert(log.pod, Pod)))
        self.node.update(self.now, True)
        self.pipeline = pipeline.Pipeline(
            settings, node.folder, "boot", self.node, lambda id: connect(settings, id), self.now
        )

    def run_until(self, condition, seconds=0.1):
        def step():
            self.now += seconds
            self.node.update(self.now, True)
            with ThreadPoolExecutor(2) as executor:
                self.pipeline.step(self.now, executor, lambda _: None)
            return condition()

        wait_for(step)

    def count(self, metric, *labels):
        samples = self.node.counters.samples()
        return sum(
            n for one, found, n in samples if one is metric and found[: len(labels)] == labels
        )


def fail_on(monkeypatch, owner, name, is_hit):
    original = getattr(owner, name)

    def failing(*arguments):
        if is_hit(*arguments):
            raise ZeroDivisionError("unexpected")
        return original(*arguments)

    monkeypatch.setattr(owner, name, failing)


def test_absurd_annotations_heads_and_facts_stop_nothing(node, loki):
    node.task("digits", annotations={"try_number": "9" * 25}).print("from digits")
    node.task("nested", annotations={ATTEMPT_ANNOTATION: "[" * 2000}).print("from nested")
    heads = [
        '@podlight1 line ["a","b","c",-1,1,"",' + "[" * 2000 + "\tx",
        '@podlight1 line ["a","b","c",-1,' + "9" * 25 + ',""]\tx',
        f"@podlight1 piece {'n' * 5000} 0 2\tx|",
    ]
    facts = ['{"type":"started","x":' + "[" * 2000, Started(started_at=1, max_tries=10**25), "{"]
    node.pod("worker", WORKER).print(*heads, *(framed("fact", attempt("a"), one) for one in facts))
    node.task("good").print("fine")
    agent = node.start(loki={"url": loki.url})

    wait_for(lambda: sorted(loki.lines()) == [*sorted(heads), "fine", "from digits", "from nested"])
    assert (agent.metric("invalid_facts_total"), agent.metric("errors_total")) == (3, 0)
    agent.stop()
    assert not node.facts.of(Started)


@pytest.mark.parametrize("stage", ["parse", "assemble"])
def test_an_unexpected_error_in_a_log_is_a_gap_in_that_log(node, loki, monkeypatch, caplog, stage):
    if stage == "parse":
        fail_on(monkeypatch, reader, "parse_chunks", lambda chunks: b"boom" in b"".join(chunks))
    else:
        fail_on(monkeypatch, Assembly, "feed", lambda _, lines, *rest: lines.text(0) == b"boom")
    bad, good = node.task("bad"), node.task("good")
    bad.print("boom")
    good.print("fine")
    agent = InProcessAgent(node, loki, bad, good)
    agent.run_until(loki.lines)
    bad.print("later")
    agent.run_until(lambda: loki.lines() == ["fine", "later"] and len(node.facts.of(Shipped)) > 1)

    assert {fact.pod.name for fact in node.facts.of(Shipped) if fact.body.gap} == {"bad"}
    assert agent.count(metrics.ERRORS, "log") == 1
    assert "airflow/bad, container base" in caplog.text


def test_an_unexpected_error_in_a_pod_or_a_fact_costs_only_that_one(node, loki, monkeypatch):
    fail_on(monkeypatch, policy, "choose_for_pod", lambda *all: all[2].pod == "bad")
    fail_on(monkeypatch, recorder, "parse_fact", lambda payload: b"started" in payload[:20])
    bad, good = node.task("bad"), node.task("good")
    bodies = Started(started_at=1), Ended(started_at=1, ended_at=2, state="success")
    good.print("fine", *(framed("fact", attempt("good"), body) for body in bodies))
    agent = InProcessAgent(node, loki, bad, good)
    agent.run_until(lambda: loki.lines() == ["fine"] and node.facts.of(Ended))
    assert agent.count(metrics.ERRORS, "fact") == agent.count(metrics.ERRORS, "pod") == 1


def test_unfinished_records_are_bounded_at_the_cost_of_who_holds_most(node, loki, monkeypatch):
    monkeypatch.setattr(reader, "MAX_UNFINISHED_BYTES", 100_000)
    floods, quiet = [node.pod(f"flood-{n}", WORKER) for n in range(3)], node.pod("quiet", WORKER)
    quiet.print("@podlight1 piece q 0 2\tfirst half, |")
    for log in floods:
        log.print(*(f"@podlight1 piece {n} 0 9\t{'x' * 4000}|" for n in range(20)))
    agent = InProcessAgent(node, loki, quiet, *floods)
    agent.run_until(lambda: len(loki.entries) == 40, seconds=0.01)
    assert 80_000 < sum(log.held_bytes() for log in agent.node.logs) <= 100_000
    quiet.print("@podlight1 piece q 1 2\tsecond half|")
    agent.run_until(lambda: loki.lines(pod="quiet") == ["first half, second half"])


def test_lines_of_attempts_past_a_consoles_limit_are_the_consoles_own(node, loki, monkeypatch):
    monkeypatch.setattr(recorder, "MAX_OPEN_ATTEMPTS", 2)
    log = node.pod("worker", WORKER)
    agent = InProcessAgent(node, loki, log)
    for names, total in (("ab", 2), ("ca", 4)):
        log.print(*(framed("line", attempt(name), name) for name in names))
        agent.run_until(lambda total=total: len(loki.entries) == total)
    assert (loki.lines(task_id="a"), loki.lines(component="worker")) == (["a", "a"], ["c"])


def test_the_series_of_a_deleted_namespace_are_dropped(node, loki):
    brief, lasting = node.task("load", "brief"), node.task("load", "lasting")
    for log in (brief, lasting):
        log.print("line")
    agent = InProcessAgent(node, loki, brief, lasting)
    agent.run_until(lambda: agent.count(metrics.LINES_SENT, "brief"))
    brief.delete()
    agent.run_until(lambda: "brief" not in str(agent.node.counters.samples()), seconds=100)
    assert agent.count(metrics.LINES_READ, "lasting") == 1
