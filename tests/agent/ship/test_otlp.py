"""A real agent against each of an OTLP receiver's replies."""

from tests.servers.otlp import OtlpReceiver, otlp_failure
from tests.support.node import attempt
from tests.support.waiting import wait_for

NUMBERS = [f"line {number}" for number in range(300)]


def test_failures_and_a_size_limit_lose_nothing_and_an_invalid_pod_costs_only_itself(node):
    with OtlpReceiver() as receiver:
        receiver.faults += map(otlp_failure, (429, 503, 401))
        receiver.max_request_bytes, receiver.poison = 4000, "poison"
        logs = {"first": NUMBERS, "bad": ["poison"], "last": ["hello"]}
        for name, lines in logs.items():
            log = node.task(name)
            log.print(*lines)
            node.finish(log)
        agent = node.start(otlp={"url": receiver.url})
        lost = {name: node.facts.delivered(attempt(name)).lost for name in logs}
        assert lost == {"first": {}, "bad": {"refused": 1}, "last": {}}
        assert receiver.lines(task_id="first") == NUMBERS
        assert receiver.lines(task_id="last") == ["hello"]
        assert {413, 400} <= set(receiver.statuses)
        assert receiver.forbidden_retries == 0
        wait_for(lambda: "a record is invalid" in agent.output(), "the reason")
