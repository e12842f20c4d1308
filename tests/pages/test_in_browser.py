"""The pages in real Airflow, under a path prefix, with FAB's login and an exporter's token alone.

SCREENSHOT_PAGES=docs/images/pages.png renews the README's picture.
"""

import json
import os
import subprocess
import time
from datetime import datetime
from pathlib import Path
from types import SimpleNamespace
from urllib.parse import quote
from zoneinfo import ZoneInfo

import pytest
import urllib3

from podlight.demo.processes import Processes
from podlight.model.units import format_bytes, format_money, format_seconds
from tests.pages.seeding import LATEST, MARKUP, SECRET, list_month
from tests.plugin.logview.browser import open_browser
from tests.support.airflow import Airflow
from tests.support.exporter import run_exporter
from tests.support.facts import PodFacts, make_attempt
from tests.support.waiting import wait_for

pytestmark = [pytest.mark.browser, pytest.mark.xdist_group("browser"), pytest.mark.timeout(900)]

HERE = Path(__file__).parent
TOKEN = "token-of-this-install"
FAB = "airflow.providers.fab.auth_manager.fab_auth_manager.FabAuthManager"
PAGE = "const page = document.querySelector('iframe[title=Podlight]')?.contentDocument ?? document;"


def start_airflow(processes, folder, version, exporter):
    env = {
        "PODLIGHT_EXPORTER__URL": exporter.url,
        "PODLIGHT_EXPORTER__TOKEN": TOKEN,
        "AIRFLOW__CORE__AUTH_MANAGER": FAB,
        "AIRFLOW__CORE__SIMPLE_AUTH_MANAGER_ALL_ADMINS": "False",
        "AIRFLOW__FAB__AUTH_RATE_LIMITED": "False",
    }
    airflow = Airflow(processes, folder, HERE / "dags", version, env)
    airflow.root = f"{airflow.url}/prefix"
    airflow.env[f"AIRFLOW__{'WEBSERVER' if airflow.is_2 else 'API'}__BASE_URL"] = airflow.root
    airflow.run("db", "migrate")
    subprocess.run([airflow.python, "-P", HERE / "fab_users.py"], env=airflow.env, check=True)
    if airflow.is_2:
        address = "--hostname", "127.0.0.1", "--port", airflow.url.rpartition(":")[2]
        airflow.env["AIRFLOW__WEBSERVER__WEB_SERVER_MASTER_TIMEOUT"] = "600"
        airflow.start("webserver", *address, "--workers", "1", "--worker-timeout", "600")
    else:
        airflow.start("api-server")
    airflow.run("dags", "reserialize")
    airflow.queue("orders", [("load", LATEST), ("audit", "live")])

    def answers():
        try:
            icon = f"{airflow.root}/podlight/static/icon.svg"
            return urllib3.request("GET", icon, retries=False, timeout=120).status
        except urllib3.exceptions.HTTPError:
            return None

    assert processes.wait_for(answers, "Airflow's UI") == 200
    return airflow


