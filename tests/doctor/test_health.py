from contextlib import ExitStack

import pytest

from podlight.doctor import health
from podlight.doctor.health import diagnose_agent, diagnose_exporter
from podlight.model.metrics import agent, exporter, usage
from podlight.net.exposition import render
from tests.support.loopback import LoopbackServer
from tests.support.waiting import free_port

HEALTHY = {
    "agent": [(agent.PROBLEMS, ("inotify",), 0), (agent.LAG, ("ads", "loki"), 3)],
    "exporter": [(exporter.WATCH_UP, ("nodes",), 1), (exporter.LEDGER_LIMIT, (), 100)],
}
DIAGNOSES = {"agent": diagnose_agent, "exporter": diagnose_exporter}


class MetricsServer(LoopbackServer):
    def __init__(self, samples):
        super().__init__()
        self.address = self.url.removeprefix("http://")
        self._samples = samples

    def handle(self, request):
        request.reply(200, render(self._samples, {"cluster": "default"}))


def check(part, address):
    return list(health.check_running(part, address, "", DIAGNOSES[part]))


@pytest.mark.parametrize(
    ("part", "sample", "status", "words"),
    [
        ("agent", (agent.LINES_SENT, ("pay", "loki"), 9), "ok", "no problem"),
        ("agent", (agent.PROBLEMS, ("disk",), 1), "failed", "spool"),
        ("agent", (agent.PROBLEMS, ("open_files",), 1), "failed", "file descriptors"),
        ("agent", (agent.ERRORS, ("pod",), 1), "warning", "failed to handle a pod"),
        ("agent", (agent.LINES_TOO_OLD, ("pay", "loki"), 7), "ok", "no problem"),
        ("agent", (agent.LOGS, ("unreadable",), 1), "failed", "some logs"),
        ("agent", (usage.CGROUPS_READABLE, (), 0), "failed", "cgroups"),
        ("agent", (agent.LAG, ("pay", "splunk"), 500), "failed", "lines of pay for splunk"),
        ("agent", (agent.LINES_LOST, ("pay", "loki", "spool_full"), 7), "warning", "spool_mib"),
        ("agent", (agent.LINES_WITHHELD, ("pay", "unmasked"), 7), "warning", "Add the plugin"),
        ("agent", (agent.LINES_WITHHELD, ("pay", "relayed"), 7), "ok", "no problem"),
        ("exporter", (exporter.LEDGER_SIZE, (), 50), "ok", "no problem"),
        ("exporter", (exporter.LEDGER_SIZE, (), 95), "warning", "ledger_mib"),
        ("exporter", (exporter.WATCH_UP, ("pods",), 0), "failed", "cannot watch pods"),
        ("exporter", (exporter.OUTBOX_AGE, ("lines",), 500), "failed", "held lines"),
        ("exporter", (exporter.ERRORS, ("ledger",), 1), "warning", "`ledger`"),
        ("exporter", (exporter.EVENTS, ("cost", "set_aside"), 1), "failed", "`cost`"),
        ("exporter", (exporter.EVENTS, ("cost", "pending"), 9), "ok", "no problem"),
        ("exporter", (exporter.OUTBOX_SET_ASIDE, ("notices",), 1), "warning", "were refused"),
        ("exporter", (exporter.SKIPPED_OBJECTS, ("pods",), 1), "warning", "skipped pods"),
        ("exporter", (exporter.REFUSED, ("facts",), 1), "warning", "agent_accounts"),
        ("exporter", (exporter.FACTS, ("too_new",), 1), "warning", "Upgrade"),
        ("exporter", (exporter.FACTS, ("foreign",), 1), "warning", "same `only_installs`"),
    ],
)
def test_a_problem_in_the_metrics_is_named(part, sample, status, words):
    with MetricsServer([*HEALTHY[part], sample]) as server:
        (finding,) = check(part, server.address)
    assert finding.status == status
    assert words in finding.detail + finding.remedy


def test_the_other_part_is_not_taken_for_this_one():
    with MetricsServer(HEALTHY["exporter"]) as server:
        assert "no Podlight agent" in check("agent", server.address)[0].detail


def test_metrics_that_this_pod_may_not_read_are_asked_for_again_and_no_failure(monkeypatch):
    monkeypatch.setattr(health, "_NEW_POD_SECONDS", 0)

    class Guarded(MetricsServer):
        refusals = 1

        def handle(self, request):
            if request.route == "/metrics" and self.refusals:
                self.refusals -= 1
                return request.reply(403)
            return super().handle(request)

    with Guarded(HEALTHY["agent"]) as server:
        assert check("agent", server.address)[0].status == "ok"
        server.refusals = 99
        assert check("agent", server.address)[0].status == "warning"


def test_no_proxy_stands_between_pods(monkeypatch):
    monkeypatch.setenv("http_proxy", f"http://127.0.0.1:{free_port()}")
    monkeypatch.setenv("no_proxy", "")
    with MetricsServer(HEALTHY["agent"]) as server:
        assert check("agent", server.address)[0].status == "ok"


def test_what_agents_have_in_common_is_said_once(monkeypatch):
    with ExitStack() as stack:
        healthy = [stack.enter_context(MetricsServer(HEALTHY["agent"])).address for _ in range(5)]
        dead = [f"127.0.0.1:{free_port()}" for _ in range(2)]
        monkeypatch.setattr(health, "find_addresses", lambda *_: healthy + dead)
        good, bad = check("agent", "")
    assert good.detail.endswith("and 2 more: ready, and reports no problem")
    assert bad.detail == f"{', '.join(sorted(dead))}: cannot reach the agent: Connection refused"


@pytest.mark.parametrize(
    ("listen", "host", "address"),
    [(":1", "", "127.0.0.1:1"), ("[::]:1", "", "[::1]:1"), (":1", "127.0.0.2", "127.0.0.2:1")],
)
def test_a_part_is_asked_where_it_listens(listen, host, address):
    assert health.find_addresses(listen, host) == [address]
