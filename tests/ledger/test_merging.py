"""Facts give the same attempts in the ledger, and the same counts, in whatever order they come."""

import random
import shutil
from contextlib import contextmanager
from itertools import count, pairwise
from types import SimpleNamespace

import pytest
import sqlalchemy as sa
from msgspec.structs import replace

from podlight.ledger import schema
from podlight.ledger.retention import trim_ledger
from podlight.model.archive import MAX_INTERVALS
from podlight.model.attempt import LAUNCH_ANNOTATION, TI_ID_ANNOTATION
from podlight.model.facts.pod import NodeLabels
from podlight.model.timeline import MAX_PHASES
from podlight.tracker.cost.pricing import price_attempt
from tests.support.exporter import InProcessExporter
from tests.support.facts import MIB, NOON, PodFacts, make_attempt, summarize_pods

LATER = 1000


def send(exporter, facts, batch=10_000):
    for start in range(0, len(facts), batch):
        exporter.merge(SimpleNamespace(facts=facts[start : start + batch]))


def list_facts(*sources):
    return [fact for source in sources for fact in source.facts]


def settle(exporter):
    for _ in range(2):
        exporter.wait(200)


def read(exporter):
    """The attempts, oldest first. Executions are numbered by arrival, so that is left out."""
    found = exporter.attempts(limit=100)
    ordered = sorted(found, key=lambda one: (one.began_at, one.install))
    return [replace(one, execution=0) for one in ordered]


@pytest.fixture(scope="module")
def empty_ledger(tmp_path_factory):
    """A folder to copy, which is quicker than migrating a new ledger."""
    with InProcessExporter(folder := tmp_path_factory.mktemp("empty")):
        pass
    return folder


@pytest.fixture
def new_exporter(tmp_path, empty_ledger):
    folders = (tmp_path / str(number) for number in count())

    @contextmanager
    def make():
        with InProcessExporter(shutil.copytree(empty_ledger, next(folders))) as exporter:
            yield exporter

    return make


@pytest.fixture
def merge_in_any_order(new_exporter):
    """Return the attempts, which shuffled and repeated facts must give too."""

    def merge(*sources, batch=3):
        facts, results = list_facts(*sources), []
        shuffled = random.Random(1).sample(facts * 2, len(facts) * 2)
        for order in (facts, facts[::-1], shuffled):
            with new_exporter() as exporter:
                send(exporter, order, batch)
                results.append(read(exporter))
        assert results[0] == results[1] == results[2]
        return results[0]

    return merge


def identify(evidence, start):
    """What a process's first fact says of its execution, with each plugin and Airflow."""
    return {
        "airflow 3": {"ti_id": f"id-{start}"},
        "airflow 2": {"run_started_at": start - 5},
        "airflow 2, older plugin": {"traceparent": f"00-{int(start):032x}-{'1' * 16}-01"},
    }[evidence]


def execute(evidence, start, role="executor"):
    pod = PodFacts(role=role, start=start, name="worker" if role == "worker" else None)
    return (pod if role == "worker" else pod.up()).started(**identify(evidence, start))


EVIDENCE = ["airflow 3", "airflow 2", "airflow 2, older plugin"]


@pytest.mark.parametrize("role", ["executor", "worker"])
@pytest.mark.parametrize("evidence", EVIDENCE)
def test_a_run_that_is_made_again_has_attempts_of_its_own(merge_in_any_order, evidence, role):
    first = (
        execute(evidence, NOON, role).ended(20, "failed", error_type="KeyError").shipped(lines=3)
    )
    second = execute(evidence, NOON + LATER, role).ended(9).shipped(lines=5)
    found = merge_in_any_order(first, second)
    assert [(one.state, one.duration, one.log.lines) for one in found] == [
        ("failed", 13, 3),
        ("success", 2, 5),
    ]


@pytest.mark.parametrize("evidence", EVIDENCE)
def test_a_run_that_is_deleted_while_deferred_does_not_resume(merge_in_any_order, evidence):
    first = execute(evidence, NOON).ended(20, "deferred").exited()
    second = execute(evidence, NOON + LATER).ended(9, "deferred").exited(10)
    resumed = PodFacts(start=NOON + 2 * LATER).up().started(**identify(evidence, NOON + LATER))
    deleted, remade = merge_in_any_order(first, second, resumed.ended())
    assert (deleted.state, deleted.cause.kind, len(deleted.intervals)) == ("stopped", "deleted", 1)
    assert (remade.state, remade.duration, len(remade.intervals)) == ("success", LATER + 13, 2)


def test_a_process_that_outlives_its_deleted_run_keeps_its_own_end(merge_in_any_order):
    first = execute("airflow 3", NOON, "worker")
    first.ended(60, "server_terminated", intervention="deleted")
    second = execute("airflow 3", NOON + 20, "worker").ended(9)
    found = merge_in_any_order(first, second)
    assert [(one.state, one.ended_at - NOON) for one in found] == [("stopped", 60), ("success", 29)]


