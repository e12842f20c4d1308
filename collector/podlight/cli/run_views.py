"""Renders runs for a terminal: as a table, or one of them explained."""

from collections.abc import Iterator, Mapping, Sequence

import msgspec

from podlight.cli.client import convert_options, fetch_answer
from podlight.cli.text import format_cell, format_table, print_json
from podlight.config.settings import Settings
from podlight.explain.critical_path import PathPhase
from podlight.explain.run import LinkedRun, PathStep, RunExplanation
from podlight.explain.run_sentences import name_path_phase, name_step, round_seconds
from podlight.model.runs.record import RunSummary
from podlight.model.units import format_count, format_money, format_time
from podlight.tracker.run_requests import RunRequest

_FIGURES = ("EXECUTION", "DURATION", "USUAL", "LATE BY")
_MOST_STEPS = 40
_SHOWN_SECONDS = 0.05


def format_runs(runs: Sequence[RunSummary], now: float) -> list[str]:
    """Return a table, without the columns that tell these runs apart in no way."""
    rows = [
        {
            "STARTED (UTC)": "-" if run.state == "queued" else format_time(run.started_at),
            "INSTALL": run.install,
            "DAG": run.dag_id,
            "RUN": run.run_id,
            "EXECUTION": str(run.execution),
            "STATE": run.state + (" (cleared)" if run.cleared else ""),
            "DURATION": _format_time_taken(
                None if run.state == "queued" else max((run.ended_at or now) - run.started_at, 0)
            ),
            "USUAL": _format_time_taken(run.usual_seconds),
            "LATE BY": round_seconds(run.late_seconds) if run.late_seconds else "",
        }
        for run in runs
    ]
    hidden = {
        "INSTALL": len({run.install for run in runs}) == 1,
        "EXECUTION": not any(run.execution for run in runs),
        "LATE BY": not any(run.late_seconds for run in runs),
    }
    names = [name for name in rows[0] if not hidden.get(name)]
    right = [number for number, name in enumerate(names) if name in _FIGURES]
    return format_table([names, *([row[name] for name in names] for row in rows)], right)


def _format_time_taken(seconds: float | None) -> str:
    return "-" if seconds is None else round_seconds(seconds)


def print_run(settings: Settings, as_json: bool, **options: object) -> None:
    """Fetch and print a run's explanation. Its JSON has the run's own fields at the top level."""
    explanation = fetch_answer(settings, convert_options(RunRequest, **options), RunExplanation)
    if as_json:
        fields = msgspec.to_builtins(explanation)
        del fields["waterfall"], fields["waterfall_omitted"]
        print_json(fields.pop("run") | fields)
    else:
        print(*format_run(explanation), sep="\n")


def format_run(explanation: RunExplanation) -> Iterator[str]:
    run, failure = explanation.run, explanation.failure
    yield format_cell(explanation.answer)
    if failure:
        yield format_cell(f"`{name_step(failure)}`: {failure.reason}")
    yield from map(format_cell, (*explanation.forecast.sentences, *explanation.notes))
    execution = f", execution {run.execution}" if run.execution else ""
    yield ""
    yield format_cell(f"{run.dag_id}, run {run.run_id}{execution} (install {run.install})")
    facts = [f"Started {format_time(run.started_at)} UTC"] if run.state != "queued" else []
    facts.append(format_count(explanation.attempts, "attempt"))
    if explanation.cost is not None:
        cost = format_money(explanation.cost, explanation.currency, "run")
        facts.append(f"estimated cost {cost}{'' if run.ended_at else ' so far'}")
    yield f"{'; '.join(facts)}."
    if path := explanation.critical_path:
        total = ["in all", "", round_seconds(explanation.seconds)]
        total += _format_time_taken(run.usual_seconds), _list_phases(explanation.phases, True)
        yield from ("", "Critical path", *_format_path(path, total))
    yield from _format_links(explanation.started_by, path)


def _format_links(started_by: LinkedRun | None, path: Sequence[PathStep]) -> Iterator[str]:
    links = [(f"`{name_step(step)}`: ", step.waited_for) for step in path]
    for prefix, linked in (*links, ("", started_by)):
        if linked:
            yield from ("", format_cell(prefix + linked.text), *_format_path(linked.critical_path))
            further = _format_links(linked.started_by, linked.critical_path)
            yield from (f"  {line}".rstrip() for line in further)


def _format_path(path: Sequence[PathStep], total: Sequence[str] = ()) -> Iterator[str]:
    """A long path shows only its longest steps."""
    longest = sorted(range(len(path)), key=lambda at: -path[at].seconds)
    rows = [["TASK", "TRY", "TIME", "USUAL", "SPENT ON"]] if path else []
    for step in map(path.__getitem__, sorted(longest[:_MOST_STEPS])):
        state = "" if step.state == "success" else f" ({step.state})"
        times = round_seconds(step.seconds), _format_time_taken(step.usual_seconds)
        rows.append(
            [name_step(step) + state, str(step.try_number), *times, _list_phases(step.phases)]
        )
    if rest := [path[at].seconds for at in longest[_MOST_STEPS:]]:
        rows.append([format_count(len(rest), "shorter step"), "", round_seconds(sum(rest)), "", ""])
    rows += [list(total)] if total else []
    if all(row[3] in ("-", "", "USUAL") for row in rows):
        rows = [[*row[:3], row[4]] for row in rows]
    right = range(1, len(rows[0]) - 1) if rows else ()
    yield from (f"  {line}" for line in format_table(rows, right))
    jobs = {job: name_step(step) for step in path for job in step.jobs}
    yield from (f"  {format_cell(f'`{name}`: {job}')}" for job, name in jobs.items())


def _list_phases(phases: Mapping[PathPhase, float], longest_first: bool = False) -> str:
    names = sorted(phases, key=lambda name: -phases[name]) if longest_first else list(phases)
    shown = (name for name in names if phases[name] >= _SHOWN_SECONDS)
    return ", ".join(f"{name_path_phase(name)} {round_seconds(phases[name])}" for name in shown)
