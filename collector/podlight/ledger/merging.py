"""Merges a batch of facts into the stored records, and finds the attempts that this touches."""

from collections.abc import Collection, Mapping, Sequence
from functools import cache
from typing import NamedTuple

import sqlalchemy as sa

from podlight.ledger.queries import list_hosted_keys
from podlight.ledger.records import (
    Stored,
    list_pod_keys,
    load_attempts,
    load_pods,
    make_key,
    make_pod_key,
)
from podlight.model.evaluation import Progress
from podlight.model.facts import Fact
from podlight.model.merge import merge_attempt, merge_pod
from podlight.model.record import PodRecord

_LOOK_BACK_SECONDS = 120
"""What befalls a shared worker may explain an attempt that ended this long before it was seen."""


class Merged(NamedTuple):
    """Nothing here is saved yet."""

    attempts: dict[bytes, Stored]
    new_attempts: set[bytes]
    pods: dict[str, PodRecord]
    """All the pods of those attempts, and of the facts."""
    replaced_pods: dict[str, PodRecord | None]
    """For each pod that changed, what it was before."""
    removed: set[bytes]
    """Attempts that were deleted, as their pods turned out to belong to another install's."""


def merge_facts(
    connection: sa.Connection,
    facts: Sequence[Fact],
    also: Collection[bytes],
    known: Mapping[str, PodRecord],
) -> Merged:
    """The result holds the attempts with the keys in *also* too. *known* pods need no loading."""

    def load(keys: set[str]) -> dict[str, PodRecord]:
        found = {key: known[key] for key in keys if key in known}
        return found | load_pods(connection, keys - found.keys())

    keyed = [
        (make_pod_key(fact.install, fact.pod.uid), fact.pod, fact) for fact in facts if fact.pod
    ]
    before = load({key for key, _, _ in keyed})
    pods = dict(before)
    seen_at: dict[str, float] = {}
    for key, ref, fact in keyed:
        pods[key] = merge_pod(pods.get(key), ref, fact)
        seen_at[key] = min(fact.at, seen_at.get(key, fact.at))
    replaced = {key: before.get(key) for key, pod in pods.items() if pod != before.get(key)}

    find_key = cache(make_key)
    about = [
        (find_key(fact.install, fact.attempt), fact.attempt, fact) for fact in facts if fact.attempt
    ]
    touched = {*also, *(key for key, _, _ in about)}
    for key, old in replaced.items():
        pod = pods[key]
        touched.update(find_key(pod.install, attempt) for _, attempt in pod.attempts)
        if old and not pod.dedicated and _list_troubles(old) != _list_troubles(pod):
            touched.update(list_hosted_keys(connection, key, seen_at[key] - _LOOK_BACK_SECONDS))

    attempts = load_attempts(connection, touched)
    new = {name for name, _, _ in about if name not in attempts}
    for name, attempt, fact in about:
        record, progress = attempts.get(name) or (None, Progress())
        attempts[name] = Stored(merge_attempt(record, attempt, fact), progress)
    wanted = {key for one in attempts.values() for key in list_pod_keys(one.record).values()}
    pods.update(load(wanted - pods.keys()))
    return Merged(attempts, new, pods, replaced, set())


def _list_troubles(pod: PodRecord) -> tuple[object, ...]:
    """What of a shared worker's record bears on its attempts. Its routine figures do not."""
    return pod.state, pod.node, pod.missing_at, pod.oom_kills_seen, pod.exits, pod.interrupted_at
