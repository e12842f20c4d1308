"""A real agent against each of Loki's replies."""

import time

from tests.servers.store import Fault
from tests.support.node import attempt, records
from tests.support.waiting import wait_for

MINUTE = 60 * 10**9
NUMBERS = [f"line {number}" for number in range(300)]


def test_no_failure_loses_or_reorders_a_line(node, loki):
    agent = node.start(loki={"url": loki.url})
    log = node.task("load")
    faults = [
        (Fault(260, b"ingestion blocked for user fake"), "blocked"),
        (Fault(400, b"snappy: corrupt input"), "rejected"),
        (Fault(401, b"invalid token"), "credentials"),
        (Fault(401, b"no org id"), "tenant"),
        (Fault(404), "rejected"),
        (Fault(429, b"Per stream rate limit exceeded", stored=True), "rate_limited"),
        (Fault(503), "server_error"),
        (Fault(0, stored=True), "unreachable"),
    ]
    for count, (fault, reason) in enumerate(faults, 1):
        errors = agent.metric("send_errors_total", reason=reason)
        loki.faults.append(fault)
        log.print(NUMBERS[count - 1])
        wait_for(lambda: agent.metric("lines_sent_total", store="loki") == count, reason)  # noqa: B023
        assert agent.metric("send_errors_total", reason=reason) == errors + 1
    assert loki.lines() == NUMBERS[: len(faults)]
    assert agent.metric("lines_lost_total") == 0


def test_a_missing_tenant_is_named(node, loki):
    loki.needs_tenant = True
    agent = node.start(loki={"url": loki.url})
    node.task("load").print("hello")
    wait_for(lambda: "the tenant is missing: set loki.tenant" in agent.output(), "the advice")


def test_a_partial_400_is_counted_and_not_sent_again(node, loki):
    loki.max_line_bytes = 100
    agent = node.start(loki={"url": loki.url})
    log = node.task("load")
    log.print("before", "x" * 200, "y" * 200, "after")
    node.finish(log)
    shipped = node.facts.delivered(attempt("load"))
    assert (loki.lines(), loki.statuses) == (["before", "after"], [400])
    assert agent.metric("lines_lost_total", reason="refused") == 2
    assert shipped.lost == {"refused": 2}


def test_a_push_that_is_too_large_for_the_gateway_or_the_burst_is_split(node, loki):
    loki.max_request_bytes, loki.burst_bytes, loki.rate = 30_000, 10_000, 5000
    node.task("load").print(*NUMBERS)
    node.start(loki={"url": loki.url})
    wait_for(lambda: len(loki.entries) == len(NUMBERS), "every line")
    assert loki.lines() == NUMBERS
    assert {500, 429} <= set(loki.statuses)


def test_a_three_hour_backlog_of_several_pods_is_not_refused_for_its_order(node, loki):
    loki.outage = Fault(503)
    node.start(loki={"url": loki.url}).stop()
    now = time.time_ns()
    # One pod is busy from the start, one is recent and one spans it all with few lines.
    minutes = {"busy": [180 - at / 100 for at in range(18_000)], "recent": [2, 1], "rare": [179, 0]}
    for name, ages in minutes.items():
        lines = (records(f"{name} {age:200}", now - int(age * MINUTE)) for age in ages)
        node.task(name).write(b"".join(lines))
    loki.outage = None
    node.start(loki={"url": loki.url})
    wait_for(lambda: len(loki.entries) + loki.refused.total() == 18_004, "the backlog")
    assert not loki.refused


def test_one_installs_rate_limit_holds_up_no_other(node, loki):
    loki.limited.add("noisy")
    installs = {name: {"loki": {"url": loki.url, "tenant": name}} for name in ("noisy", "quiet")}
    agent = node.start(installs=installs)
    node.task("flood", "noisy").print(*NUMBERS)
    wait_for(lambda: agent.metric("send_errors_total", install="noisy", reason="rate_limited"))
    node.task("load", "quiet").print("hello")
    assert wait_for(loki.lines) == ["hello"]
    loki.limited.clear()
    wait_for(lambda: loki.lines(tenant="noisy") == NUMBERS, "the lines that waited")
