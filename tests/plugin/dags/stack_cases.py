"""Work that hangs, crashes or runs out of memory. It runs with Airflow and without."""

import ctypes
import hashlib
import json
import os
import random
import signal
import socket
import subprocess
import sys
import threading
import time
from contextlib import suppress

MIB = 1 << 20


class Released(Exception):
    """The test has seen what it was waiting for."""


def run(*names):
    """Run each case until it ends, or until SIGUSR1."""

    def release(*_):
        raise Released

    signal.signal(signal.SIGUSR1, release)
    for name in names:
        with suppress(Released):
            print(f"case {name} in process {os.getpid()}", flush=True)
            globals()[name]()


def on_socket():
    old, database = (socket.create_server(("127.0.0.1", 0)) for _ in range(2))
    with old, database, socket.create_connection(old.getsockname()) as unused:
        unused.send(b"?")
        time.sleep(0.05)
        with socket.create_connection(database.getsockname(), timeout=600) as connection:
            print(f"asking 127.0.0.1:{database.getsockname()[1]}", flush=True)
            connection.send(b"password=canary-in-a-local")
            connection.makefile().readline()


def on_lock():
    lock, done = threading.Lock(), threading.Event()
    lock.acquire()
    threading.Thread(target=in_other_thread, args=(done,)).start()
    try:
        lock.acquire()
    finally:
        done.set()


def in_other_thread(done):
    done.wait()


def on_sleep():
    time.sleep(600)


def on_child():
    subprocess.run(["sleep", "600.123"])


def on_cpu():
    while True:
        sum(range(1000))


def holding_gil():
    ctypes.PyDLL(None).sleep(600)


def fork_and_hold_gil():
    if not (pid := os.fork()):
        os._exit(0)
    ctypes.PyDLL(None).sleep(600)
    return pid


def crash():
    ctypes.string_at(0)


def rest():
    time.sleep(2)


def grow_slowly():
    rows = []
    while True:
        rows.append([str(number) for number in range(20_000)])
        time.sleep(0.005)


def allocate_at_once():
    return len(b"x" * (4000 * MIB))


def grow_in_numpy():
    import numpy

    return numpy.ones((25_000, 20_000)).sum()


def grow_in_child():
    subprocess.run([sys.executable, "-c", "b'x' * (4000 << 20)"])
    time.sleep(600)


def grow_in_thread():
    thread = threading.Thread(target=parse_pages)
    thread.start()
    thread.join()


def parse_pages():
    page, pages = json.dumps([{"id": str(number)} for number in range(50_000)]), []
    while True:
        pages.append(json.loads(page))


def hold_much():
    held = b"x" * (340 * MIB)
    time.sleep(600)
    return held


def compute(seconds):
    end = time.monotonic() + seconds
    while time.monotonic() < end:
        sum(range(300))


def doze(seconds):
    time.sleep(seconds)


def hash_without_gil(seconds, block=bytes(MIB // 4)):
    end = time.monotonic() + seconds
    while time.monotonic() < end:
        hashlib.sha256(block).digest()


def sum_with_gil(seconds):
    sum(range(int(seconds * 4e7)))


def wait_on_event(seconds):
    threading.Event().wait(seconds)


def mix():
    """Spend MIX_SECONDS in seeded steps of about MIX_STEP, and print each function's true time."""
    draw = random.Random(os.environ["MIX_SEED"])
    kinds = [compute, doze, hash_without_gil, sum_with_gil, wait_on_event]
    weights, truth = [draw.random() for _ in kinds], {kind.__name__: 0 for kind in kinds}
    step, end = float(os.environ["MIX_STEP"]), time.monotonic() + float(os.environ["MIX_SECONDS"])
    while (start := time.monotonic()) < end:
        [kind] = draw.choices(kinds, weights)
        kind(step * draw.uniform(0.2, 1.8))
        truth[kind.__name__] += time.monotonic() - start
    print(f"truth {json.dumps(truth)}", flush=True)
