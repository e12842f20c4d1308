"""Stacks, profiles and curves from facts to closing lines, the API, `explain` and notices."""

import json
from itertools import permutations

import pytest
from click.testing import CliRunner

from podlight.cli.app import build_app
from podlight.ledger.records import load_attempts, make_key
from podlight.ledger.stored import encode_attempt
from podlight.model.facts.curves import UsageCurves
from podlight.model.facts.stacks import FunctionTime, Profiled, StackFrame, ThreadStack
from podlight.model.facts.usage import Usage
from podlight.tracker.message import format_plain
from podlight.tracker.profile_requests import ProfileRequest, StalledRequest
from tests.support.exporter import InProcessExporter
from tests.support.facts import MIB, NOON, PodFacts, make_attempt
from tests.support.stacks import add_profile, add_silence, add_stack, make_curves
from tests.tracker.helpers import UNUSED_URL, list_posted, run_jobs

DAY = 86400


def start(day=0, **options):
    return PodFacts(make_attempt(run=f"r{day}"), start=NOON + day * DAY, **options).up().started()


def succeed(day=0, **seconds):
    pod, end = start(day), 8 + sum(seconds.values())
    if end > 13:
        add_profile(pod, end, **seconds)
    return pod.ended(end).exited(end + 1).used(end + 2).shipped(end + 2).deleted(end + 3)


def finish(exporter, *pods):
    exporter.now = max(fact.at for pod in pods for fact in pod.facts) + 1
    exporter.merge(*pods)
    exporter.wait(10)


def ask(exporter, request):
    with exporter.ledger.read() as connection:
        return request.answer(connection, exporter.settings, exporter.now)


def load_record(exporter, pod):
    key = make_key(pod.install, pod.attempt)
    with exporter.ledger.read() as connection:
        return load_attempts(connection, [key])[key].record


@pytest.fixture
def explain(sqlite_exporter, tmp_path, monkeypatch):
    (tmp_path / "config.yaml").write_text(json.dumps(sqlite_exporter.config))
    monkeypatch.setenv("PODLIGHT_CONFIG", str(tmp_path / "config.yaml"))
    return lambda *options: CliRunner().invoke(build_app([]), ["explain", "etl", "load", *options])


def test_the_closing_lines_name_the_function_that_took_most(sqlite_exporter):
    finish(sqlite_exporter, succeed(parse=24, fetch=6))
    line = "Most time: `parse` (etl.py:20), 80% of 30 s, on CPU in `json.loads`."
    assert line in sqlite_exporter.closing_lines()


def test_a_stack_that_comes_after_the_closing_lines_corrects_them(sqlite_exporter):
    finish(sqlite_exporter, pod := PodFacts().out_of_memory())
    finish(sqlite_exporter, add_stack(pod, 19, "memory"))
    last = sqlite_exporter.closing_lines()[-1]
    assert last.startswith("Correction: Killed: out of memory, in `load_all` (etl.py:88).")


@pytest.mark.parametrize(
    ("usual", "against"), [({"parse": 50, "fetch": 5}, "5 s"), ({"parse": 2}, "at most 3 s")]
)
def test_a_slow_attempt_names_the_function_that_gained(sqlite_exporter, usual, against):
    for day in range(5):
        finish(sqlite_exporter, succeed(day, **usual))
    finish(sqlite_exporter, succeed(5, parse=usual["parse"] + 50, fetch=60))
    line = (
        f"The extra time went to `fetch` (etl.py:40): 1 min, waiting, against {against} in run r4."
    )
    assert line in sqlite_exporter.closing_lines()
    assert ask(sqlite_exporter, ProfileRequest()).sections[0].sentences[0] == line


