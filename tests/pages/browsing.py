"""A real Airflow under a path prefix, with FAB's login and an exporter's token, and its user."""

import json
import subprocess
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace
from urllib.parse import quote

import urllib3

from podlight.demo.processes import Processes
from tests.pages.seeding import LATEST
from tests.plugin.logview.browser import open_browser
from tests.support.airflow import Airflow
from tests.support.exporter import run_exporter
from tests.support.waiting import wait_for

HERE = Path(__file__).parent
TOKEN = "token-of-this-install"
FAB = "airflow.providers.fab.auth_manager.fab_auth_manager.FabAuthManager"
_ROOTS = """
    const page = document.querySelector('iframe[title=Podlight]')?.contentDocument ?? document;
    const grid = document.querySelector('#root')?.shadowRoot ?? document.body;
"""
"""Our page, in a frame or not, and Airflow's own, which version 2 keeps in a shadow DOM."""


def _start_airflow(processes, folder, version, exporter, tasks):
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
    airflow.env["AIRFLOW__CORE__EXECUTION_API_SERVER_URL"] = f"{airflow.root}/execution/"
    airflow.run("db", "migrate")
    subprocess.check_output([airflow.python, "-P", HERE / "fab_users.py"], env=airflow.env)
    if airflow.is_2:
        address = "--hostname", "127.0.0.1", "--port", airflow.url.rpartition(":")[2]
        airflow.env["AIRFLOW__WEBSERVER__WEB_SERVER_MASTER_TIMEOUT"] = "600"
        airflow.start("webserver", *address, "--workers", "1", "--worker-timeout", "600")
    else:
        airflow.start("api-server")
    airflow.run("dags", "reserialize")
    airflow.queue("orders", tasks)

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
        return wait_for(lambda: self.browser.run(_ROOTS + script), script, 120)

    def click(self, selector, text="", within="page"):
        self.wait(
            f"""const found = [...{within}?.querySelectorAll({json.dumps(selector)}) ?? []]
                .find(one => one.textContent.trim().startsWith({json.dumps(text)}));
            if (found) found.target = "";
            found?.click();
            return !!found"""
        )

    def see(self, words, within="page.body"):
        """Wait until the page has these words and all its parts, and return its figures."""
        return self.wait(
            f"""if (!{within}?.textContent.includes({json.dumps(words)})) return null;
            if (page.querySelector('main[data-refresh="1"]')) return null;
            const figures = [...page.querySelectorAll('[data-figure]')];
            return Object.fromEntries([['', ''], ...figures.map(
                one => [one.dataset.figure, one.textContent.trim()])])"""
        )

    def open_attempt(self, run_id, task_id):
        """Go from the task instance in the grid to its page."""
        if self.airflow.is_2:
            self.open(f"/dags/orders/grid?dag_run_id={quote(run_id)}&task_id={task_id}&tab=details")
            self.click("a[href*='podlight/attempt']", "Podlight", within="grid")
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


@contextmanager
def open_airflow(folder, version, sources, tasks):
    """The exporter gets the facts of *sources*. Airflow queues *tasks* of `orders`, by run."""
    (tokens := folder / "tokens").mkdir()
    (tokens / "airflow").write_text(TOKEN)
    settings = {
        "exporter": {"install_tokens_dir": str(tokens)},
        "local": {"path": str(folder / "store")},
        "tracker": {"min_samples": 10, "prices": {"core_hour": 4}},
    }
    with run_exporter(folder / "exporter", **settings) as exporter, Processes() as processes:
        for source in sources:
            assert exporter.send(source.facts) == 204
        airflow = _start_airflow(processes, folder, version, exporter, tasks)
        with open_browser(folder) as browser:
            yield SimpleNamespace(exporter=exporter, airflow=airflow, user=User(browser, airflow))
