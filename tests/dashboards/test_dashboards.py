"""The dashboards' queries on a real Prometheus, and their figures against the ledger."""

import math
from collections import Counter

import pytest

from podlight.config.tracker import Tracker
from podlight.tracker.cost.pricing import price_attempt
from tests.dashboards.deployment import CLUSTER, run_deployment
from tests.dashboards.shipped import DASHBOARDS, Viewer, list_queries, list_variables
from tests.support.facts import MIB

pytestmark = [pytest.mark.servers, pytest.mark.xdist_group("dashboards")]
FIRST = {
    "cluster": CLUSTER,
    "install": "pay",
    "dag_id": "etl",
    "task_id": "group.load",
    "database": "metadata",
}


@pytest.fixture(scope="module")
def deployment(tmp_path_factory):
    with run_deployment(tmp_path_factory.mktemp("deployment")) as deployment:
        yield deployment


@pytest.fixture(scope="module")
def viewer(deployment):
    return Viewer(
        deployment.prometheus.url,
        deployment.end,
        math.ceil((deployment.end - deployment.start) / 6) * 6,
        FIRST,
    )


@pytest.fixture
def read(viewer):
    def read(board, title, by="", column="A", step=2, **chosen):
        """A panel's values added up, for each value of the label *by* if that is given."""
        name = f"{board} / {title} / {column}"
        (query,) = [one for one in list_queries("prometheus") if str(one) == name]
        sums = Counter()
        for labels, values in viewer.run(query, step, **chosen):
            sums[labels.get(by, "")] += sum(values)
        return dict(sums) if by else dict(sums)[""]

    return read


def pick(deployment, install=None, task=None, state=None):
    return [
        one
        for one in deployment.attempts
        if install in (None, one.install)
        and task in (None, one.attempt.task_id)
        and state in (None, one.state)
    ]


@pytest.mark.parametrize("board", sorted({query.board for query in list_queries("prometheus")}))
def test_every_query_returns_numbers(viewer, board):
    def is_answered(query):
        chosen = {"install": "search"} if query.panel["title"] == "Splunk" else {}
        values = [one for _, values in viewer.run(query, 2, **chosen) for one in values]
        return values and all(map(math.isfinite, values))

    queries = [query for query in list_queries("prometheus") if query.board == board]
    assert [str(query) for query in queries if not is_answered(query)] == []


@pytest.mark.parametrize("board", DASHBOARDS)
def test_every_variable_offers_its_values(viewer, board):
    expected = FIRST | {"currency": "USD", "loki_name": "Pay"}

    for name, variable in list_variables(board).items():
        if variable["type"] == "query":
            assert expected[name.removeprefix("first_")] in viewer.list_options(board, name), name


def test_a_link_to_one_task_follows_the_selection(viewer):
    assert viewer.list_options("overview", "first_install") == ["pay", "search"]
    assert viewer.list_options("overview", "first_install", install="search") == ["search"]
    assert viewer.list_options("overview", "first_install", task_id="hungry") == ["pay"]
    assert viewer.list_options("overview", "first_task_id", task_id="hungry") == ["hungry"]


def test_the_overview_counts_what_the_ledger_holds(deployment, read):
    failed = pick(deployment, state="failed")

    assert read("overview", "Running") == len(pick(deployment, state="running")) > 0
    assert read("overview", "Waiting") == len(pick(deployment, state="waiting")) > 0
    assert read("overview", "Failed") == len(failed) == 3
    assert read("overview", "Blocked") == read("overview", "Out of memory") == 1
    assert read("overview", "Success rate") == 0.5
    assert read("overview", "Failing", "task_id") == Counter(one.attempt.task_id for one in failed)


@pytest.mark.parametrize("step", [1, 2, 3, 6])
def test_bars_add_up_to_the_ledger_at_any_step(deployment, read, step):
    causes = Counter(one.cause.kind for one in pick(deployment, state="failed"))

    assert read("overview", "Failures by cause", "cause", step=step) == causes
    assert read("overview", "Ended attempts", "state", step=step) == {"success": 3, "failed": 3}


def test_selecting_an_install_leaves_the_others_out(read):
    assert read("overview", "Failed", install="search") == 1
    assert read("overview", "Running", install="search") == 0
    assert read("overview", "Firing alerts", "team", install="pay")["finance"] >= 1
    assert "finance" not in read("overview", "Firing alerts", "team", install="search")


def test_the_task_dashboard_shows_that_task_alone(deployment, read):
    attempts = pick(deployment, "pay", "group.load")

    assert read("task", "Attempts") == len(attempts) == 3
    assert read("task", "Failed") == read("task", "Retries") == 1
    assert read("task", "Mean duration") == pytest.approx(sum(one.duration for one in attempts) / 3)
    assert read("task", "Last duration") == pytest.approx(attempts[0].duration)
    assert read("task", "Memory of limit") == attempts[0].used.peak_memory_bytes / (512 * MIB)
    execution = sum(one.phase_seconds()["execution"] for one in attempts) / 3
    assert read("task", "Duration by phase", "stage")["execution"] == pytest.approx(execution)


def test_capacity_adds_up_the_running_pods(read):
    assert read("capacity", "Memory") == 100 * MIB
    assert read("capacity", "CPU cores") == 0.5
    assert read("capacity", "Database connections") == 3
    assert read("capacity", "Pending pods") == 1


def test_the_scheduler_and_the_database_are_shown_as_they_are(read):
    assert read("scheduler", "Latest to start", "dag_id") == {"late": pytest.approx(100, abs=1)}
    assert read("scheduler", "Import errors") == read("scheduler", "Backlog") == 1
    assert read("database", "Tasks that hold most", "task_id") == {"leaky": 3}


def test_glue_runs_are_shown_as_they_are(read):
    assert read("glue", "Open runs") == read("glue", "Failed runs") == 1
    assert read("glue", "DPU-hours", "worker_type") == {"G.1X": pytest.approx(5)}
    costs = read("glue", "Costliest jobs, last 24 hours", "glue_job")
    assert costs == {"sales": pytest.approx(2.20)} == {"sales": read("glue", "Estimated cost")}


def test_cost_is_that_of_the_ledgers_attempts(deployment, read):
    ended = [one for one in deployment.attempts if one.ended_at]
    tasks = sum(sum(price_attempt(one, Tracker().prices)) for one in ended)
    parts = [read("cost", f"{part} ($currency)") for part in ("Used", "Idle", "Start-up", "Failed")]
    whole = tasks + read("cost", "Components ($currency)") + read("glue", "Estimated cost")

    assert sum(parts) == pytest.approx(tasks)
    assert read("cost", "Estimated cost ($currency)") == pytest.approx(whole)
    teams = read("cost", "By install ($currency)", "team")
    assert (set(teams), sum(teams.values())) == ({"finance", ""}, pytest.approx(whole))