def test_explain_shows_the_stack_the_profile_and_the_curves(sqlite_exporter, explain):
    curves = make_curves(NOON + 5, [60, 100, 140, 220, 300, 380], connections=2)
    pod = PodFacts().out_of_memory().used(curves=curves)
    add_profile(add_stack(pod, 19, "memory", calling="json.loads"), 19, parse=8, fetch=2)
    finish(sqlite_exporter, pod)

    text = explain().output
    assert "Stack, from 1 s before its end\n  load_all  etl.py:88, calling json.loads\n" in text
    assert "Memory grew most in `parse` (etl.py:20), by 300 MiB." in text
    assert "  20%, 2 s  `fetch` (etl.py:40), waiting\n" in text
    assert f"  memory, peak 512 MiB\n  │{'┄' * 50}{'█' * 10} limit 512 MiB\n" in text
    assert "█ request 256 MiB\n" in text
    assert "  connections, peak 2\n" in text
    fields = json.loads(explain("--json").output)
    assert fields["stack"]["threads"][0]["frames"][0]["function"] == "load_all"
    assert fields["location"]["line"] == 88
    assert ask(sqlite_exporter, ProfileRequest(dag_ids=("other",))).stack is None


def test_explain_writes_a_profile_whose_views_add_up(sqlite_exporter, explain, tmp_path):
    finish(sqlite_exporter, succeed(parse=24, fetch=6))
    assert explain("--profile", str(tmp_path / "load.json")).exit_code == 0

    file = json.loads((tmp_path / "load.json").read_text())
    names = [frame["name"] for frame in file["shared"]["frames"]]
    views = {
        view["name"]: {
            ">".join(names[number] for number in stack): weight
            for stack, weight in zip(view["samples"], view["weights"], strict=True)
        }
        for view in file["profiles"]
    }
    assert views == {
        "Wall time": {"load>parse>json.loads": 24, "load>fetch": 6},
        "CPU time": {"load>parse>json.loads": 24},
        "Waiting": {"load>fetch": 6},
        "Memory growth": {"load>parse>json.loads": 300 * MIB},
    }
    assert "cannot write" in str(explain("--profile", str(tmp_path)).exception)


def test_an_attempt_with_no_profile_says_why_and_writes_nothing(sqlite_exporter, explain, tmp_path):
    finish(sqlite_exporter, succeed(parse=1))
    assert "over 5 s" in str(explain("--profile", str(tmp_path / "load.json")).exception)
    assert not (tmp_path / "load.json").exists()


def test_the_kernels_peak_is_drawn_at_the_kill_and_not_after_it(sqlite_exporter):
    curves = make_curves(NOON + 14, [100, 200, 300, 400, 1, 1])
    finish(sqlite_exporter, PodFacts().out_of_memory().used(curves=curves))
    memory = ask(sqlite_exporter, ProfileRequest()).curves.series[0]
    assert [point / MIB for point in memory.points] == [100, 200, 300, 512, 1, 1]


def test_curves_go_on_across_an_agents_restart_with_a_gap(sqlite_exporter):
    pod = start().say(11, Usage(curves=make_curves(NOON + 5, [1, 9, 2])))
    pod.say(21, Usage(curves=make_curves(NOON + 15, [3, 4, 5])))
    finish(sqlite_exporter, pod)
    memory = ask(sqlite_exporter, ProfileRequest()).curves.series[0]
    assert [point and point / MIB for point in memory.points] == [1, 9, 2, None, None, 3, 4, 5]


def test_on_a_shared_worker_the_curves_are_the_tasks_own(sqlite_exporter):
    pod = start(role="worker").used(final=False, curves=make_curves(NOON, [900] * 5))
    finish(sqlite_exporter, pod.say(12, make_curves(NOON + 7, [1, 2, 3])))
    curves = ask(sqlite_exporter, ProfileRequest()).curves
    assert (curves.pod, curves.series[0].points) == ("", [MIB, 2 * MIB, 3 * MIB])


