import pytest
from msgspec.structs import replace

from podlight.explain.closing import compose_lines, format_closing_line, read_log_state
from podlight.model.completeness import LogStatus
from tests.support.facts import PodFacts, summarize_pods


def test_one_oom_kill_advises_a_higher_limit():
    outcome = compose_lines(summarize_pods(PodFacts().out_of_memory()))[0]
    assert outcome.text.endswith("512 MiB limit. Raise its memory limit to 768Mi or more.")


def test_a_withheld_sidecar_is_named_without_blaming_the_plugin():
    log = LogStatus("complete", 10, withheld_sidecars={"dbt": 12})
    text = compose_lines(replace(summarize_pods(PodFacts().whole()), log=log))[-1].text
    assert text.startswith("Log complete: 10 lines. Not stored: 12 lines of container dbt,")
    assert "plugin" not in text


@pytest.mark.parametrize(
    ("log", "state"),
    [
        (LogStatus("complete", 10), "complete"),
        (LogStatus("empty"), "complete"),
        (LogStatus("shipping"), "shipping"),
        (LogStatus("lost", lost={"refused": 1}), "incomplete"),
        (LogStatus("withheld", withheld=1200), "incomplete"),
        (LogStatus("unknown", doubt="its node was lost"), "incomplete"),
    ],
)
def test_the_state_of_a_log_is_read_back_from_its_closing_lines(log, state):
    pod = PodFacts().whole("failed", error='"event":"Log complete')
    summary = replace(summarize_pods(pod), log=log)
    texts = [format_closing_line(line, summary, "") for line in compose_lines(summary)]
    assert (read_log_state(texts[:-1]), read_log_state(texts)) == ("", state)
