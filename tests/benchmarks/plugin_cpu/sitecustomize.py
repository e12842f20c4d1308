"""Counts the CPU that each thread spends in the plugin. Put this folder on `PYTHONPATH`.

A thread's clock runs for the plugin from when it imports or calls any of Podlight's code until
that returns, with all that it calls or imports and all threads that it starts. It stops for:

- the function of Airflow's that a wrapper calls as `wrapped`;
- the import of a module that the same process of stock Airflow imports too;
- a full garbage collection, which walks Airflow's objects whoever happens to set it off.

Each process leaves `ROLE-PID.json` in `$PLUGIN_CPU`, and reads `stock.json` there.
"""

import atexit
import functools
import gc
import importlib._bootstrap as bootstrap
import json
import os
import sys
import threading
import time
from collections import defaultdict
from contextlib import suppress
from types import FunctionType

FOLDER = os.environ["PLUGIN_CPU"]
seconds = defaultdict(float)
stock_modules = {"parent": (), "task": ()}
role = "parent"


class ThreadClock(threading.local):
    """Charges a thread's CPU to `label`, or to Airflow while that is None."""

    label, since, before_collection = None, 0, None

    def switch(self, label):
        before = self.label
        if label != before:
            now = time.thread_time()
            seconds[before] += now - self.since
            self.label, self.since = label, now
        return before


clock = ThreadClock()


def call_as(label, function, /, *args, **kwargs):
    before = clock.switch(label)
    try:
        return function(*args, **kwargs)
    finally:
        clock.switch(before)


def count(function):
    label = f"call {function.__module__.rpartition('.')[2]}.{function.__qualname__}"
    is_wrapper = function.__code__.co_varnames[:1] == ("wrapped",)

    @functools.wraps(function)
    def call(*args, **kwargs):
        if is_wrapper:
            uncounted = functools.partial(call_as, clock.label, args[0])
            args = functools.update_wrapper(uncounted, args[0], ["__name__"], []), *args[1:]
        return call_as(clock.label or label, function, *args, **kwargs)

    return call


def count_functions(owner, module):
    for name, value in list(vars(owner).items()):
        if getattr(value, "__module__", None) != module or name == "__getattr__":
            continue
        if isinstance(value, FunctionType):
            setattr(owner, name, count(value))
        elif isinstance(value, type):
            count_functions(value, module)


def count_thread(function):
    def run():
        call_as(f"thread {function.__qualname__}", function)

    return run


def find_and_load(name, *args, load=bootstrap._find_and_load):
    if name in sys.modules or not (clock.label or name.startswith("podlight")):
        return load(name, *args)
    if name in stock_modules[role] and not name.startswith("podlight"):
        return call_as(None, load, name, *args)
    module = call_as(f"import {name}", load, name, *args)
    before = clock.switch(None)
    if name.startswith("podlight_airflow."):
        count_functions(module, name)
    if name == "podlight_airflow.threads":
        start = module.start_thread
        module.start_thread = lambda function, **more: start(count_thread(function), **more)
    clock.switch(before)
    return module


def start_thread(thread, start=threading.Thread.start):
    if clock.label:
        thread.run = count_thread(thread.run)
    start(thread)


def skip_full_collection(phase, info):
    if info["generation"] == 2 and phase == "start":
        clock.before_collection = clock.switch(None)
    elif info["generation"] == 2:
        clock.switch(clock.before_collection)


def begin_task():
    global role
    role, clock.since = "task", 0
    seconds.clear()


def save():
    seconds.pop(None, None)
    with open(f"{FOLDER}/{role}-{os.getpid()}.json", "w") as file:
        json.dump({"seconds": seconds, "modules": list(sys.modules)}, file)


def save_and_exit(code, leave=os._exit):
    save()
    leave(code)


with suppress(FileNotFoundError), open(f"{FOLDER}/stock.json") as file:
    stock_modules = {name: set(modules) for name, modules in json.load(file).items()}
bootstrap._find_and_load = find_and_load
threading.Thread.start = start_thread
os._exit = save_and_exit
gc.callbacks.append(skip_full_collection)
os.register_at_fork(after_in_child=begin_task)
atexit.register(save)
