"""The pages in real Airflow, under a path prefix, with FAB's login and an exporter's token."""

import json
import time
from datetime import datetime
from zoneinfo import ZoneInfo

import pytest
import urllib3

from podlight.model.units import format_bytes, format_money, format_seconds
from tests.pages.browsing import TOKEN, open_airflow
from tests.pages.seeding import LATEST, MARKUP, SECRET, list_month
from tests.support.facts import PodFacts, make_attempt

pytestmark = [pytest.mark.browser, pytest.mark.timeout(900)]

VERSIONS = [pytest.param(one, marks=pytest.mark.xdist_group(one)) for one in ("3.4", "2.11")]


@pytest.fixture(scope="module", params=VERSIONS)
def setup(request, tmp_path_factory):
    sources, tasks = list_month(time.time(), days=12), [("load", LATEST), ("audit", "live")]
    with open_airflow(tmp_path_factory.mktemp("pages"), request.param, sources, tasks) as setup:
        yield setup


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
    user.see("Took ", within="grid")
    assert "Failed: ValueError" in user.wait("return grid.textContent")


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
    queries = {"dag": dag, "task": f"{dag}&{task}", "run": f"{dag}&{run}"}
    queries["attempt"] = f"{dag}&{task}&{run}"
    return [f"/podlight/{page}?{query}" for page, query in queries.items()]


def test_a_user_limited_to_one_dag_gets_nothing_of_another_by_any_address(setup):
    user, own = setup.user, ["/podlight/", "/podlight/home", *list_paths("reports", "render")]
    others = list_paths(SECRET, f"{SECRET}_export")
    for path in (*own, *others):
        reply = urllib3.request("GET", setup.airflow.root + path, redirect=False, timeout=60)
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

    user.log_in("no_runs")
    assert "in 0 DAGs" in user.fetch("/podlight/home")[1]
    assert {user.fetch(path)[0] for path in list_paths("reports", "render")} == {403}
