"""Runs one of the real servers that `make test-servers` installs."""

import subprocess
from contextlib import contextmanager
from pathlib import Path

import urllib3

from tests.support.waiting import wait_for

TOOLS = Path(__file__).parents[2] / ".tools" / "bin"


def tool(name):
    """The path of an installed program."""
    assert (TOOLS / name).exists(), f"{name} is missing: run `make .tools/bin/{name}`"
    return str(TOOLS / name)


@contextmanager
def run_server(command, ready_url, folder):
    """Run *command* until the block ends, which begins once *ready_url* answers 200."""
    folder.mkdir(parents=True, exist_ok=True)
    log = folder / "server.log"

    def is_ready():
        assert process.poll() is None, log.read_text()
        try:
            return urllib3.request("GET", ready_url, retries=False, timeout=5).status == 200
        except urllib3.exceptions.HTTPError:
            return False

    with (
        log.open("w") as output,
        subprocess.Popen(command, stdout=output, stderr=output, cwd=folder) as process,
    ):
        try:
            wait_for(is_ready, ready_url)
            yield
        finally:
            process.kill()
