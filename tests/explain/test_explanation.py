import pytest
from msgspec.structs import replace

from podlight.cli.attempt_views import format_explanation
from podlight.explain.explanation import explain_attempt, summarize_instances
from podlight.model.cause import Cause
from podlight.model.timeline import Phase
from tests.support.facts import NOON, PodFacts, make_attempt, summarize_pods


def render(summary):
    return list(format_explanation(explain_attempt(summary, NOON + 99_999)))


def run_instance(index, start=NOON, try_number=1, **ended):
    attempt = make_attempt(map_index=index, try_number=try_number)
    return summarize_pods(PodFacts(attempt, start=start + index).whole(**ended))


def test_the_timeline_adds_up_without_the_time_before_the_attempt():
    summary = summarize_pods(PodFacts().whole())
    summary = replace(summary, timeline=(Phase("upstream", NOON - 153, NOON), *summary.timeline))
    explanation = explain_attempt(summary, NOON)
    assert sum(row.seconds for row in explanation.timeline) == 21
    assert dict(explanation.context)["upstream"] == "2 min 33 s, until it was scheduled"
    assert ["in", "all", "21", "s"] in [line.split()[:4] for line in render(summary)]


def test_a_sensor_rescheduled_110_times_is_explained_on_one_screen():
    pokes = [PodFacts(start=NOON + 60 * poke).whole("up_for_reschedule") for poke in range(110)]
    summary = summarize_pods(*pokes, PodFacts(start=NOON + 60 * 110).whole())
    explanation = explain_attempt(summary, NOON)
    rows = {row.name: row.seconds for row in explanation.timeline}
    assert rows["execution (111 times)"] == pytest.approx(111 * 12)
    assert "rescheduled (110 times)" in rows
    assert sum(rows.values()) == pytest.approx(110 * 60 + 21)
    assert explanation.pods[0] == ("earlier", "106 pods")
    assert len(render(summary)) < 40


@pytest.mark.parametrize("intervention", ["cleared", "marked_failed", "marked_success"])
def test_a_stop_says_which_it_was(intervention):
    summary = summarize_pods(PodFacts().whole("server_terminated", intervention=intervention))
    assert render(summary)[2] == f"Stopped: {intervention.replace('_', ' ')} in Airflow."


def test_an_operator_pods_exit_code_and_last_lines_are_shown():
    text = "its container exited with code 3"
    cause = Cause("exit_code", text, exit_code=3, last_lines=("login with ***", "no such table"))
    lines = render(replace(summarize_pods(PodFacts().whole("failed")), cause=cause))
    assert lines[2].startswith(f"Failed: {text}.")
    assert lines[4:7] == ["Last lines of the container", "  | login with ***", "  | no such table"]


def test_a_mapped_task_is_summarised_with_its_failures_first():
    failure = {"state": "failed", "error_type": "KeyError", "error": "'id'"}
    attempts = [
        run_instance(index, **(failure if index in (3, 7, 9) else {})) for index in range(20)
    ]
    task = summarize_instances([*attempts, run_instance(9, NOON + 99, try_number=2)])
    assert task.outcome == "2 of 20 instances failed; 18 succeeded."
    assert task.problems == [("[3, 7]", "Failed: KeyError: 'id'.")]
    assert task.first.attempt.map_index == 3


def test_the_instances_of_a_deleted_run_do_not_count():
    deleted = [run_instance(index, state="failed") for index in range(3)]
    again = [run_instance(index, NOON + 999) for index in range(2)]
    assert summarize_instances([*again, *deleted]).outcome == "All 2 instances succeeded."
