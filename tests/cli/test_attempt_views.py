from podlight.cli.attempt_views import format_attempts, format_explanation
from podlight.explain.explanation import explain_attempt
from tests.support.facts import NOON, PodFacts, make_attempt, summarize_pods


def test_the_table_has_the_start_the_wait_and_the_duration():
    killed = PodFacts(make_attempt("big", map_index=3)).out_of_memory()
    running = PodFacts().created().placed(115).running(118).started(120, 121)
    waiting = PodFacts(make_attempt("stuck")).created()
    lines = format_attempts([summarize_pods(one) for one in (killed, running, waiting)], NOON + 210)
    assert lines == [
        "STARTED (UTC)        DAG  TASK    RUN  TRY  STATE          WAIT    DURATION  CPU  "
        "PEAK MEMORY  CAUSE",
        "2027-01-02 12:00:07  etl  big[3]  r1     1  failed          7 s        13 s  5 s  "
        "    512 MiB  oom_killed",
        "2027-01-02 12:02:00  etl  load    r1     1  running       2 min  1 min 30 s    -  "
        "          -",
        "-                    etl  stuck   r1     1  waiting  3 min 30 s           -    -  "
        "          -",
    ]


def test_a_tasks_text_cannot_steer_the_terminal():
    text = "a\x1b[2J\nb"
    summary = summarize_pods(
        PodFacts(make_attempt(run=text)).started(owner=text).ended(state="failed", error=text)
    )
    lines = [*format_attempts([summary], NOON), *format_explanation(explain_attempt(summary, NOON))]
    assert not {"\x1b", "\n"} & set("".join(lines))


def test_an_attempt_that_waits_is_explained_so_far():
    pod = PodFacts().created().condition(0, "PodScheduled", "False", message="Insufficient cpu")
    text = "\n".join(format_explanation(explain_attempt(summarize_pods(pod), NOON + 90)))
    assert "Waiting: no node can take its pod. Insufficient cpu." in text
    assert f"1 min 30 s  {'█' * 40} so far" in text
