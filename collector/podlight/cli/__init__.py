"""The `podlight` command."""

import errno
import gc
import io
import os
import sys
from pathlib import Path

from podlight.cli.text import escape_control_chars
from podlight.model.errors import PodlightError

_SHORT_COMMANDS = ("attempts", "errors", "explain", "jobs", "runs")
_EXTRAS = {"airflow": "demo", "grafana_client": "grafana"}


def main() -> None:
    # NumPy would otherwise start a thread for every core, for algebra that no command does.
    os.environ["OPENBLAS_NUM_THREADS"] = "1"
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        try:
            _run(sys.argv[1:])
        finally:
            gc.freeze()  # Spares the exit a collection of every module.
            print(end="", flush=True)
    except KeyboardInterrupt:
        sys.exit(130)
    except PodlightError as error:
        sys.exit(f"podlight: {escape_control_chars(str(error))}")
    except UnicodeEncodeError:
        sys.exit("podlight: an argument or a variable is not UTF-8 text")
    except ModuleNotFoundError as error:
        extra = _EXTRAS.get(error.name or "", "collector")
        sys.exit(f"podlight: {error.name} is missing: install Podlight with its `{extra}` extra")
    except OSError as error:
        if error.errno not in (errno.EPIPE, errno.ENOSPC):
            raise
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)  # The exit would try to flush it again.
        sys.exit(1 if error.errno == errno.EPIPE else f"podlight: cannot write: {error.strerror}")


def _run(arguments: list[str]) -> None:
    match arguments:
        case ["agent"] | ["agent", "--config", _]:
            from podlight.cli.agent_start import run_agent

            run_agent(Path(arguments[2]) if arguments[1:] else None)
        case _:
            # Most of a command's time is imports, which free nothing.
            gc.set_threshold(50_000)
            if arguments and arguments[0] in _SHORT_COMMANDS:
                gc.disable()
            from podlight.cli.app import build_app

            build_app(arguments[:1])(prog_name="podlight")
