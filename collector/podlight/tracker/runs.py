"""Explains a run from the ledger, following its waits into other DAGs."""

from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from statistics import median

import sqlalchemy as sa
from msgspec.structs import replace

from podlight.config.settings import Settings
from podlight.explain.attempt import describe_outcome
from podlight.explain.critical_path import PathFinder, PathPhase, PathSegment
from podlight.explain.run import LinkedRun, PathStep, RunExplanation
from podlight.explain.run_failure import find_failure
from podlight.explain.run_sentences import (
    describe_idle_run,
    describe_path,
    describe_run,
    list_notes,
    name_step,
    name_target,
    round_seconds,
)
from podlight.explain.waterfall import build_waterfall, select_rows
from podlight.ledger import runs as stored
from podlight.ledger.database import KEYS, execute_in
from podlight.ledger.glue import sum_glue_cost
from podlight.ledger.records import load_summaries
from podlight.ledger.runs import runs
from podlight.model.facts.run import DagLink
from podlight.model.runs.dependencies import identify_instance
from podlight.model.runs.record import RunAttempt, RunName
from podlight.model.runs.summary import (
    find_lateness,
    resolve_run,
)
from podlight.model.summary import Summary
from podlight.tracker.baselines import list_changes
from podlight.tracker.finish import forecast_run
from podlight.tracker.glue.attempts import describe_followed_runs
from podlight.tracker.run_loading import LoadedRun, load_run
from podlight.tracker.schema import costs

MAX_SPLIT_STEPS = 500
"""The time of shorter steps than the longest so many is split only into waiting and execution."""
MAX_COMPARED_STEPS = 30
MAX_LINKS = 10
MAX_LINK_DEPTH = 3
_USUAL_ATTEMPTS = 10_000
"""The steps of a large run are compared with fewer usual runs, to load about this many attempts."""
_IDLE_SECONDS = 10
_SUM_COSTS = sa.select(sa.func.sum(costs.c.amount)).where(costs.c.key.in_(KEYS))