class User:
    """Someone at a browser, who clicks what they see."""

    def __init__(self, browser, airflow):
        self.browser, self.airflow = browser, airflow

    def log_in(self, name):
        self.browser.open(f"{self.airflow.root}/podlight/static/icon.svg")
        self.browser.delete_cookies()
        self.open("/login/" if self.airflow.is_2 else "/auth/login/")
        self.wait(
            f"""const form = document.querySelector('#password')?.form;
            if (form) {{ form.username.value = form.password.value = '{name}'; form.submit(); }}
            return !!form"""
        )
        self.wait("return !location.pathname.includes('login') && document.readyState != 'loading'")

    def open(self, path):
        self.browser.open(self.airflow.root + path)

    def wait(self, script):
        return wait_for(lambda: self.browser.run(PAGE + script), script, 120)

    def click(self, selector, text="", within="page"):
        self.wait(
            f"""const found = [...{within}.querySelectorAll({json.dumps(selector)})]
                .find(one => one.textContent.trim().startsWith({json.dumps(text)}));
            if (found) found.target = "";
            found?.click();
            return !!found"""
        )

    def see(self, words, within="page"):
        """Wait until the page has these words and all its parts, and return its figures."""
        return self.wait(
            f"""if (!{within}.body?.textContent.includes({json.dumps(words)})) return null;
            if (page.querySelector('main[data-refresh="1"]')) return null;
            const figures = [...page.querySelectorAll('[data-figure]')];
            return Object.fromEntries([['', ''], ...figures.map(
                one => [one.dataset.figure, one.textContent.trim()])])"""
        )

    def open_attempt(self, run_id, task_id):
        """Go from the task instance in the grid to its page."""
        if self.airflow.is_2:
            self.open(f"/dags/orders/grid?dag_run_id={quote(run_id)}&task_id={task_id}&tab=details")
            self.click("a[href*='podlight/attempt']", "Podlight")
        else:
            self.open(f"/dags/orders/runs/{quote(run_id)}/tasks/{task_id}")
            self.click("a[href*='plugin/podlight-attempt']")

    def go_up(self, page, text):
        """Go to the page of the run, the task or the DAG: by Airflow's tab, or by our own link."""
        if self.airflow.is_2:
            self.click(f"a[href*='podlight/{page}?']", text)
        else:
            run = f"/runs/{quote(LATEST)}"
            self.open(f"/dags/orders{ {'run': run, 'task': '/tasks/load', 'dag': ''}[page] }")
            self.click(f"a[href*='plugin/podlight-{page}']", within="document")

    def fetch(self, path):
        """Return the status and the text of a page once all its parts have come."""
        return self.wait(
            f"""const request = new XMLHttpRequest();
            request.open('GET', {json.dumps(self.airflow.root + path)}, false);
            request.send();
            const text = request.responseText;
            return text.includes('data-refresh="1"') ? null : [request.status, text]"""
        )


