"""Merges a batch of facts into the stored records, and finds the attempts that this touches.

The rules are pure functions in `model`. This module loads what they need, in four steps: facts go
into pods' records, confirmed pods move to their launchers, facts go into attempts' records, and
each of those is split by execution and archived down to size.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from functools import cache, cached_property, reduce
from typing import NamedTuple

import sqlalchemy as sa
from msgspec.structs import replace

from podlight.ledger import links
from podlight.ledger.queries import list_hosted_keys
from podlight.ledger.records import (
    Stored,
    delete_attempts,
    list_pod_keys,
    load_attempts,
    load_pods,
    make_key,
    make_pod_key,
    pick_pods,
)
from podlight.model.archive import MAX_RESTORED_PAGES, archive_oldest, find_time, restore_page
from podlight.model.attempt import AttemptId
from podlight.model.evaluation import Progress
from podlight.model.executions import find_same_execution, split_executions
from podlight.model.facts import Fact
from podlight.model.facts.launch import Launched
from podlight.model.launches import confirms, make_pointer, move_pod, redirect_fact, take_pod
from podlight.model.merge import find_subject_pod, merge_attempt, merge_pod, merge_records
from podlight.model.record import AttemptRecord, LaunchClaim, PodRecord

_LOOK_BACK_SECONDS = 120
"""A shared worker's failure may explain an attempt that ended this long before it was seen."""

_Name = tuple[str, AttemptId]
"""An install and an id, which all the executions of an attempt share."""
_Recall = Callable[[bytes], Stored | None]


class Merged(NamedTuple):
    """The records after a batch of facts. The caller saves them."""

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
    recall: _Recall = lambda _: None,
) -> Merged:
    """The result holds the attempts with the keys in *also* too.

    *known* pods need no loading, nor do the attempts that *recall* gives.

    This writes the tables of `links` and deletes the removed attempts, in the caller's transaction.
    """
    pods = _PodBatch(connection, known)
    facts = pods.merge(facts)
    replaced = {
        key: old for key, pod in pods.records.items() if (old := pods.before.get(key)) != pod
    }
    batch = _AttemptBatch(connection, pods, recall)
    for fact in facts:
        if fact.attempt:
            batch.facts.setdefault((fact.install, fact.attempt), []).append(fact)
    others = set(also)
    for key, old in replaced.items():
        pod = pods.records[key]
        for _, attempt in pod.owners:
            batch.facts.setdefault((pod.install, attempt), [])
        if old and not pod.dedicated and _list_failure_signs(old) != _list_failure_signs(pod):
            since = pods.seen_at.get(key, pod.first_at) - _LOOK_BACK_SECONDS
            others.update(list_hosted_keys(connection, key, since))
    batch.merge()

    attempts = batch.merged
    if rest := batch.fetch(others - attempts.keys()):
        pods.load(key for one in rest.values() for key in list_pod_keys(one.record))
        attempts |= rest
    return Merged(attempts, batch.new, pods.records, replaced, batch.removed)


def _list_failure_signs(pod: PodRecord) -> tuple[object, ...]:
    """What of a shared worker's record bears on its attempts. Its routine figures do not."""
    growth = pod.memory_growth if pod.exits else ()
    signs = pod.node, pod.missing_at, pod.oom_kills_seen, pod.exits, pod.interrupted_at
    return pod.state, growth, *signs


def _is_simple(record: AttemptRecord) -> bool:
    """Whether it has too little in it to split or archive, as most records have."""
    sizes = len(record.pods), len(record.processes), len(record.segments)
    return not record.rows and max(sizes) <= 1


