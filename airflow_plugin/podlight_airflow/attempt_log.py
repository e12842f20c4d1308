"""Writes an attempt's log records to the console, and to a forwarding address if one is set."""

from datetime import datetime
from types import SimpleNamespace
from typing import Any

from podlight.model.attempt import AttemptId
from podlight.model.log_format import Record, format_json, format_text
from podlight.model.trace import SpanRef, derive_attempt_span, derive_trace_id
from podlight_airflow import versions
from podlight_airflow.console import AttemptConsole
from podlight_airflow.guard import suppress_errors, warn_of
from podlight_airflow.masking import mask_escaped
from podlight_airflow.settings import get_plugin_settings


class AttemptLog:
    """Adds the attempt's context to each record and writes it in the chosen format."""

    def __init__(self, attempt: AttemptId, ti_id: str = "", alone: bool = False) -> None:
        self.console = AttemptConsole(attempt, alone)
        self._settings = get_plugin_settings()
        self._context: dict[str, Any] = {
            **attempt.fields(),
            "map_index": attempt.map_index,
            "try_number": attempt.try_number,
        }
        if ti_id:
            self._context["ti_id"] = ti_id
        self._shown_trace_id = ""
        self.records_written = 0

    def set_prefix(self, ti: Any, dag_run: Any = None) -> None:
        """Start each line from now on with Airflow's `task_log_prefix_template`."""
        with suppress_errors("render task_log_prefix_template"):
            if template := versions.get_option("logging", "task_log_prefix_template"):
                # A run that was started by hand may have no logical date.
                date = dag_run and (
                    versions.read_logical_date(dag_run) or versions.read_run_after(dag_run)
                )
                self._context["prefix"] = render_prefix(template, ti, dag_run, date)

    def set_span(self, span: SpanRef, shown_in_text: bool) -> None:
        """Link each line from now on to *span*."""
        self._context.update(trace_id=span.trace_id, span_id=span.span_id)
        self._shown_trace_id = span.trace_id if shown_in_text else ""

    def write(self, record: Record) -> None:
        """Write one record that has passed Airflow's masker. This never raises."""
        self.records_written += 1
        try:
            record = mask_escaped(record)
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

    def add_to(self, logger: Any) -> None:
        """Write each record of one of Airflow 3's loggers too, just before it is rendered."""
        *before, renderer = logger._processors
        if not any(getattr(one, "__name__", "") == "mask_logs" for one in before):
            raise AttributeError("mask_logs")
        logger._processors = [*before, self.copy_record, renderer]

    def copy_record(self, logger: Any, method: str, record: dict[str, Any]) -> dict[str, Any]:
        """The structlog processor that `add_to` adds."""
        self.write(record)
        return record

    def flush(self) -> None:
        """Give forwarded records a moment to leave."""
        if self._settings.forward:
            from podlight_airflow.forward import get_forwarder

            get_forwarder().flush(self._settings.flush_seconds)

    def _forward(self, record: Record) -> None:
        from podlight_airflow.forward import get_forwarder

        # No frame names the attempt there, so its ids replace a record's fields of the same name.
        get_forwarder().send(format_json({**record, **self._context}, {}))


def open_trigger_log(ti: Any, log_path: str = "") -> AttemptLog:
    """The log of a deferred attempt, on the triggerer's console."""
    attempt = versions.identify(ti, log_path)
    log = AttemptLog(attempt, versions.read_ti_id(ti))
    dag_run = versions.read_trigger_run(ti)
    log.set_prefix(ti, dag_run)
    carried = versions.read_traceparent(ti)
    if carried or dag_run:
        start = dag_run.start_date.timestamp() if dag_run and dag_run.start_date else 0
        trace_id = derive_trace_id(ti.dag_id, ti.run_id, start, carried)
        log.set_span(derive_attempt_span(trace_id, attempt), shown_in_text=False)
    return log


def render_prefix(template: str, ti: Any, dag_run: Any, date: datetime | None) -> str:
    """Render Airflow's `task_log_prefix_template`, the text before each of an attempt's lines.

    The first lines come before the DAG is parsed, so the template gets what is known of the task
    instance and its run, not the task's whole context. Any other name renders as nothing.
    """
    from jinja2 import ChainableUndefined
    from jinja2.sandbox import SandboxedEnvironment

    context = {
        "ti": ti,
        "task_instance": ti,
        "dag": SimpleNamespace(dag_id=ti.dag_id),
        "task": SimpleNamespace(dag_id=ti.dag_id, task_id=ti.task_id),
        "run_id": ti.run_id,
        "try_number": ti.try_number,
    }
    if dag_run:
        context["dag_run"] = dag_run
        context["data_interval_start"] = dag_run.data_interval_start
        context["data_interval_end"] = dag_run.data_interval_end
    if date:
        context["logical_date"] = context["execution_date"] = date
        context["ts"] = date.isoformat()
        context["ts_nodash"] = f"{date:%Y%m%dT%H%M%S}"
        context["ds"] = f"{date:%Y-%m-%d}"
        context["ds_nodash"] = f"{date:%Y%m%d}"
    environment = SandboxedEnvironment(undefined=ChainableUndefined)
    return " ".join(environment.from_string(template).render(context).splitlines())