@pytest.fixture(scope="module", params=["3.4", "2.11"])
def setup(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("pages")
    (tokens := folder / "tokens").mkdir()
    (tokens / "airflow").write_text(TOKEN)
    settings = {
        "exporter": {"install_tokens_dir": str(tokens)},
        "local": {"path": str(folder / "store")},
        "tracker": {"min_samples": 10, "prices": {"core_hour": 4}},
    }
    with run_exporter(folder / "exporter", **settings) as exporter, Processes() as processes:
        for source in list_month(time.time(), days=12):
            assert exporter.send(source.facts) == 204
        airflow = start_airflow(processes, folder, request.param, exporter)
        with open_browser(folder) as browser:
            yield SimpleNamespace(exporter=exporter, airflow=airflow, user=User(browser, airflow))


def ask(setup, path, **query):
    reply = setup.exporter.request("GET", f"/v1/{path}", TOKEN, fields=query)
    assert reply.status == 200, reply.data
    return reply.json()


def test_from_the_grid_each_page_has_the_ledgers_figures(setup):
    user, ids = setup.user, {"dag_id": "orders", "task_id": "load"}
    second, first = setup.exporter.attempts(TOKEN, run_id=LATEST, **ids)
    user.log_in("admin")
    user.open_attempt(LATEST, "load")
    assert user.see("Tries")["Duration"] == format_seconds(second.duration)
    user.click("#tries a", "Try 1")
    figures = user.see("Killed: out of memory, in load_all")
    assert figures["Peak memory"] == format_bytes(first.used.peak_memory_bytes)
    cost = sum(ask(setup, "cost", run_id=LATEST, **ids)["amounts"].values())
    assert figures["Estimated cost"] == format_money(cost, "USD") != "0.00 USD"
    if (picture := os.environ.get("SCREENSHOT_PAGES")) and not setup.airflow.is_2:
        user.browser.resize(1700, 1180)
        Path(picture).write_bytes(user.browser.screenshot())

    user.go_up("run", LATEST)
    run = ask(setup, "run", dag_id="orders", run_id=LATEST)
    figures = user.see("Critical path")
    assert figures["Duration"] == format_seconds(run["seconds"])
    assert figures["Usual duration"] == format_seconds(run["run"]["usual_seconds"])
    user.click("#waterfall a", "load")
    user.see("Killed: out of memory")
    if not setup.airflow.is_2:
        user.wait("return location.pathname.endsWith('/tasks/load/plugin/podlight-attempt')")

    user.go_up("task", "load")
    assert user.see("Latest attempts")["Last success"] == format_seconds(second.duration)
    user.go_up("dag", "orders")
    assert user.see("Latest runs")["Last success"] == format_seconds(run["seconds"])

    user.open("/home" if setup.airflow.is_2 else "/dags")
    user.click("a[href$='/podlight/home'], a[href$='plugin/podlight']")
    figures = user.see("Needs attention")
    week = ask(setup, "report", since="7d")["period"]["totals"]["cost"]
    assert figures["Week's cost"] == format_money(week, "USD")
    assert figures["Waiting"] == str(len(setup.exporter.attempts(TOKEN, state="waiting"))) == "2"
    user.wait("page.querySelector('[name=tag]').value = 'sales'; return true")
    user.click("form button")
    assert user.see("in 1 DAG")["Waiting"] == "0"


def test_an_open_page_follows_its_attempt_and_leads_to_the_log_through_the_exporter(setup):
    user = setup.user
    pod = PodFacts(make_attempt("audit", "live", dag="orders"), start=time.time() - 5)

    def send(_):
        assert setup.exporter.send(pod.facts) == 204

    user.log_in("admin")
    user.open_attempt("live", "audit")
    user.see("No attempt is on record")
    user.wait("return page.defaultView.wasNotReloaded = true")
    send(pod.created().condition(1, "PodScheduled", "False", reason="Unschedulable", message="No."))
    user.see("Waiting: no node can take its pod")
    send(pod.placed(1).running(1).started(2, 2))
    user.see("Running.")
    send(pod.ended(4, "failed", error_type="ValueError", error=MARKUP).exited(4).used(5).shipped(5))
    assert user.see(f"Failed: ValueError: {MARKUP}")["Duration"] == "2 s"
    user.wait("return page.defaultView.wasNotReloaded && !page.querySelector('main img')")
    user.click("a", "Open the log")
    user.see("Took ", within="document")
    assert "Failed: ValueError" in user.browser.run("return document.body.textContent")


def test_a_page_follows_airflows_theme_and_time_zone(setup):
    user, zone = setup.user, "Asia/Kolkata"
    theirs = {"selected-timezone": zone, "darkTheme": "true"}
    if not setup.airflow.is_2:
        theirs = {"timezone": json.dumps(zone), "theme": "dark"}
    user.log_in("admin")
    user.browser.run(f"Object.assign(localStorage, {json.dumps(theirs)})")
    user.open_attempt(LATEST, "load")
    user.see("Tries")
    (attempt,) = setup.exporter.attempts(TOKEN, run_id=LATEST, task_id="load", try_number=2)
    started = datetime.fromtimestamp(attempt.started_at, ZoneInfo(zone))
    user.see(f"{started:%Y-%m-%d %H:%M:%S}")
    assert user.wait("return page.defaultView.getComputedStyle(page.body).colorScheme") == "dark"


def test_a_task_imports_nothing_of_the_pages(setup):
    (command,) = setup.airflow.queue("reports", [("check_imports", "imports")])
    done = setup.airflow.run_pod(command)
    states = setup.airflow.query("select state from task_instance where task_id = 'check_imports'")
    assert states == [("success",)], done.stdout + done.stderr


def list_paths(dag_id, task_id):
    dag, task, run = f"dag_id={dag_id}", f"task_id={task_id}", "run_id=failing"
    queries = {"dag": dag, "task": f"{dag}&{task}", "run": dag, "attempt": f"{dag}&{task}&{run}"}
    return [f"/podlight/{page}?{query}" for page, query in queries.items()]


def test_a_user_limited_to_one_dag_gets_nothing_of_another_by_any_address(setup):
    user, own = setup.user, ["/podlight/", "/podlight/home", *list_paths("reports", "render")]
    others = list_paths(SECRET, f"{SECRET}_export")
    for path in (*own, *others):
        reply = urllib3.request("GET", setup.airflow.root + path, redirect=False)
        assert reply.status == (302 if setup.airflow.is_2 else 401)
    user.log_in("admin")
    assert all(SECRET in user.fetch(path)[1] for path in ("/podlight/home", *others))

    for name in ("limited", "no_logs"):
        user.log_in(name)
        for path in own:
            status, text = user.fetch(path)
            assert (status, "Connection refused" in text) == (200, name == "limited"), path
            for leak in (SECRET, "orders", "other task", "2 DAGs", TOKEN):
                assert leak not in text, path
        for path in (*others, f"/podlight/dag?dag_id=reports&dag_id={SECRET}"):
            status, text = user.fetch(path)
            assert (status, SECRET in text) == (403, False), path
        for query in (f"owner={SECRET}_owner", f"tag={SECRET}_tag", f"dag_ids={SECRET}&install=x"):
            assert f"{SECRET}." not in user.fetch(f"/podlight/home?{query}")[1]
