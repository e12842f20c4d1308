"""`airflow tasks run --raw` runs the task's code, and sends all that it prints to its job."""

import os
from contextlib import ExitStack
from typing import Any

import msgspec

from podlight_airflow.airflow2.channel import Sender
from podlight_airflow.airflow2.records import send_records
from podlight_airflow.execution import Execution
from podlight_airflow.guard import suppress_errors
from podlight_airflow.notes import Brief
from podlight_airflow.versions import read_word

_VARIABLE = "_PODLIGHT_HANDOVER"

_forked_from: list[Sender] = []
"""Holds the job's sender in the job and its forks, but not in a process that sudo started."""


def hand_over(brief: Brief, sender: Sender) -> None:
    """In the job: leave word for the task's process, whether that is forked or started anew."""
    os.environ[_VARIABLE] = msgspec.json.encode((brief, sender.token)).decode()
    _forked_from.append(sender)


def withdraw() -> None:
    """In the job: undo `hand_over`."""
    os.environ.pop(_VARIABLE, None)
    _forked_from.clear()


def run_task(wrapped: Any, _: Any, args: Any, kwargs: Any) -> Any:
    """Wraps Airflow's `_run_raw_task`."""
    ti, execution, error = args[1], None, None
    with ExitStack() as stack:
        with suppress_errors("describe the task"):
            execution = _begin(ti, stack)
        try:
            return wrapped(*args, **kwargs)
        except BaseException as raised:
            error = raised
            raise
        finally:
            if execution:
                with suppress_errors("note the task's outcome"):
                    state = read_word(ti.state)
                    execution.conclude("" if state == "running" else state, error)
                    execution.close()


def _begin(ti: Any, stack: ExitStack) -> Execution | None:
    from airflow.utils.log.secrets_masker import SecretsMasker

    if not (handed := os.environ.pop(_VARIABLE, None)):
        return None
    brief, token = msgspec.json.decode(handed, type=tuple[Brief, str])
    if _forked_from:
        sender = _forked_from[0]
        # A child process that inherits these would bypass logging, and with it the masker.
        os.dup2(sender.fd, 1)
        os.dup2(sender.fd, 2)
    else:
        sender = Sender(os.dup(1), token)
        stack.enter_context(send_records(sender))

    stock_add_mask = SecretsMasker.add_mask

    def add_mask(masker: Any, secret: Any, name: Any = None) -> None:
        # Airflow calls this again for each string within a dictionary or a list.
        if isinstance(secret, str):
            sender.send("secret", [secret, name if isinstance(name, str) else None])
        stock_add_mask(masker, secret, name)

    SecretsMasker.add_mask = add_mask
    return Execution(brief, ti.task, lambda note: sender.send("note", msgspec.to_builtins(note)))