@pytest.mark.parametrize("length", [1, 12, 1000])
def test_a_record_stays_under_5_kib_whatever_its_task_prints(sqlite_exporter, length):
    name, large = "n" * length, 2**50
    pod = PodFacts(make_attempt(run="scheduled__2027-01-02T12:00:00+00:00")).up()
    pod.started(traceparent="0" * 55, ti_id="0" * 36, operator="PythonOperator", owner="airflow")
    threads = (ThreadStack((StackFrame(name, name, large),) * 100, name),) * 100
    for at, reason in ((10, "memory"), (11, "periodic")):
        add_stack(pod, at, reason, threads=threads, address=name, child=name, memory_bytes=large)
    function = FunctionTime(name, name, large, 1, 1, large, name, (name,) * 100)
    times = {"started_at": NOON + 7, "seconds": 100}
    pod.say(12, Profiled(**times, sampled_at=NOON, cpu_seconds=1, functions=(function,) * 100))
    points = dict.fromkeys(("memory_mib", "millicores", "connections"), (large,) * 100)
    pod.say(12, UsageCurves(**times, step_seconds=2, **points))
    finish(
        sqlite_exporter,
        pod.ended()
        .exited()
        .used()
        .shipped()
        .row(21, "success", queued_at=0, started_at=7, ended_at=20),
    )

    size = len(encode_attempt(load_record(sqlite_exporter, pod)))
    assert size < 5 << 10
    assert ask(sqlite_exporter, ProfileRequest()).curves


def test_only_the_latest_process_keeps_samples_in_whatever_order_they_come(sqlite_exporter):
    for number, order in enumerate(permutations(range(3))):
        pods = [PodFacts(make_attempt(run=f"r{number}"), start=NOON + 60 * at) for at in range(3)]
        for poke, pod in enumerate(pods):
            add_stack(pod.up().started(), 10).ended(20, "up_for_reschedule")
            if poke < 2:
                add_profile(pod, 20, fetch=6 + poke)
        for poke in order:
            sqlite_exporter.merge(pods[poke])
        first, second, third = (one.samples for one in load_record(sqlite_exporter, pod).processes)
        assert (first, second.stack, second.profile.seconds) == (None, None, 7)
        assert third.stack


@pytest.fixture
def hang(tmp_path):
    """Return the stalled attempts and the notices of a task that hangs after some usual runs."""

    def hang(minutes=17, usual=60, runs=5, late=0, cores=None, url="", **fields):
        routes = {"all": {"url": UNUSED_URL}}
        with InProcessExporter(tmp_path, url, tracker={"routes": routes}) as exporter:
            for day in range(runs):
                finish(exporter, succeed(day, fetch=usual))
            at = 10 + minutes * 60
            pod = add_silence(start(runs), at, **fields).used(at, final=False, cores=cores)
            exporter.now = pod.start + at + late
            exporter.merge(pod)
            for _ in range(3):
                run_jobs(exporter, 70)
            assert not ask(exporter, StalledRequest(dag_ids=("other",))).attempts
            return ask(exporter, StalledRequest()).attempts, list_posted(exporter, "all")

    return hang


def test_a_task_that_is_silent_and_idle_far_longer_than_it_runs_is_told_once(hang, ledger_url):
    (stalled,), (message,) = hang(url=ledger_url)
    assert (stalled.idle_seconds, message.title) == (17 * 60, "airflow: etl.load has stalled")
    text = format_plain(message)
    assert "Silent and idle for 17 min, and it usually runs for 1 min 1 s." in text
    assert "Idle in `load_all` (etl.py:88), waiting on 10.2.3.4:5432." in text


@pytest.mark.parametrize(
    "case",
    [
        {"waiting_on": "next_poke"},
        {"activity": "busy"},
        {"usual": 600},
        {"minutes": 6},
        {"runs": 2},
        {"late": 3600},
        {"external": "pod", "cores": 0.9},
    ],
    ids=str,
)
def test_these_are_not_stalled(hang, case):
    assert hang(**case) == ([], [])


def test_an_operator_whose_pod_is_idle_too_is_stalled(hang):
    assert len(hang(external="pod", cores=0.002)[1]) == 1