class RunExplainer:
    """Explains one run. It follows links only into the DAGs that *may_read* accepts."""

    def __init__(
        self,
        connection: sa.Connection,
        settings: Settings,
        now: float,
        may_read: Callable[[str], bool],
    ) -> None:
        self._connection = connection
        self._now = now
        self._settings = settings
        self._may_read = may_read
        self._links_left = MAX_LINKS
        self._chain: list[RunName] = []
        """The runs that led to the one being described. No link is followed back into them."""
        self._usual: dict[RunName, list[LoadedRun]] = {}

    def explain(self, loaded: LoadedRun, waterfall: bool = False) -> RunExplanation:
        run, record, finder = loaded.summary, loaded.record, loaded.make_finder()
        segments = finder.walk(finder.find_last())
        path, started_by = self._describe_path(loaded, finder, segments)
        failure = find_failure(loaded.dependencies, self._describe_outcome)
        totals: defaultdict[PathPhase, float] = defaultdict(float)
        for step in path:
            for phase, seconds in step.phases.items():
                totals[phase] += seconds
        keys = [one.key for one in record.attempts]
        sums = [one for (one,) in execute_in(self._connection, _SUM_COSTS, keys) if one is not None]
        sums += sum_glue_cost(self._connection, keys)
        first_began_at = record.attempts[0].began_at if record.attempts else None
        explanation = RunExplanation(
            run=run,
            answer=describe_run(run, path, failure, self._describe_idle(loaded, segments)),
            forecast=forecast_run(
                self._connection, self._settings, run, loaded.dependencies, self._now
            ),
            notes=tuple(list_notes(run, first_began_at, bool(record.graph))),
            seconds=max((run.ended_at or self._now) - run.started_at, 0),
            critical_path=path,
            phases=dict(totals),
            failure=failure,
            started_by=started_by,
            attempts=len(loaded.dependencies.attempts),
            cost=sum(sums) if sums else None,
            currency=self._settings.tracker.prices.currency,
        )
        if not waterfall:
            return explanation
        groups, critical = select_rows(finder.attempts, segments)
        summaries = self._load([group[0] for group in groups if len(group) == 1])
        usual = [(one.summary.started_at, one.record.attempts) for one in self._load_usual(loaded)]
        rows = build_waterfall(groups, critical, summaries, usual, self._now)
        omitted = len(finder.attempts) - sum(map(len, groups))
        return replace(explanation, waterfall=rows, waterfall_omitted=omitted)

    def _load(self, some: Collection[RunAttempt]) -> dict[bytes, Summary]:
        return load_summaries(self._connection, [one.key for one in some])

    def _describe_idle(self, loaded: LoadedRun, segments: Sequence[PathSegment]) -> str:
        """Return a sentence if the run goes on, and has had no open attempt for a while."""
        ended_at = segments[-1].attempt.ended_at if segments else None
        if loaded.summary.ended_at or not ended_at or self._now - ended_at < _IDLE_SECONDS:
            return ""
        found = resolve_run(loaded.dependencies)
        names = {task_id for (task_id, _, _), one in found.items() if one.state == "ready"}
        names |= {
            some[-1].task_id for some in loaded.dependencies.tries.values() if some[-1].will_retry
        }
        return describe_idle_run(sorted(names), self._now - ended_at)

    def _describe_outcome(self, attempt: RunAttempt) -> str:
        return "".join(map(describe_outcome, self._load([attempt]).values()))

    def _describe_path(
        self, loaded: LoadedRun, finder: PathFinder, segments: Sequence[PathSegment]
    ) -> tuple[tuple[PathStep, ...], LinkedRun | None]:
        """Return the steps, and the run that started this one."""
        self._chain.append(loaded.record.name)
        started_by = self._find_origin(loaded)
        steps = self._describe_steps(loaded, finder, segments)
        self._chain.pop()
        return steps, started_by

    def _describe_steps(
        self, loaded: LoadedRun, finder: PathFinder, segments: Sequence[PathSegment]
    ) -> tuple[PathStep, ...]:
        longest = sorted(segments, key=lambda one: one.start - one.end)
        summaries = self._load([one.attempt for one in longest[:MAX_SPLIT_STEPS]])
        last_tries = {identify_instance(one.attempt): one.attempt for one in segments}
        compared = {
            last_tries[identify_instance(one.attempt)].key for one in longest[:MAX_COMPARED_STEPS]
        }
        usual = self._measure_usual(
            loaded, {one.attempt.task_id for one in longest[:MAX_COMPARED_STEPS]}
        )
        links = {
            (ids.task_id, ids.map_index, ids.loop, ids.try_number): body
            for _, ids, body in loaded.record.facts
            if ids and isinstance(body, DagLink) and body.waits
        }
        waits = {}
        for attempt, *_ in longest if links else ():
            ids = attempt.task_id, attempt.map_index, attempt.loop, attempt.try_number
            if link := links.get(ids):
                waits[attempt.key] = self._follow_wait(loaded, attempt, link)
        jobs = {
            key: describe_followed_runs(self._connection, self._settings, summaries[key])
            for key in summaries.keys() & {one.attempt.key for one in longest[:MAX_COMPARED_STEPS]}
        }
        steps = []
        for segment in segments:
            attempt = segment.attempt
            seconds, phases = (attempt.key in compared and usual.get(attempt.task_id)) or (None, {})
            own = finder.split_segment(segment, summaries.get(attempt.key))
            waited = attempt.map_index >= 0 and "pool" in own
            holder = finder.find_slot_holder(segment, own["pool"]) if waited else None
            steps.append(
                PathStep(
                    task_id=attempt.task_id,
                    map_index=attempt.map_index,
                    loop=attempt.loop,
                    try_number=attempt.try_number,
                    state=attempt.state,
                    start=segment.start,
                    end=segment.end,
                    seconds=segment.end - segment.start,
                    phases=own,
                    slot_held_by=name_step(holder) if holder else "",
                    usual_seconds=seconds,
                    usual_phases=phases,
                    waited_for=waits.get(attempt.key),
                    jobs=jobs.get(attempt.key, ()),
                )
            )
        slower = {
            segment.attempt.key: summaries[segment.attempt.key]
            for segment, step in zip(segments, steps, strict=True)
            if step.seconds > (step.usual_seconds or step.seconds)
            if segment.attempt.key in summaries
        }
        changes = list_changes(self._connection, self._settings, slower)
        return tuple(
            replace(step, changed=changes.get(segment.attempt.key, ()))
            for segment, step in zip(segments, steps, strict=True)
        )

    def _load_usual(self, loaded: LoadedRun) -> list[LoadedRun]:
        """Return the usual runs or, where they are large, those nearest the usual duration."""
        if (name := loaded.record.name) not in self._usual:
            usual = loaded.summary.usual_seconds or 0
            nearest = sorted(
                loaded.usual_runs, key=lambda r: abs((r.duration_seconds or 0) - usual)
            )
            found: list[LoadedRun] = []
            for run in nearest:
                if sum(len(one.record.attempts) for one in found) < _USUAL_ATTEMPTS and (
                    other := load_run(self._connection, run.name, self._now, run.execution)
                ):
                    other.assume_summary(run)
                    found.append(other)
            self._usual[name] = found
        return self._usual[name]

    def _measure_usual(
        self, loaded: LoadedRun, task_ids: Collection[str]
    ) -> dict[str, tuple[float, dict[PathPhase, float]]]:
        """Return each task's usual step, and its phases. A mapped task's is its last to end."""
        found: list[tuple[PathFinder, PathSegment]] = []
        for other in self._load_usual(loaded):
            finder = other.make_finder()
            own = (one for one in finder.attempts if one.task_id in task_ids and one.ended_at)
            lasts = {one.task_id: one for one in sorted(own, key=lambda one: one.ended_at or 0)}
            found += [(finder, finder.find_segment(a, a.ended_at or 0)) for a in lasts.values()]
        summaries = self._load([segment.attempt for _, segment in found])
        samples = defaultdict(list)
        for finder, segment in found:
            phases = finder.split_segment(segment, summaries.get(segment.attempt.key))
            samples[segment.attempt.task_id].append(phases)
        return {
            task_id: (
                median(sum(one.values()) for one in some),
                {
                    name: median(one.get(name, 0) for one in some)
                    for name in dict.fromkeys(name for one in some for name in one)
                },
            )
            for task_id, some in samples.items()
        }

    def _may_follow(self, dag_id: str) -> bool:
        within_limits = self._links_left > 0 and len(self._chain) <= MAX_LINK_DEPTH
        return within_limits and self._may_read(dag_id)

    def _open(self, install: str, dag_id: str, run_id: str, at: float) -> LoadedRun | None:
        """Return the execution of a linked run that was the current one *at*."""
        name = RunName(install, dag_id, run_id)
        if name in self._chain or not self._may_follow(dag_id):
            return None
        self._links_left -= 1
        records = stored.load_records(self._connection, name)
        begun = [one for one in records if one.attempts and one.attempts[0].began_at <= at]
        return LoadedRun(self._connection, (begun or records)[-1], self._now) if records else None

    def _find_origin(self, loaded: LoadedRun) -> LinkedRun | None:
        """Return the run that produced the asset which started this one, or that triggered it."""
        run = loaded.summary
        links = (fact.body for fact in loaded.record.facts if isinstance(fact.body, DagLink))
        link = next((one for one in links if one.kind == "asset"), None)
        if not link and (by := stored.find_triggering_attempt(self._connection, run)):
            link = DagLink(
                kind="trigger",
                dag_id=by.dag_id,
                run_id=by.run_id,
                task_ids=(by.task_id,),
                map_index=by.map_index,
            )
        if not link:
            return None
        if not (other := self._open(run.install, link.dag_id, link.run_id, run.started_at)):
            return None
        lead = "Started by an asset from" if link.kind == "asset" else "Triggered by"
        return self._describe_link(other, link, lead, until=run.started_at)

    def _follow_wait(
        self, loaded: LoadedRun, attempt: RunAttempt, link: DagLink
    ) -> LinkedRun | None:
        install, run_id = loaded.record.name.install, link.run_id
        if not self._may_follow(link.dag_id):
            return None
        if not run_id and link.logical_date is not None:
            same = runs.c.install == install, runs.c.dag_id == link.dag_id
            near = runs.c.logical_date.between(link.logical_date - 1e-4, link.logical_date + 1e-4)
            found = stored.find_runs(self._connection, *same, near, limit=1)
            if not found:
                self._links_left -= 1
                text = f"No run of `{link.dag_id}` with the logical date it waits for is on record."
                return LinkedRun(kind=link.kind, dag_id=link.dag_id, run_id="", text=text)
            run_id = found[0].run_id
        if not (other := self._open(install, link.dag_id, run_id, attempt.ended_at or self._now)):
            return None
        linked = self._describe_link(other, link, "Waited for")
        path = linked.critical_path
        # A sensor whose target had already ended was slow for a reason of its own.
        return None if path and path[-1].end < attempt.began_at else linked

    def _describe_link(
        self, other: LoadedRun, link: DagLink, lead: str, until: float | None = None
    ) -> LinkedRun:
        """Explain the other run up to the linked task's end, or *until* if that is earlier."""

        def is_target(one: RunAttempt) -> bool:
            in_group = link.task_group and one.task_id.startswith(f"{link.task_group}.")
            named = bool(in_group or one.task_id in link.task_ids)
            early = until is None or one.began_at <= until
            return named and early and link.map_index in (-1, one.map_index)

        run, finder = other.summary, other.make_finder()
        target = finder.find_last(is_target) if link.task_ids or link.task_group else None
        if target:
            finder = other.make_finder(min(target.ended_at or self._now, until or self._now))
        segments = finder.walk(target or finder.find_last())
        path, started_by = self._describe_path(other, finder, segments)
        task_id = target.task_id if target else ""
        name = f"{lead} {name_target(run.dag_id, task_id)} (run {run.run_id})"
        if not target:
            failure = find_failure(other.dependencies, lambda _: "")
            text = f"{name}: {_lower_first(describe_run(run, path, failure))}"
        else:
            usual = [
                max(ends) - one.summary.started_at
                for one in self._load_usual(other)
                if (ends := [a.ended_at or 0 for a in one.record.attempts if a.task_id == task_id])
            ]
            took = (target.ended_at or self._now) - run.started_at
            late = find_lateness(took, usual) if until is None or link.kind == "asset" else None
            when = f"{round_seconds(late)} later than usual" if late else ""
            when = when or f"{round_seconds(path[-1].end - run.started_at)} into that run"
            text = f"{name}, {when}. {describe_path(path, late)}".strip()
        return LinkedRun(
            kind=link.kind,
            dag_id=run.dag_id,
            run_id=run.run_id,
            task_id=task_id,
            text=text,
            critical_path=path,
            started_by=started_by,
        )


def _lower_first(text: str) -> str:
    return text[:1].lower() + text[1:]
