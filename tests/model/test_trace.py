import pytest

from podlight.model.attempt import AttemptId
from podlight.model.trace import (
    SpanRef,
    derive_attempt_span,
    derive_process_span,
    derive_run_span,
    derive_trace_id,
    parse_traceparent,
)

SPAN = SpanRef("ab" * 16, "cd" * 8, sampled=False)


def test_a_traceparent_round_trips():
    assert parse_traceparent(SPAN.traceparent()) == SPAN


@pytest.mark.parametrize(
    "text", ["", "00-ab-cd-01", SPAN._replace(trace_id="0" * 32).traceparent()]
)
def test_a_malformed_traceparent_is_none(text):
    assert parse_traceparent(text) is None


def test_a_run_keeps_the_trace_id_that_airflow_gave_it():
    assert derive_trace_id("etl", "daily", 1.0, SPAN.traceparent()) == SPAN.trace_id


def test_runs_of_one_name_that_started_apart_have_traces_apart():
    assert derive_trace_id("etl", "daily", 1.0) != derive_trace_id("etl", "daily", 1.002)


def test_each_try_and_each_process_has_a_span_of_its_own():
    first, second = (AttemptId("etl", "load", "daily", -1, number) for number in (1, 2))
    spans = [
        derive_run_span(SPAN.trace_id),
        *(derive_attempt_span(SPAN.trace_id, attempt) for attempt in (first, second)),
        *(derive_process_span(SPAN.trace_id, first, at) for at in (1.0, 2.0)),
    ]
    assert len({parse_traceparent(span.traceparent()).span_id for span in spans}) == 5