class _PodBatch:
    """The pods that a batch of facts needs, by key."""

    def __init__(self, connection: sa.Connection, known: Mapping[str, PodRecord]) -> None:
        self.before: dict[str, PodRecord] = {}
        self.records: dict[str, PodRecord] = {}
        self.seen_at: dict[str, float] = {}
        """For each pod that the facts describe, the earliest of them."""
        self.moves: list[tuple[PodRecord, LaunchClaim]] = []
        """Each pod that has moved to another install, as it was until then."""
        self._connection = connection
        self._known = known
        self._asked: set[str] = set()

    def load(self, keys: Iterable[str]) -> None:
        if wanted := set(keys) - self._asked:
            self._asked |= wanted
            found = {key: self._known[key] for key in wanted if key in self._known}
            found |= load_pods(self._connection, wanted - found.keys())
            self.before |= found
            self.records |= found

    def merge(self, facts: Sequence[Fact]) -> list[Fact]:
        """Merge *facts* into the pods' records, and return those for the attempts' records."""
        homes = [make_pod_key(fact.install, fact.pod.uid) if fact.pod else "" for fact in facts]
        self.load(filter(None, homes))
        passed, described, launches = [], [], []
        for home, fact in zip(homes, facts, strict=True):
            pod, body = self.records.get(home), fact.body
            if pod and pod.launcher and pod.launcher.install != fact.install:
                fact = redirect_fact(fact, pod.launcher)
            if isinstance(body, Launched):
                if fact.attempt:
                    claim = LaunchClaim(fact.at, fact.install, fact.attempt, body.namespace)
                    launches.append(links.LaunchRow(body.launch_id, home, fact.at, claim))
                continue
            passed.append(fact)
            if ref := find_subject_pod(fact):
                same = ref is fact.pod and not (pod and pod.launcher)
                key = home if same else make_pod_key(fact.install, ref.uid)
                described.append((key, home, ref, fact))

        self.load(key for key, _, _, _ in described)
        for key, home, ref, fact in described:
            old = self.records.get(key)
            self.records[key] = pod = merge_pod(old, ref, fact)
            if fact.at < self.seen_at.get(key, math.inf):
                self.seen_at[key] = fact.at
            if pod.launch_id and not (old and old.launch_id == pod.launch_id):
                launches.append(links.LaunchRow(pod.launch_id, home, fact.at, None))
        while launches:
            launches = self._confirm(links.add_launches(self._connection, launches))
        return passed

    def _confirm(self, rows: list[links.LaunchRow]) -> list[links.LaunchRow]:
        """Give pods their launchers. Return the claims that change because their pods moved."""
        claims: dict[str, LaunchClaim] = {}
        for row in rows:
            if row.claim:
                claims[row.launch_id] = min(row.claim, claims.get(row.launch_id, row.claim))
        claimed = [
            (row, claims[row.launch_id])
            for row in rows
            if not row.claim and row.launch_id in claims
        ]
        self.load(row.pod_key for row, _ in claimed)
        moved = {}
        for row, claim in claimed:
            if not (home := self.records.get(row.pod_key)):
                continue
            key = make_pod_key((home.launcher or home).install, home.ref.uid)
            self.load([key])
            if (pod := self.records.get(key)) and confirms(claim, row.launch_id, pod):
                if pod.install == claim.install:
                    self.records[key] = replace(pod, launcher=claim)
                else:
                    self._move(pod, home, claim)
                    moved[row.pod_key] = claim
        return [
            row._replace(claim=row.claim._replace(install=owner.install, attempt=owner.attempt))
            for row in links.list_claims_made_in(self._connection, moved)
            if row.claim and (owner := moved[row.pod_key]).install != row.claim.install
        ]

    def _move(self, pod: PodRecord, home: PodRecord, claim: LaunchClaim) -> None:
        source, target = (make_pod_key(one.install, pod.ref.uid) for one in (pod, claim))
        self.load([target])
        moved = move_pod(pod, claim, self.records.get(target))
        for install in (pod.install, home.install):
            self.records[make_pod_key(install, pod.ref.uid)] = make_pointer(pod, install, claim)
        self.records[target] = moved
        if source in self.before:  # So that what was counted of it is not counted again.
            self.before[target] = self.before[source]
        self.seen_at[target] = self.seen_at.get(source, pod.first_at)
        self.moves.append((pod, claim))