@pytest.mark.parametrize("evidence", ["annotation", "death", "database"])
def test_executions_are_told_apart_with_no_plugin(merge_in_any_order, evidence):
    def run(start, code, word):
        notes = {TI_ID_ANNOTATION: f"id-{start}"} if evidence == "annotation" else {}
        pod = PodFacts(start=start, **notes).up().exited(20, code if evidence == "death" else 0)
        if evidence == "database":
            pod.row(25, word, run_started_at=-3, queued_at=-1, started_at=6, ended_at=19)
        return pod

    found = merge_in_any_order(run(NOON, 137, "failed"), run(NOON + 40, 0, "success"))
    assert [len(one.intervals) for one in found] == [1, 1]
    if evidence == "database":
        assert [(one.state, one.duration) for one in found] == [("failed", 13), ("success", 13)]


def test_clearing_a_finished_run_makes_no_second_execution(merge_in_any_order):
    pod = execute("airflow 2", NOON).ended()
    for at, run_started_at in ((25, -5), (300, 290)):
        pod.row(at, "success", run_started_at=run_started_at, started_at=7, ended_at=20)
    assert len(merge_in_any_order(pod)) == 1


def test_each_execution_is_counted_once_though_the_first_is_heard_last(new_exporter):
    first = execute("airflow 3", NOON).ended(20, "failed").exited().used().shipped()
    second = execute("airflow 3", NOON + LATER).ended().exited().used().shipped()
    with new_exporter() as exporter:
        for pods in ([second], [first], [first, second]):
            send(exporter, list_facts(*pods))
            settle(exporter)
        counts = [exporter.metric("attempts_total", state=one) for one in ("failed", "success")]
        assert counts == [1, 1]
        assert [one.state for one in exporter.attempts(execution=1)] == ["failed"]


def launch(namespace="jobs", launch_id="secret", **options):
    launcher = PodFacts(role="worker").started().launches(8, "secret", "jobs")
    child = PodFacts(
        role="operator", install=namespace, **{LAUNCH_ANNOTATION: launch_id}, **options
    )
    child.up(8).exited(18, 137, "OOMKilled").used(19).shipped(19, lines=0, withheld={"relayed": 2})
    launcher.attaches(9, child).relays(19, child, "allocating")
    return launcher.ended(20, "failed", error_type="AirflowException").shipped(), child


def test_a_pod_in_another_namespace_joins_its_launcher(merge_in_any_order):
    (found,) = merge_in_any_order(*launch())
    assert (found.install, found.cause.kind, found.log.state) == (
        "airflow",
        "oom_killed",
        "complete",
    )
    assert (found.intervals[0].pod.namespace, found.cause.last_lines) == ("jobs", ("allocating",))


@pytest.mark.parametrize("order", [(0, 1), (1, 0)])
def test_no_phantom_is_counted_while_one_side_is_unheard(new_exporter, order):
    sides = launch()
    with new_exporter() as exporter:
        for side in order:
            send(exporter, sides[side].facts, 2)
            settle(exporter)
        exporter.wait(7200)
        settle(exporter)
        assert [one.install for one in exporter.attempts()] == ["airflow"]
        assert exporter.metric("attempts_total") == exporter.metric("pods_created_total") == 1
        assert not exporter.metric("task_attempts_total", install="jobs")


@pytest.mark.parametrize("claim", [{"launch_id": "guessed"}, {"namespace": "intruder"}])
def test_a_pod_cannot_join_by_its_own_claim(merge_in_any_order, claim):
    found = {one.install: one for one in merge_in_any_order(*launch(**claim))}
    assert (len(found), found["airflow"].cause.kind) == (2, "exception")


def test_a_launched_pod_cannot_choose_another_attempt_of_the_install(merge_in_any_order):
    (found,) = merge_in_any_order(*launch(attempt=make_attempt("payroll")))
    assert (found.attempt.task_id, found.cause.kind) == ("load", "oom_killed")


def test_the_first_claim_of_a_launch_id_holds(merge_in_any_order):
    thief = PodFacts(role="worker", install="thief").started().launches(12, "secret", "jobs")
    found = {one.install: len(one.intervals) for one in merge_in_any_order(*launch(), thief)}
    assert found == {"airflow": 2, "thief": 1}


def test_an_executors_pod_in_another_namespace_brings_the_pods_that_it_launches(merge_in_any_order):
    scheduler = PodFacts(role="worker").launches(-1, "outer", "team")
    executor = PodFacts(install="team", **{LAUNCH_ANNOTATION: "outer"}).whole()
    child = PodFacts(role="operator", install="jobs", **{LAUNCH_ANNOTATION: "inner"})
    executor.launches(8, "inner", "jobs")
    (found,) = merge_in_any_order(scheduler, executor, child.up(8).exited(18))
    assert (found.install, found.state, found.log.lines) == ("airflow", "success", 10)
    assert [one.pod.namespace for one in found.intervals] == ["team", "jobs"]


