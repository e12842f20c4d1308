from podlight.cli.attempt_views import print_attempts
from podlight.cli.explanation import explain
from tests.support.facts import NOON, PodFacts, make_attempt, summarize_pods


def test_the_table(capsys):
    mapped = PodFacts(make_attempt("big", map_index=3)).out_of_memory()
    print_attempts([summarize_pods(mapped), summarize_pods(PodFacts().up().started())], NOON + 97)
    assert capsys.readouterr().out.splitlines() == [
        "BEGAN (UTC)          DAG  TASK    RUN  TRY  STATE      DURATION  CPU  PEAK MEMORY  CAUSE",
        "2027-01-02 12:00:00  etl  big[3]  r1     1  failed         13 s  5 s      512 MiB  "
        "oom_killed",
        "2027-01-02 12:00:00  etl  load    r1     1  running  1 min 30 s    -            -",
    ]


def test_a_tasks_text_cannot_steer_the_terminal(capsys):
    text = "a\x1b[2J\nb"
    summary = summarize_pods(
        PodFacts(make_attempt(run=text)).started(owner=text).ended(state="failed", error=text)
    )
    print_attempts([summary], NOON)
    shown = capsys.readouterr().out + "".join(explain(summary, NOON))
    assert "\x1b" not in shown
    assert shown.count("\n") == 2


def test_an_attempt_that_waits_is_explained_so_far():
    story = PodFacts().created().condition(0, "PodScheduled", "False", message="Insufficient cpu")
    text = "\n".join(explain(summarize_pods(story), NOON + 90))
    assert "Waiting: no node can take its pod. Insufficient cpu." in text
    assert f"1 min 30 s  {'█' * 40} so far" in text
