"""Checks an agent's pod."""

import socket
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from podlight.agent.ship.exporter_link import FactsCodec, FactsSender
from podlight.config.agent import Agent
from podlight.config.settings import Settings
from podlight.doctor.findings import Finding, failed, passed, warned
from podlight.doctor.kubernetes import check_watch
from podlight.doctor.node import check_logs, check_sampling
from podlight.doctor.running import check_running, find_addresses, read_series
from podlight.doctor.symptoms import CHECK, add_up, judge_agent
from podlight.doctor.writing import check_folder, check_stores
from podlight.model.errors import PodlightError
from podlight.model.metrics.exporter import NODES
from podlight.model.units import format_count
from podlight.stores.writing import Accepted, Retry

_LINK_REMEDIES = {
    "credentials": "The exporter must know this agent: see exporter.agent_accounts and "
    "exporter.agent_audience, or give both the same token file.",
    "server_error": "Run `podlight doctor` in the exporter's pod.",
}


def check_agent(settings: Settings, host: str, write: bool) -> Iterator[Finding]:
    agent = settings.agent
    yield check_logs(settings)
    yield check_folder("state", Path(settings.state_dir) / "agent")
    yield from check_sampling(agent.sampling)
    if settings.kubernetes:
        yield check_watch(settings.kubernetes, "pods", agent.node or socket.gethostname())
    yield from check_stores(settings, write)
    yield (link := _check_link(agent))
    yield from check_running("agent", agent.listen, host, judge_agent)
    if host and link.status == "ok":
        with suppress(PodlightError):  # The checks above have said what does not answer.
            yield from _count_agents(agent, host)


def _check_link(agent: Agent) -> Finding:
    """Send no facts, with the agent's own token."""
    if not agent.exporter_url:
        detail = "none is set, so there are no attempts, task metrics or closing lines"
        return warned("exporter", detail, "Set agent.exporter_url.")
    outcome = FactsSender(agent).send(FactsCodec().encode([]), 0)
    if isinstance(outcome, Accepted):
        return passed("exporter", "it takes this agent's facts")
    reason = outcome.reason if isinstance(outcome, Retry) else ""
    usual = "Check agent.exporter_url and agent.exporter_token_file, and that the exporter runs."
    return failed("exporter", outcome.problem, _LINK_REMEDIES.get(reason, usual))


def _count_agents(agent: Agent, host: str) -> Iterator[Finding]:
    agents = len(find_addresses(agent.listen, host))
    nodes = int(add_up(read_series(agent.exporter_url), NODES))
    if agents < nodes:
        yield warned(
            CHECK,
            f"{format_count(nodes, 'node')} could run an agent, "
            f"but {host} has {format_count(agents, 'agent')}",
            "A task on a node without one leaves no log: see the agent's nodeSelector and "
            "tolerations.",
        )
