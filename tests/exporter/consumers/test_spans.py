from podlight.exporter.consumers.spans.consumer import IDLE_SECONDS, RunTracer
from podlight.exporter.sources.databases.scheduler.tables import DagRun
from podlight.model.trace import SpanRef, derive_attempt_span
from tests.support.facts import NOON, PodFacts, make_attempt, merge_all, summarize_pods

TRACE = "ab" * 16
RUN = DagRun(
    1, "etl", "r1", "success", "manual", None, None, NOON, NOON, NOON + 1, NOON + 99, "", False
)


def started(try_number, start=NOON, **fields):
    pod = PodFacts(make_attempt(try_number=try_number), start=start).up()
    parent = SpanRef(TRACE, f"{try_number:016x}").traceparent()
    return pod.started(**{"traceparent": parent, "sends_span": True, "max_tries": 1, **fields})


def killed(pod):
    return pod.exited(20, 137, "OOMKilled").used().shipped().deleted(23)


class Traced(RunTracer):
    def __init__(self, *pods, with_database=()):
        super().__init__(self._keep, with_database)
        self.spans, self.trace_ids = [], set()
        for pod in pods:
            self.add_attempt(merge_all(pod.facts)[0][pod.attempt], summarize_pods(pod), 0)

    def _keep(self, install, trace, spans):
        self.trace_ids.add(trace.trace_id)
        self.spans += spans

    def named(self, name):
        return [span for span in self.spans if span.name == name]


def test_an_attempts_phases_fill_its_span():
    traced = Traced(started(1).ended(sent_span=True).exited().deleted(23))

    attempt, *phases = traced.spans
    assert [one.name for one in phases] == [
        "unscheduled",
        "pull_and_init",
        "boot",
        "execution",
        "teardown",
    ]
    assert {phase.parent_id for phase in phases} == {attempt.span_id}
    assert [attempt.start, *(one.end for one in phases)] == [
        *(one.start for one in phases),
        attempt.end,
    ]


def test_a_killed_process_gets_a_stand_in_for_its_own_spans_to_hang_from():
    (stand_in,) = Traced(killed(started(1))).named("execute.load")

    assert stand_in.span_id == f"{1:016x}"
    assert stand_in.parent_id == derive_attempt_span(TRACE, make_attempt()).span_id
    assert stand_in.error == "out of memory"


def test_a_try_that_never_started_joins_its_retrys_trace():
    traced = Traced(killed(PodFacts().up()), started(2, NOON + 60).ended().exited())

    assert (traced.trace_ids, len(traced.named("attempt.load"))) == ({TRACE}, 2)


def test_without_a_database_the_root_comes_once_the_run_is_idle():
    traced = Traced(started(1).ended().exited())
    traced.close_idle(lambda install: [make_attempt("next")], IDLE_SECONDS + 1)
    assert not traced.named("run.etl")

    traced.close_idle(lambda install: [], 3 * IDLE_SECONDS)

    (root,) = traced.named("run.etl")
    assert traced.named("attempt.load")[0].parent_id == root.span_id


def test_the_root_waits_for_a_retry():
    traced = Traced(killed(started(1)))
    traced.close_idle(lambda install: [], 5 * IDLE_SECONDS)

    assert not traced.named("run.etl")


def test_with_a_database_the_root_is_airflows_run_and_comes_once():
    traced = Traced(started(1).ended().exited(), with_database={"airflow"})
    traced.add_run(
        "airflow", RUN._replace(traceparent=SpanRef(TRACE, "1" * 16, False).traceparent())
    )
    traced.close_all()

    assert [(span.start, span.end) for span in traced.named("run.etl")] == [(NOON, NOON + 99)]
    assert traced.trace_ids == {TRACE}


def test_with_airflows_own_tracing_ours_hang_from_its_task_and_add_no_root():
    pod = started(1, airflow_traces=True, sends_span=False).ended().exited()
    traced = Traced(pod, with_database={"airflow"})
    traced.add_run("airflow", RUN)
    traced.close_all()

    assert traced.named("attempt.load")[0].parent_id == f"{1:016x}"
    assert not traced.named("run.etl") + traced.named("task_run.load")


def test_a_run_that_was_deleted_and_made_again_gets_a_second_root():
    again = started(1, NOON + 30, traceparent=SpanRef("cd" * 16, "2" * 16).traceparent())
    traced = Traced(started(1).ended().exited(), again.ended().exited())
    traced.close_all()

    roots, attempts = traced.named("run.etl"), traced.named("attempt.load")
    assert [one.parent_id for one in attempts] == [one.span_id for one in roots]
    assert (len(traced.trace_ids), [one.start for one in roots]) == (2, [NOON, NOON + 30])
