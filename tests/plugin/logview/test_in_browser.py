"""The demo's log view in a real browser, on a page that is never reloaded."""

import json
import os
import re
import time
from pathlib import Path

import psutil
import pytest
import urllib3

from podlight.config.stores import Local
from podlight.stores.registry import open_reader
from tests.demo.running import start_demo
from tests.plugin.logview.browser import open_browser
from tests.support.waiting import wait_for

pytestmark = [pytest.mark.browser, pytest.mark.xdist_group("browser"), pytest.mark.timeout(600)]

COUNT_REQUESTS = """
    return performance.getEntriesByType("resource").filter(one => /logs\\/1/.test(one.name)).length;
"""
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


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    with start_demo(tmp_path_factory.mktemp("demo")) as demo:
        demo.wait_until(lambda: "Ctrl-C stops" in demo.output, "the demo")
        demo.url = re.search(r"log view +(http://[\d.:]+)", demo.output)[1]
        yield demo


@pytest.fixture(scope="module")
def browser(tmp_path_factory):
    with open_browser(tmp_path_factory.mktemp("browser")) as browser:
        yield browser


def find_process(demo, title):
    family = psutil.Process(demo.process.pid).children(recursive=True)
    (process,) = [one for one in family if title in read_title(one)]
    return process


def test_a_killed_tasks_log_is_whole_and_ends_with_its_cause(demo, browser):
    browser.open(f"{demo.url}/dags/demo/runs/first/tasks/killed")
    text = wait_to_see(browser, "Killed")
    wanted = [*(f"holding {size} MiB" for size in (50, 100, 150, 200)), "last line before SIGKILL"]
    assert re.findall("|".join([*wanted, "Killed:"]), text) == [*wanted, "Killed:"], text
    assert "Podlight source details" in text, text
    if picture := os.environ.get("SCREENSHOT"):
        Path(picture).write_bytes(browser.screenshot())


def test_an_open_page_gets_new_lines_and_then_closing_lines_that_come_late(demo, browser):
    reader = open_reader(Local(path=str(demo.folder / "store")))

    def pause_at_new_row(after):
        def find():
            line = reader.find_newest({"run_id": "second", "task_id": "chatty"}, after + 1, 2**62)
            return line and '"row ' in line.text and line

        text = wait_for(find, "a row", 180).text
        task = find_process(demo, f"airflow worker -- {json.loads(text)['ti_id']}")
        task.suspend()
        return task, int(re.search(r"row (\d+)", text)[1])

    run = {"dag_run_id": "second", "logical_date": None}
    urllib3.request("POST", f"{demo.url}/api/v2/dags/demo/dagRuns", json=run, timeout=60)
    task, _ = pause_at_new_row(0)
    browser.open(f"{demo.url}/dags/demo/runs/second/tasks/chatty")
    browser.run("performance.setResourceTimingBufferSize(10000)")
    wait_to_see(browser, "row ")
    resumed = time.time_ns()
    task.resume()
    _, row = pause_at_new_row(resumed)
    list_rows = lambda: map(int, re.findall(r"row (\d+)", browser.run(READ_END)))  # noqa: E731
    wait_for(lambda: max(list_rows(), default=0) >= row, "the new rows")

    exporter = find_process(demo, "podlight exporter")
    requests = browser.run(COUNT_REQUESTS)
    wait_for(lambda: browser.run(COUNT_REQUESTS) > requests, "the page to refresh")
    exporter.suspend()
    try:
        task.kill()
        time.sleep(6)  # The page makes its last request within 3 s, before any closing line exists.
    finally:
        exporter.resume()
    assert "Killed: it received SIGKILL" in wait_to_see(browser, "Log complete")