def make_pokes(number, role):
    """A sensor's pods, which use more or less than they request, on two kinds of node."""
    pokes = []
    for poke in range(number):
        pod = PodFacts(
            role=role, start=NOON + 60 * poke, name="worker" if role == "worker" else None
        )
        state = "up_for_reschedule" if poke < number - 1 else "success"
        used = {"cpu_seconds": 2.0 + poke % 20, "peak_rss_bytes": (100 + poke % 7 * 64) * MIB}
        if role == "worker":
            pokes.append(pod.started().ended(state=state, **used).shipped())
        else:
            pod.whole(state, **used).used(disk_read_bytes=10)
            pokes.append(pod.say(3, NodeLabels({"type": "ab"[poke % 2]}), False))
    return pokes


@pytest.mark.parametrize("role", ["executor", "worker"])
def test_a_sensors_totals_are_exact_in_a_bounded_record(new_exporter, merge_in_any_order, role):
    pokes = make_pokes(110, role)
    (found,) = merge_in_any_order(*pokes, batch=250)
    whole = summarize_pods(*pokes)
    assert (found.state, found.duration, found.used) == ("success", whole.duration, whole.used)
    assert (found.log.state, found.log.lines) == ("complete", 1100)
    assert found.phase_seconds() == whole.phase_seconds()
    assert found.phase_seconds()["execution"] == 110 * 12
    assert "deferred" not in found.phase_seconds()
    assert sum(one.count for one in found.timeline if one.name == "rescheduled") == 109
    assert all(one.end == following.start for one, following in pairwise(found.timeline))
    assert len(found.timeline) <= MAX_PHASES
    assert len(found.intervals) <= MAX_INTERVALS + 10
    assert {one.role for one in found.intervals} == {"shared" if role == "worker" else role}
    assert sum(one.count for one in found.intervals) == 110

    with new_exporter() as exporter:
        prices, sizes = exporter.settings.tracker.prices, []
        assert sum(price_attempt(found, prices)) == pytest.approx(sum(price_attempt(whole, prices)))
        for start in (0, 40):
            send(exporter, list_facts(*pokes[start : start + 40]))
            with exporter.ledger.read() as connection:
                sizes.append(connection.scalar(sa.select(sa.func.length(schema.records.c.record))))
    assert sizes[1] < sizes[0] * 1.3


def test_a_launcher_keeps_running_while_its_many_pods_are_archived(merge_in_any_order):
    launcher = PodFacts().up().started()
    pods = [PodFacts(role="operator", start=NOON + 9).up().exited().used() for _ in range(60)]
    (found,) = merge_in_any_order(launcher, *pods, batch=100)
    assert (found.state, found.used.cpu_seconds) == ("running", 300)
    assert sum(one.count for one in found.intervals) == 61 > MAX_INTERVALS > len(found.intervals)


def test_a_task_that_prints_endless_starts_and_pods_has_a_bounded_record(new_exporter):
    pod = PodFacts().up()
    for number in range(1000):
        pod.attaches(6, PodFacts()).started(7 + number / 100, None)
    with new_exporter() as exporter:
        send(exporter, pod.ended().exited().shipped().facts)
        with exporter.ledger.read() as connection:
            assert connection.scalar(sa.select(sa.func.length(schema.records.c.record))) < 30_000
        assert exporter.attempts()[0].log.state == "unknown"


def test_launches_executions_and_archives_work_on_each_database_and_expire(in_process):
    remade = (execute("airflow 3", NOON + at) for at in (0, LATER))
    sources = [*launch(), *make_pokes(40, "executor")]
    for pod in sources[2:]:
        pod.facts = [
            replace(one, attempt=one.attempt and make_attempt("sensor")) for one in pod.facts
        ]
    for pod in remade:
        pod.ended().exited()
        pod.facts = [replace(one, attempt=make_attempt("remade")) for one in pod.facts]
        sources.append(pod)
    send(in_process, list_facts(*sources)[::-1], 200)
    settle(in_process)

    def count_rows():
        with in_process.ledger.read() as connection:
            tables = schema.attempts, schema.executions, schema.archive_pages, schema.launches
            return [
                connection.scalar(sa.select(sa.func.count()).select_from(one)) for one in tables
            ]

    assert count_rows() == [4, 1, 1, 2]
    in_process.wait(400 * 86400)
    trim_ledger(in_process.ledger, lambda *_: None)
    assert count_rows() == [0, 0, 0, 0]


@pytest.mark.parametrize("role", ["executor", "worker"])
def test_a_long_sensor_in_another_namespace_that_is_made_again_stays_exact(
    merge_in_any_order, role
):
    sources = []
    for number in range(70):
        start, run_start = NOON + 60 * number, NOON + 60 * (number - number % 35)
        pod = PodFacts(role=role, start=start, name="worker")
        if role == "executor":
            sources.append(pod.launches(-1, f"id-{number}", "team"))
            pod = PodFacts(install="team", start=start, **{LAUNCH_ANNOTATION: f"id-{number}"}).up()
        pod.started(**identify("airflow 2", run_start)).ended(state="up_for_reschedule").shipped()
        sources.append(pod.exited() if role == "executor" else pod)
    found = merge_in_any_order(*sources, batch=60)
    assert [(one.install, one.state, one.used.cpu_seconds, one.log.lines) for one in found] == [
        ("airflow", "stopped", 105, 350),
        ("airflow", "deferred", 105, 350),
    ]
