"""Work that fails if it can tell that it is sampled. Each case runs for STRESS_SECONDS."""

import asyncio
import cProfile
import ctypes
import faulthandler
import gc
import json
import multiprocessing
import os
import pstats
import random
import signal
import subprocess
import sys
import tempfile
import threading
import time
import warnings
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

libc = ctypes.CDLL(None)
libc_with_gil = ctypes.PyDLL(None)
THRESHOLDS = gc.get_threshold()
SIGNALS = signal.valid_signals()
HANDLERS = {number: signal.getsignal(number) for number in SIGNALS}


def run(*names):
    for name in names:
        end, rounds = time.monotonic() + float(os.environ["STRESS_SECONDS"]), 0
        while not rounds or time.monotonic() < end:
            globals()[name]()
            rounds += 1
        print(f"{name} ran {rounds} times", flush=True)


def spin(seconds=0.03):
    end = time.monotonic() + seconds
    while time.monotonic() < end:
        descend(20)


def descend(depth):
    return sum(descend(depth - 1) for _ in [0]) if depth else 0


def looks_around():
    assert {number: signal.getsignal(number) for number in SIGNALS} == HANDLERS
    assert threading.enumerate() == [threading.main_thread()]
    assert sys._current_frames() == {threading.get_ident(): sys._getframe()}
    assert not signal.pthread_sigmask(signal.SIG_BLOCK, ())
    assert (sys.gettrace(), sys.getprofile(), sys.getswitchinterval()) == (None, None, 0.005)
    state = random.getstate()
    spin()
    assert random.getstate() == state


def makes_brief_calls():
    """It takes the GIL back before a waiting thread wakes, and so may starve that thread."""
    for _ in range(100):
        descend(100)
        os.stat("/")


def forks():
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        if not (pid := os.fork()):
            os._exit(gc.get_threshold() != THRESHOLDS)
    assert os.waitpid(pid, 0)[1] == 0
    assert not caught, caught[0]


def uses_pools():
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # A pool's own threads cause the warning.
        with multiprocessing.get_context("fork").Pool(2, maxtasksperchild=1) as pool:
            assert pool.map(abs, [-1, -2, -3]) == [1, 2, 3]
    assert subprocess.run(["true"], preexec_fn=os.getpid).returncode == 0


def sleeps_in_native_code():
    """Neither call tries again after a signal."""
    assert libc.usleep(20_000) == 0
    assert libc_with_gil.usleep(int(float(os.environ.get("HOLD_SECONDS", 0.3)) * 1e6)) == 0


def computes_with_gil():
    assert len(json.loads("[" + "[1]," * 300_000 + "1]")) == 300_001
    spin(0.005)


def uses_threads():
    with ThreadPoolExecutor(4) as pool:
        for done in [pool.submit(one) for one in (spin, computes_with_gil, spin, spin)]:
            done.result()


def uses_asyncio():
    async def main():
        assert await asyncio.gather(*(asyncio.sleep(0.01, one) for one in (1, 2))) == [1, 2]
        assert await (await asyncio.create_subprocess_exec("true")).wait() == 0

    asyncio.run(main())


def waits_for_signals():
    """The kernel would give a signal that this thread blocks to any thread that does not."""
    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGUSR2])
    os.kill(os.getpid(), signal.SIGUSR2)
    time.sleep(0.005)
    assert signal.sigtimedwait([signal.SIGUSR2], 60)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGUSR2])


def collects_garbage():
    threads = set()

    class Cycle:
        def __del__(self):
            threads.add(threading.get_ident())

    for _ in range(20_000):
        one = Cycle()
        one.me = one
    gc.collect(0)
    assert threads == {threading.get_ident()}


@contextmanager
def switching_often():
    """The GIL then changes hands within a sample, as it does when the sampler is preempted."""
    sys.setswitchinterval(1e-6)
    try:
        yield time.monotonic() + 0.1
    finally:
        sys.setswitchinterval(0.005)


def frees_its_locals():
    """Code that does not close a file relies on this."""
    freed = []

    class File:
        def __del__(self):
            freed.append(True)

    def write(depth):
        return write(depth - 1) if depth else (file := File(), sum(range(200)), file)[1]

    with switching_often() as end:
        while time.monotonic() < end:
            write(60)
            assert freed.pop()


def switches_collection_off():
    with switching_often() as end:
        while time.monotonic() < end:
            assert gc.isenabled()
            gc.disable()
            descend(40)
            assert not gc.isenabled()
            gc.enable()
    while gc.get_threshold() != THRESHOLDS:
        time.sleep(0.001)


def profiles_itself():
    with cProfile.Profile() as profile:
        time.sleep(0.06)
    assert not [name for name in pstats.Stats(profile).stats if "podlight_airflow" in name[0]]


def uses_faulthandler():
    assert not faulthandler.is_enabled()
    with tempfile.TemporaryFile() as file:
        faulthandler.enable(file)
        assert faulthandler.is_enabled()
        faulthandler.dump_traceback_later(0.01, file=file)
        while not os.fstat(file.fileno()).st_size:
            time.sleep(0.01)
        faulthandler.cancel_dump_traceback_later()
        assert faulthandler.disable()


def handles_sigurg():
    received = []
    signal.signal(signal.SIGURG, lambda *_: received.append(1))
    while (
        not handles_sigurg.__dict__.setdefault("since", time.monotonic()) < time.monotonic() - 0.1
    ):
        spin()
    sleeps_in_native_code()
    assert not received


def uses_gevent():
    from gevent import monkey

    if not monkey.is_module_patched("os"):
        monkey.patch_all()
    import gevent

    # Unsampled too, gevent can miss the exit of its first child. A restart would make that likely.
    gevent.get_hub().loop.install_sigchld()
    threads = os.listdir("/proc/self/task")
    jobs = [gevent.spawn(time.sleep, 0.01), gevent.spawn(spin), gevent.spawn(forks)]
    gevent.joinall(jobs, raise_error=True)
    assert os.listdir("/proc/self/task") == threads


def closes_its_files():
    os.closerange(3, 4096)
    with tempfile.TemporaryFile() as file:
        time.sleep(0.05)
        forks()
        assert not file.read()


CASES = [
    "looks_around",
    "makes_brief_calls",
    "forks",
    "waits_for_signals",
    "uses_pools",
    "sleeps_in_native_code",
    "computes_with_gil",
    "uses_threads",
    "uses_asyncio",
    "collects_garbage",
    "frees_its_locals",
    "switches_collection_off",
    "profiles_itself",
    "uses_faulthandler",
    "handles_sigurg",
    "closes_its_files",
]
"""Some leave threads or other changes behind, so the order matters.

 `uses_gevent` needs a Python that has it."""
