"""Checks the demo's log view in a real browser. Given a file's name, it saves a screenshot."""

import json
import re
import sys
import tempfile
import time
from pathlib import Path

import psutil
import urllib3

from podlight.config.stores import Local
from podlight.stores.readers import open_reader
from tests.demo.running import start_demo
from tests.plugin.logview.browser import open_browser
from tests.support.waiting import wait_for

# The page draws only the lines in sight.
READ_END = """
    const log = document.querySelector('[data-testid="virtual-scroll-container"]');
    if (log) log.scrollTop = log.scrollHeight;
    return log ? log.innerText : "";
"""


def wait_to_see(browser, words):
    return wait_for(lambda: words in (text := browser.run(READ_END)) and text, words, 180)


def read_title(process):
    try:
        return " ".join(process.cmdline())
    except psutil.NoSuchProcess:
        return ""


def check_killed_task(browser, url):
    browser.open(f"{url}/dags/demo/runs/first/tasks/killed")
    text = wait_to_see(browser, "Killed")
    wanted = [*(f"holding {size} MiB" for size in (50, 100, 150, 200)), "last line before SIGKILL"]
    assert re.findall("|".join([*wanted, "Killed:"]), text) == [*wanted, "Killed:"], text
    assert "Podlight source details" in text, text


def time_running_task(browser, url, demo):
    """Seconds from a line's printing to its showing. The task is paused, to keep it running."""
    reader = open_reader(Local(path=str(demo.folder / "store")))

    def pause_at_new_row(after):
        def find():
            line = reader.find_newest({"run_id": "second", "task_id": "chatty"}, after + 1, 2**62)
            return line and "row" in line.text and line

        line = wait_for(find, "a row", 180)
        title = f"airflow worker -- {json.loads(line.text)['ti_id']}"
        family = psutil.Process(demo.process.pid).children(recursive=True)
        (task,) = [one for one in family if title in read_title(one)]
        task.suspend()
        return task, line

    run = {"dag_run_id": "second", "logical_date": None}
    urllib3.request("POST", f"{url}/api/v2/dags/demo/dagRuns", json=run, timeout=60)
    task, line = pause_at_new_row(0)
    try:
        browser.open(f"{url}/dags/demo/runs/second/tasks/chatty")
        wait_to_see(browser, "row ")
        resumed = time.time_ns()
        task.resume()
        _, line = pause_at_new_row(resumed)
        wanted = int(re.search(r"row (\d+)", line.text)[1])
        rows = lambda: map(int, re.findall(r"row (\d+)", browser.run(READ_END)))  # noqa: E731
        wait_for(lambda: max(rows(), default=0) >= wanted, "the new rows")
        return (time.time_ns() - line.time) / 1e9
    finally:
        task.resume()


def main(screenshot=None):
    with tempfile.TemporaryDirectory() as folder, start_demo(Path(folder)) as demo:
        demo.wait_until(lambda: "Ctrl-C stops" in demo.output, "the demo")
        url = re.search(r"log view +(http://[\d.:]+)", demo.output)[1]
        with open_browser(Path(folder) / "browser") as browser:
            check_killed_task(browser, url)
            print("The killed task's log is whole, and ends with its cause.", flush=True)
            if screenshot:
                Path(screenshot).write_bytes(browser.screenshot())
            seconds = time_running_task(browser, url, demo)
    print(f"A running task's line showed {seconds:.1f} s after it was printed; the limit is 5 s.")
    sys.exit(seconds > 5)


if __name__ == "__main__":
    main(*sys.argv[1:])
