"""`airflow tasks run --local` watches the task's process, so the console is written from here."""

import os
import resource
import secrets
import threading
import time
from contextlib import ExitStack
from types import SimpleNamespace
from typing import Any

import msgspec
import wrapt

from podlight_airflow import versions
from podlight_airflow.airflow2 import raw
from podlight_airflow.airflow2.channel import Parser, Sender
from podlight_airflow.airflow2.records import format_time, send_records
from podlight_airflow.console import write_all
from podlight_airflow.guard import suppress_errors
from podlight_airflow.notes import Note
from podlight_airflow.recording import Recording

DRAIN_SECONDS = 10

# Airflow's masker holds a lock of RE2's while it works. A fork must not inherit that lock held.
_masking = threading.Lock()
os.register_at_fork(
    before=_masking.acquire, after_in_parent=_masking.release, after_in_child=_masking.release
)


def attach(module: Any) -> None:
    from airflow.task.task_runner.base_task_runner import BaseTaskRunner
    from airflow.utils.log.secrets_masker import SecretsMasker

    versions.require(module._run_task_by_local_task_job, "args", "ti")
    versions.require(module._run_raw_task, "args", "ti")
    versions.require(module.LocalTaskJobRunner.handle_task_exit, "return_code")
    versions.require(BaseTaskRunner._read_task_logs, "stream")
    versions.require(SecretsMasker.add_mask, "secret", "name")

    wrapt.wrap_function_wrapper(module, "_run_task_by_local_task_job", _run_job)
    wrapt.wrap_function_wrapper(module, "_run_raw_task", raw.run_task)
    wrapt.wrap_function_wrapper(module, "LocalTaskJobRunner.handle_task_exit", _handle_exit)
    wrapt.wrap_function_wrapper(BaseTaskRunner, "_read_task_logs", _read_task_logs)


class _Watch:
    """Reads the channel in a thread, and is the attempt's only writer on the console."""

    current: "_Watch | None" = None

    def __init__(self, ti: Any) -> None:
        self._ti = ti
        self._recording = Recording(versions.identify(ti))
        brief = self._recording.prepare(ti, ti.get_dagrun(), ti.max_tries)
        self._began = False
        self.code: int | None = None
        self._fd, writing = os.pipe()
        self.sender = Sender(writing, secrets.token_hex(12))
        raw.hand_over(brief, self.sender)
        self._reader = threading.Thread(target=self._read, name="podlight-lines", daemon=True)
        self._reader.start()

    def close(self) -> None:
        self.sender.send("end", None)
        raw.withdraw()
        os.close(self.sender.fd)
        self._reader.join(DRAIN_SECONDS)
        if self._began:
            # A killed task stays `running` until the scheduler notices, and then becomes this.
            fate = "up_for_retry" if self._ti.is_eligible_to_retry() else "failed"
            used = resource.getrusage(resource.RUSAGE_CHILDREN)
            self._recording.report_end(self._recording.noted_state or fate, self.code, used)

    def _read(self) -> None:
        """Nothing here may log: that would write to the pipe which only this thread empties."""
        parser, ended = Parser(self.sender.token), False
        while not ended and (data := os.read(self._fd, 1 << 16)):
            with _masking, suppress_errors("read the task's lines"):
                for kind, body in parser.feed(data):
                    ended = ended or kind == "end"
                    self._take(kind, body)
        for kind, body in parser.finish():
            self._take(kind, body)
        os.close(self._fd)

    @suppress_errors("write a line")
    def _take(self, kind: str, body: Any) -> None:
        if kind == "output":
            at = format_time(time.time())
            kind = "record"
            body = {"timestamp": at, "level": "info", "event": body, "logger": "task.stdout"}
        if kind == "record":
            body["event"] = versions.redact(body["event"])
            self._recording.log.write(body)
        elif kind == "secret":
            from airflow.utils.log.secrets_masker import mask_secret

            mask_secret(*body)
        elif kind == "note":
            self._began = True
            self._recording.take_note(msgspec.convert(body, Note))


def _run_job(wrapped: Any, _: Any, args: Any, kwargs: Any) -> Any:
    options, ti = args
    with ExitStack() as stack:
        if not options.interactive:
            with suppress_errors("follow the task"):
                _Watch.current = watch = _Watch(ti)
                stack.callback(suppress_errors("report the task's end")(watch.close))
                stack.enter_context(send_records(watch.sender))
        return wrapped(*args, **kwargs)


def _handle_exit(wrapped: Any, _: Any, args: Any, kwargs: Any) -> Any:
    if _Watch.current and _Watch.current.code is None:
        with suppress_errors("note the task's exit"):
            _Watch.current.code = int(args[0] if args else kwargs["return_code"])
    return wrapped(*args, **kwargs)


def _read_task_logs(wrapped: Any, _: Any, args: Any, kwargs: Any) -> Any:
    """With `run_as_user`, sudo closes our pipe, so messages come with the output Airflow reads."""
    if not (watch := _Watch.current):
        return wrapped(*args, **kwargs)
    stream, token = args[0], watch.sender.token

    def readline() -> str:
        unfinished = ""
        while token in (line := stream.readline()):
            output, _, message = line.partition(token)
            unfinished += output
            write_all(watch.sender.fd, (token + message).encode())
        return str(unfinished + line)

    return wrapped(SimpleNamespace(readline=readline))
