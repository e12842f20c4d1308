"""Scores "Slower than usual" and the finish estimate on seeded histories.

Each history is 120 days long. A twentieth of its attempts take three times as long as they would
have, and stay in the history, as real ones do.
"""

import random
from datetime import UTC, datetime
from graphlib import TopologicalSorter
from statistics import mean

from podlight.ledger.task_runs import KEPT_RUNS
from podlight.model.baseline import Measurement, estimate_range, is_slow
from podlight.model.finish import PastRun, estimate_run, estimate_tasks
from podlight.model.runs.dependencies import RunDependencies
from podlight.model.runs.graph import GraphTask
from podlight.model.runs.record import RunAttempt, RunName, RunRecord
from podlight.model.runs.summary import HISTORY_RUNS
from tests.support.facts import NOON

DAY = 86400


def _is_monday(at):
    return datetime.fromtimestamp(at, UTC).weekday() == 0


# The standard deviation of the logarithm, the hours between runs, and the factor by day and time.
SHAPES = {
    "steady": (0.05, 24, lambda day, at: 1),
    "noisy": (0.2, 24, lambda day, at: 1),
    "weekly": (0.1, 24, lambda day, at: 4 if _is_monday(at) else 1),
    "drifting up": (0.1, 24, lambda day, at: 1.01**day),
    "drifting down": (0.1, 24, lambda day, at: 0.99**day),
    "short weekends": (0.1, 24, lambda day, at: 0.3 if (at // DAY + 3) % 7 >= 5 else 1),
    "hourly, long at 02:00": (0.1, 1, lambda day, at: 4 if at % DAY == 7200 else 1),
    "hourly, long on Mondays": (0.1, 1, lambda day, at: 4 if _is_monday(at) else 1),
    "very noisy": (0.3, 24, lambda day, at: 1),
}


def score_slowdowns(shape, tasks, days=120):
    """Return the shares of slowdowns and of ordinary attempts that are told."""
    noise, hours, factor = SHAPES[shape]
    told = {True: [], False: []}
    for seed in range(max(tasks * hours // 24, 1)):
        rng, history = random.Random(f"{shape} {seed}"), []
        usual, start = 60 * 30 ** rng.random(), NOON + rng.randrange(7) * DAY
        for number in range(days * 24 // hours):
            at, slowed = start + number * hours * 3600, rng.random() < 0.05
            seconds = usual * factor((at - start) / DAY, at) * rng.lognormvariate(0, noise)
            seconds *= 3 if slowed else 1
            older = history[number % 24 : -KEPT_RUNS : 24] if hours == 1 else []
            if found := estimate_range(older + history[-KEPT_RUNS:], at, UTC):
                told[slowed].append(is_slow(seconds, found))
            history.append(Measurement(at, seconds))
    return mean(told[True]), mean(told[False])


def _make_dag(rng):
    names = [f"t{number}" for number in range(rng.randint(5, 25))]
    upstream = {
        name: rng.sample(names[max(place - 4, 0) : place], min(place, rng.randint(1, 2)))
        for place, name in enumerate(names)
    }
    order = TopologicalSorter(upstream).static_order()
    graph = {name: GraphTask(tuple(upstream[name])) for name in order}
    return graph, {name: 30 * 40 ** rng.random() for name in names}


def _simulate_run(rng, graph, usual, at, factor, noise):
    """Return when each task began and ended. One in fifty takes three times as long."""
    times = {}
    for name, task in graph.items():
        began = max((times[one][1] for one in task.upstream), default=at) + rng.uniform(1, 5)
        seconds = usual[name] * factor * rng.lognormvariate(0, noise)
        times[name] = began, began + seconds * (3 if rng.random() < 0.02 else 1)
    return times


def _estimate_at(graph, past, at, times, now):
    attempts = [
        RunAttempt(
            b"",
            name,
            -1,
            1,
            "",
            *(("success", began, end) if end <= now else ("running", began, None)),
        )
        for name, (began, end) in times.items()
        if began <= now
    ]
    record = RunRecord(RunName("", "", ""), 0, attempts, graph=graph)
    tasks = estimate_tasks(RunDependencies(record), past[-HISTORY_RUNS:], at, at, now, UTC)
    return estimate_run(graph, tasks).ends_at


def score_finish(shape, dags, shares=(0.5, 0.6, 0.7, 0.8, 0.9), runs=20):
    """Return by share of the run the error, as a ratio to that of the last ten runs' mean.

    The mean is not allowed to name a time that has passed. A noisy DAG's runs also vary as a whole.
    """
    noise, _, factor = SHAPES[shape]
    ours, theirs = dict.fromkeys(shares, 0), dict.fromkeys(shares, 0)
    for seed in range(dags):
        rng, past, took = random.Random(f"{shape} {seed}"), [], []
        graph, usual = _make_dag(rng)
        for day in range(20 + runs):
            at = NOON + day * DAY
            whole = factor(day, at) * rng.lognormvariate(0, noise if "noisy" in shape else 0)
            times = _simulate_run(rng, graph, usual, at, whole, noise)
            seconds = max(end for _, end in times.values()) - at
            for share in shares if day >= 20 else ():
                estimate = _estimate_at(graph, past, at, times, at + seconds * share)
                ours[share] += abs(estimate - at - seconds) / seconds
                theirs[share] += abs(max(mean(took[-10:]), seconds * share) - seconds) / seconds
            past.append(PastRun(at, at, times))
            took.append(seconds)
    return {share: ours[share] / theirs[share] for share in shares}


def main():
    print(f"{'':26}slowdowns told  ordinary told")
    for shape in SHAPES:
        found, false = score_slowdowns(shape, 100)
        print(f"{shape:26}{found:14.1%}{false:15.2%}", flush=True)
    shares = 0.1, 0.3, 0.5, 0.6, 0.7, 0.8, 0.9
    print(f"\n{'error against the mean':26}", *(f"{share:4.0%}" for share in shares), " 50-90%")
    for shape in ("steady", "noisy", "weekly", "drifting up"):
        ratios = score_finish(shape, 20, shares)
        late = mean(ratios[share] for share in shares[2:])
        print(
            f"{shape:26}", *(f"{one:4.2f}" for one in ratios.values()), f"{late:7.2f}", flush=True
        )


if __name__ == "__main__":
    main()
