"""Turns a database's connections and its poolers' clients into metrics and attempts' peaks."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence

from podlight.exporter.sources.databases.connections import STATES, Connection, ServerView
from podlight.exporter.sources.databases.holders import Holder
from podlight.exporter.sources.databases.poolers import PoolerView
from podlight.model.attempt import AttemptId
from podlight.model.metrics import Sample
from podlight.model.metrics import databases as metrics

MAX_TASKS = 50


def list_clients(server: ServerView, poolers: Sequence[PoolerView]) -> list[Connection]:
    """Every end client once: a pooler's clients stand in for its own connections."""
    direct = [one for one in server.connections if not any(pooler.owns(one) for pooler in poolers)]
    return direct + [
        client._replace(key=f"{number}/{client.key}")
        for number, pooler in enumerate(poolers)
        for client in pooler.clients
    ]


def count_attempts(install: str, holders: Iterable[Holder]) -> Mapping[AttemptId, int]:
    return Counter(one.attempt for one in holders if one.attempt and one.install == install)


def measure_server(server: ServerView) -> Iterator[Sample]:
    states = Counter(connection.state for connection in server.connections)
    yield from ((metrics.DATABASE_CONNECTIONS, (state,), states[state]) for state in STATES)
    yield metrics.DATABASE_LIMIT, (), server.limit


def measure_poolers(poolers: Sequence[PoolerView]) -> Iterator[Sample]:
    states = Counter(client.state for pooler in poolers for client in pooler.clients)
    for state in ("connected", "waiting"):
        yield metrics.POOLER_CLIENTS, (state,), states[state]
    yield metrics.POOLER_WAIT, (), max(pooler.longest_wait_seconds for pooler in poolers)
    if all(pooler.limit for pooler in poolers):
        yield metrics.POOLER_LIMIT, (), sum(pooler.limit or 0 for pooler in poolers)


def measure_holders(install: str, holders: Iterable[Holder]) -> Iterator[Sample]:
    """Another install's pods are `other` here."""
    tasks: Counter[tuple[str, str]] = Counter()
    components: Counter[str] = Counter()
    for holder in holders:
        if holder.install != install:
            components["other"] += 1
        elif holder.attempt:
            tasks[holder.attempt.dag_id, holder.attempt.task_id] += 1
        else:
            components[holder.component] += 1
    for rank, (task, count) in enumerate(tasks.most_common()):
        if rank < MAX_TASKS:
            yield metrics.DATABASE_HELD, ("task", *task), count
        else:
            components["task"] += count
    for component, count in components.items():
        yield metrics.DATABASE_HELD, (component, "", ""), count