class _AttemptBatch:
    """The attempts that a batch of facts touches."""

    def __init__(self, connection: sa.Connection, pods: _PodBatch, recall: _Recall) -> None:
        self.facts: dict[_Name, list[Fact]] = {}
        self.merged: dict[bytes, Stored] = {}
        self.new: set[bytes] = set()
        self.removed: set[bytes] = set()
        self._connection = connection
        self._pods = pods
        self._recall = recall
        self._find_key = cache(make_key)

    def merge(self) -> None:
        for pod, claim in self._pods.moves:
            for _, attempt in pod.attempts:
                self.facts.setdefault((pod.install, attempt), [])
                self.facts.setdefault((claim.install, claim.attempt), [])
        stored = self._load()
        records: dict[_Name, AttemptRecord | None] = {}
        for name, facts in self.facts.items():
            executions = stored.get(name)
            record = None
            if executions:
                if any(one.record.archived for one in executions.values()):
                    facts = self._restore_pages(name, executions)
                record = reduce(merge_records, [one.record for one in executions.values()])
            records[name] = merge_attempt(record, name[1], *facts) if facts else record
        for pod, claim in self._pods.moves:
            self._follow_move(records, pod, claim)

        self._pods.load(key for one in records.values() if one for key in list_pod_keys(one))
        for name, record in records.items():
            self._split(name, record, stored.get(name) or {})
        delete_attempts(self._connection, self.removed)

    def fetch(self, keys: Collection[bytes]) -> dict[bytes, Stored]:
        found = {key: one for key in keys if (one := self._recall(key))}
        return found | load_attempts(self._connection, [key for key in keys if key not in found])

    def _load(self) -> dict[_Name, dict[bytes, Stored]]:
        """Load each name's executions, in the order in which the ledger first had them."""
        keys = [self._find_key(*name) for name in self.facts]
        keys += links.list_later_executions(self._connection, keys)
        found = self.fetch(keys)
        stored: dict[_Name, dict[bytes, Stored]] = defaultdict(dict)
        for key in keys:
            if one := found.get(key):
                stored[one.record.install, one.record.attempt][key] = one
        return stored

    @cached_property
    def _described(self) -> dict[_Name, list[str]]:
        """For each attempt, the keys of its own pods that the batch's facts describe."""
        keys = defaultdict(list)
        for key in self._pods.seen_at:
            pod = self._pods.records[key]
            for _, attempt in pod.owners:
                keys[pod.install, attempt].append(key)
        return keys

    def _restore_pages(self, name: _Name, executions: dict[bytes, Stored]) -> list[Fact]:
        """Restore the archive pages that the batch may change, and return the facts to merge."""
        present = {uid for one in executions.values() for uid in one.record.pods}
        times: dict[str, float] = {}
        for pod_key in self._described.get(name, ()):
            pod, old = self._pods.records[pod_key], self._pods.before.get(pod_key)
            in_record = old and old.dedicated and pod.ref.uid in present
            times[pod.ref.uid] = math.inf if in_record else pod.created_at
        for pod, claim in self._pods.moves:
            if name[0] in (pod.install, claim.install):
                times[pod.ref.uid] = pod.created_at
        timed = [(find_time(fact, times), fact) for fact in self.facts[name]]
        earliest = min([*times.values(), *(at for at, _ in timed)], default=math.inf)

        floor = -math.inf
        for key, (record, progress) in executions.items():
            for _ in range(MAX_RESTORED_PAGES):
                if not record.archived or record.archived.until < earliest:
                    break
                page = links.load_page(self._connection, key, record.archived.pages)
                record = restore_page(record, page)
            if record.archived and record.archived.until >= earliest:
                floor = max(floor, record.archived.until)
            executions[key] = Stored(record, progress)
        return [fact for at, fact in timed if at > floor]

    def _follow_move(
        self, records: dict[_Name, AttemptRecord | None], pod: PodRecord, claim: LaunchClaim
    ) -> None:
        target = claim.install, claim.attempt
        for _, attempt in pod.attempts:
            record = records[pod.install, attempt]
            if record and pod.ref.uid in record.pods:
                records[pod.install, attempt], taken = take_pod(record, pod, claim)
                there = records[target]
                records[target] = merge_records(there, taken) if there else taken

    def _split(self, name: _Name, record: AttemptRecord | None, old: dict[bytes, Stored]) -> None:
        """Give each execution in *record* the key that it had, or a new one."""
        if not record:
            self.removed.update(old)
            return
        if len(old) <= 1 and not record.execution and _is_simple(record):
            key = self._find_key(*name)
            self.merged[key] = Stored(record, old[key].progress if old else Progress())
            if not old:
                self.new.add(key)
            return
        pods = pick_pods(record, self._pods.records)
        parts = split_executions(record, pods)
        keys: dict[int, bytes] = {}
        for key, one in old.items():
            place = find_same_execution(one.record, parts) if len(parts) > 1 else 0
            if keys.setdefault(place, key) != key:
                self.removed.add(key)
        number = max([one.record.execution for one in old.values()], default=-1)
        for place, part in enumerate(parts):
            if place in keys:
                key = keys[place]
                before, progress = old[key]
                execution, archived = before.execution, before.archived
            else:
                execution = number = number + 1
                key = make_key(*name, execution) if execution else self._find_key(*name)
                archived, progress = None, Progress()
                self.new.add(key)
                if execution:
                    links.add_execution(self._connection, key, self._find_key(*name), execution)
            if len(parts) > 1 or len(old) > 1:
                until = part.superseded_at if place < len(parts) - 1 else None
                part = replace(part, execution=execution, archived=archived, superseded_at=until)
            part, pages = archive_oldest(part, pick_pods(part, self._pods.records))
            if pages:
                links.save_pages(self._connection, key, pages)
            self.merged[key] = Stored(part, progress)
