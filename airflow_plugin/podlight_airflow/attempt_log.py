"""Where an attempt's masked records go: the console, and a forwarding address if one is set."""

from typing import Any

from podlight.model.attempt import AttemptId
from podlight.model.log_format import Record, format_json, format_text
from podlight.model.trace import SpanRef, derive_attempt_span, derive_trace_id
from podlight_airflow import versions
from podlight_airflow.console import Console
from podlight_airflow.guard import suppress_errors, warn_of
from podlight_airflow.prefix import render_prefix
from podlight_airflow.settings import get_settings


class AttemptLog:
    """Adds the attempt's context to each record and writes it in the chosen format."""

    def __init__(self, attempt: AttemptId, alone: bool = False) -> None:
        self.console = Console(attempt, alone)
        self._settings = get_settings().plugin
        self._context: dict[str, Any] = {
            **attempt.fields(),
            "map_index": attempt.map_index,
            "try_number": attempt.try_number,
        }
        self._shown_trace_id = ""

    def set_prefix(self, ti: Any, dag_run: Any = None) -> None:
        """Start each line from now on with Airflow's `task_log_prefix_template`."""
        with suppress_errors("render task_log_prefix_template"):
            if template := versions.get_option("logging", "task_log_prefix_template"):
                date = versions.read_logical_date(dag_run) if dag_run else None
                self._context["prefix"] = render_prefix(template, ti, dag_run, date)

    def set_span(self, span: SpanRef, shown_in_text: bool) -> None:
        """Link each line from now on to *span*."""
        self._context.update(trace_id=span.trace_id, span_id=span.span_id)
        self._shown_trace_id = span.trace_id if shown_in_text else ""

    def write(self, record: Record) -> None:
        """Write one record. This never raises."""
        try:
            if self._settings.format == "json":
                self.console.write_line(format_json(record, self._context))
            else:
                prefix = self._context.get("prefix", "")
                for line in format_text(record, prefix, self._shown_trace_id):
                    self.console.write_line(line)
            if self._settings.forward:
                self._forward(record)
        except Exception as error:
            warn_of("write a line", error)

    def flush(self) -> None:
        """Give forwarded records a moment to leave."""
        if self._settings.forward:
            from podlight_airflow.forward import get_forwarder

            get_forwarder().flush(self._settings.flush_seconds)

    def _forward(self, record: Record) -> None:
        from podlight_airflow.forward import get_forwarder

        # No frame names the attempt there, so its ids outrank a record's fields of the same name.
        get_forwarder().send(format_json({**record, **self._context}, {}))


def open_trigger_log(ti: Any, log_path: str = "") -> AttemptLog:
    """The log of a deferred attempt, on the triggerer's console."""
    attempt = versions.identify(ti, log_path)
    log = AttemptLog(attempt)
    dag_run = getattr(ti, "dag_run", None)  # Only Airflow 2 gives the triggerer the run.
    log.set_prefix(ti, dag_run)
    carried = versions.read_traceparent(ti)
    if carried or dag_run:
        start = dag_run.start_date.timestamp() if dag_run and dag_run.start_date else 0
        trace_id = derive_trace_id(ti.dag_id, ti.run_id, start, carried)
        log.set_span(derive_attempt_span(trace_id, attempt), shown_in_text=False)
    return log
