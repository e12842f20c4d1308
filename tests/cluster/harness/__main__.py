"""A real single-node Kubernetes, in namespaces and cgroups of its own.

run COMMAND    start it, run the command inside, and remove it
up             start it and leave it running
enter COMMAND  run a command inside it
down           remove it
"""

import os
import signal
import sys
import time
from concurrent.futures import ThreadPoolExecutor

from tests.cluster.harness import dockerfile, images, sandbox
from tests.cluster.harness.layout import RUN


def _on_interruption(handler):
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, handler)


def _step(title, work, *arguments):
    print(title, end=": ", flush=True)
    began = time.monotonic()
    result = work(*arguments)
    print(f"{time.monotonic() - began:.0f} s", flush=True)
    return result


def main(action="", *command):
    if os.geteuid() != 0:
        sys.exit("the test cluster needs root")
    _on_interruption(lambda number, frame: sys.exit(128 + number))

    if action == "enter":
        signal.signal(signal.SIGINT, lambda number, frame: None)  # Ctrl-C is for the command.
        return sandbox.enter(command).returncode
    if action == "down":
        return sandbox.remove()
    if action not in ("run", "up"):
        sys.exit(__doc__)

    if sandbox.first_process():
        sys.exit("a test cluster is already running: `make cluster-down` removes it")
    sandbox.remove()
    keep = False
    try:
        sandbox.start(outlive=action == "up")
        archive = RUN / "tmp/image.tar"
        with ThreadPoolExecutor() as background:
            building = background.submit(dockerfile.build, archive)
            built = _step("Building the tests' images", images.build)
            _step("Building the Dockerfile", building.result)
        _step("Starting Kubernetes", sandbox.wait_until_ready)
        _step("Loading Podlight's image", images.import_archive, archive)
        _step("Loading the tests' images", images.load, built)
        keep = action == "up"
        return 0 if keep else sandbox.enter(command).returncode
    finally:
        if not keep:
            _on_interruption(signal.SIG_IGN)  # A second Ctrl-C must not cut the removal short.
            sandbox.remove()


sys.exit(main(*sys.argv[1:]))
