"""Tells a task's own frames from those of libraries, and names them for people."""

import os
import re
from functools import lru_cache
from itertools import pairwise
from typing import Literal

import msgspec

from podlight.model.facts.stacks import StackFrame
from podlight_airflow.stacks.buffer import RawFrame

_PLUGIN = os.path.dirname(os.path.dirname(__file__)) + "/"
_LAUNCHERS = ("/bin/airflow", "/bin/celery")
_INSTALLED = re.compile(r".*/(?:site-packages|dist-packages|lib(?:64)?/python3\.\d+t?)/(.+)")
_OPERATORS = re.compile(r"airflow/(providers/.*/)?(operators|sensors|transfers)/")
_POD_OPERATORS = re.compile(r"airflow/providers/cncf/kubernetes/(operators/(pod|job)|utils/pod_m)")
_CHILD_WAITS = re.compile(r"(.*/)?subprocess\.py|multiprocessing/|concurrent/futures/process")
_SENSORS = ("airflow/sensors/base.py", "airflow/sdk/bases/sensor.py")
_BASE_OPERATORS = (*_SENSORS, "airflow/models/baseoperator.py", "airflow/sdk/bases/operator.py")
_CALLERS = ("airflow/utils/operator_helpers.py", "airflow/sdk/execution_time/callback_runner.py")
_PYTHON_OPERATOR = ".PythonOperator.execute_callable"
_SIGNAL_HANDLERS = ("handle_timeout", "signal_handler", "_on_term")
_ANONYMOUS = ("<listcomp>", "<dictcomp>", "<setcomp>", "<genexpr>")
_DECORATORS = re.compile(r"\._*(wrap|inner|decorat)\w*$")


class CodeLocation(msgspec.Struct, frozen=True, gc=False):
    """What one thread's stack says."""

    frames: tuple[StackFrame, ...]
    """In the order of `ThreadStack.frames`."""
    calling: str
    callers: tuple[str, ...]
    external: Literal["", "process", "pod"]
    between_pokes: bool

    @property
    def is_own(self) -> bool:
        return bool(self.frames) and self.frames[0].own


@lru_cache(maxsize=256)
def locate(raw: tuple[RawFrame, ...]) -> CodeLocation:
    """Describe a stack whose innermost frame comes first."""
    frames: list[StackFrame] = []
    for path, name, line in raw:
        function, file, own = _name_frame(path, name)
        if file.startswith("airflow/") and function.endswith(_SIGNAL_HANDLERS):
            frames.clear()  # It runs on top of the code that it interrupts.
            continue
        if function and not (frames and (frames[-1].function, frames[-1].file) == (function, file)):
            frames.append(StackFrame(function, file, line, own))
    if not frames:
        return CodeLocation((), "", (), "", False)
    first = (
        [one for one in frames if one.own]
        or _find_installed_task(frames)
        or [one for one in frames if _OPERATORS.match(one.file)][:1]
        or [one for one in frames if one.file.startswith("airflow/")][:1]
        or frames[:1]
    )
    inner = frames[: frames.index(first[0])]
    called = [one.function for one in inner if not _DECORATORS.search(one.function)]
    external: Literal["", "process", "pod"] = ""
    if any(_POD_OPERATORS.match(one.file) for one in (*inner, first[0])):
        external = "pod"
    elif any(_CHILD_WAITS.match(one.file) for one in inner):
        external = "process"
    # The libraries' frames further out are Airflow's way to the task, the same in every task.
    return CodeLocation(
        frames=(*first, *inner),
        calling=called[-1] if called else "",
        callers=tuple(one.function for one in reversed(first[1:4])),
        external=external,
        between_pokes=frames[0].file in _SENSORS and frames[0].function.endswith("execute"),
    )


def _find_installed_task(frames: list[StackFrame]) -> list[StackFrame]:
    """The frames of the installed package that holds the task's operator or its callable."""
    for caller, frame in pairwise(reversed(frames)):
        is_called = caller.file in _CALLERS or caller.function.endswith(_PYTHON_OPERATOR)
        is_operator = caller.file in _BASE_OPERATORS and frame.function.endswith(
            ("execute", "poke")
        )
        if (is_called or is_operator) and not frame.file.startswith("airflow/"):
            package = frame.file.partition("/")[0]
            return [one for one in frames if one.file.partition("/")[0] == package]
    return []


@lru_cache(maxsize=2048)
def _name_frame(path: str, name: str) -> tuple[str, str, bool]:
    """A function's name, its file's, and whether it is the task's own. No name means to skip it."""
    *outer, function = name.split(".<locals>.")
    if function in _ANONYMOUS:
        function = next((one for one in reversed(outer) if one not in _ANONYMOUS), "")
    if not function or path.startswith(_PLUGIN) or path.endswith(_LAUNCHERS) or path[:1] != "/":
        return "", "", False
    if installed := _INSTALLED.match(path):
        package = installed[1].partition("/")[0].removesuffix(".py")
        return f"{package}.{function}", installed[1], False
    return function, os.path.basename(path), True
