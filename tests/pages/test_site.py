"""Each page's content, and what a user with fewer rights gets of it."""

import copy
import subprocess
import sys
from contextlib import contextmanager
from html.parser import HTMLParser

import pytest

from podlight.config.exporter import Exporter
from podlight.config.settings import Settings
from podlight.explain.links import AirflowLinks
from podlight.explain.report import choose_recommendations
from podlight.model.units import format_seconds
from podlight.pages.site import Site
from tests.pages.seeding import DAY, LATEST, MARKUP, SECRET, fail, launch_jobs, list_month
from tests.pages.serving import FixedViewer, ServedPage, open_site, record_glue_run, seed
from tests.support.exporter import InProcessExporter
from tests.support.facts import NOON
from tests.support.runs import RunFacts, explain_run
from tests.support.waiting import free_port
from tests.tracker.helpers import ask_report

pytestmark = pytest.mark.xdist_group("pages")

LONG = "a" * 100 + "z" * 100
EVERYONE = FixedViewer("orders", "reports", "lake", SECRET, MARKUP, LONG, "empty")
KILLED = {"dag_id": "orders", "task_id": "load", "run_id": LATEST, "try_number": 1}
SHARED = {"dag_id": "reports", "task_id": "render", "run_id": "failing"}
MAPPED = {"dag_id": "reports", "task_id": "each", "run_id": "mapped"}


def list_addresses(dag_id, task_id, run_id, **_):
    return [
        ("home", {}),
        ("dag", {"dag_id": dag_id}),
        ("task", {"dag_id": dag_id, "task_id": task_id}),
        ("run", {"dag_id": dag_id, "run_id": run_id}),
        ("attempt", {"dag_id": dag_id, "task_id": task_id, "run_id": run_id}),
    ]


def list_sources():
    mapped = RunFacts({"each": ""}, "mapped", NOON - 5000, "reports")
    for index in range(52):
        error = {"state": "failed", "error_type": "KeyError"} if index < 2 else {}
        mapped.task("each", 1, 10 + index, map_index=index, **error)
    mapped.task("each", 100, 5, map_index=0, try_number=2)
    marked_up = fail(NOON - 4000, MARKUP, MARKUP, f"`{MARKUP}`. {MARKUP}", MARKUP)
    long = fail(NOON - 3000, LONG, LONG, "no luck")
    return [*list_month(NOON, days=10), launch_jobs(NOON - 9000), mapped, marked_up, long]


@contextmanager
def fill_exporter(folder, sources):
    exporter = InProcessExporter(folder, tracker={"min_samples": 10})
    exporter.now = NOON - 30 * DAY
    with exporter:
        exporter.now = NOON
        seed(exporter, sources)
        record_glue_run(exporter, NOON - 8990)
        exporter.run_jobs("deadlines")
        yield exporter


@pytest.fixture(scope="module")
def sources():
    return list_sources()


@pytest.fixture(scope="module")
def exporter(tmp_path_factory, sources):
    with fill_exporter(tmp_path_factory.mktemp("pages"), map(copy.copy, sources)) as exporter:
        yield exporter


@pytest.fixture(scope="module")
def site(exporter):
    return open_site(exporter, "/airflow")


def test_a_killed_attempt_has_its_answer_curves_stack_flame_graph_changes_and_advice(site):
    page = ServedPage(site, EVERYONE, "attempt", **KILLED)
    assert (
        "Killed: out of memory, in load_all (etl.py:88), calling pandas.read_parquet." in page.text
    )
    assert (page.figures["Peak memory"], page.figures["CPU time"]) == ("512 MiB", "2 min 14 s")
    assert page.figures["Estimated cost"] == "<0.01 USD"
    for words in ("limit 512 MiB", "list_files: 1 min 10 s", "last success: DAG file", "Try 2"):
        assert words in page.text
    assert "executor_config=" in page.text
    log = "/airflow/dags/orders/runs/manual__2027-01-02T12%3A00%3A00%2B00%3A00/tasks/load"
    assert f"{log}?try_number=1" in page.links


def test_a_slow_success_leads_with_that(site):
    page = ServedPage(site, EVERYONE, "attempt", dag_id="orders", task_id="load", run_id=LATEST)
    assert "<strong>Succeeded. Slower than usual: 25 min, against " in page.html


def test_a_glue_run_is_linked_and_counts_in_its_attempts_cost_as_in_its_runs(site):
    page = ServedPage(site, EVERYONE, "attempt", dag_id="lake", task_id="convert", run_id="jobs")
    assert "Glue job to_parquet succeeded: ran 14 min 24 s" in page.text
    assert "1.06 USD AWS Glue: 99%" in page.text
    assert any(link.endswith("#/job/to_parquet/run/jr_1") for link in page.links)
    assert "Glue job to_parquet" in ServedPage(site, EVERYONE, "run", dag_id="lake").text


def test_launched_pods_are_listed_by_role(site):
    page = ServedPage(site, EVERYONE, "attempt", dag_id="lake", task_id="aggregate", run_id="jobs")
    assert "executor 20 16 min 40 s 1 core 2 GiB 8 GiB 3 of 20 executors ran out" in page.text


def test_a_long_id_is_cut_in_its_middle_and_whole_in_its_tooltip(site):
    page = ServedPage(site, EVERYONE, "task", dag_id=LONG, task_id=LONG)
    assert f'<span title="{LONG}">{"a" * 26}…{"z" * 34}</span>' in page.html


def test_an_open_attempt_says_why_it_waits_or_where_it_hangs_and_updates(site):
    waiting = ServedPage(site, EVERYONE, "attempt", "dag_id=reports&task_id=compact&run_id=waiting")
    assert "Waiting: no node can take its pod." in waiting.text
    hung = ServedPage(site, EVERYONE, "attempt", "dag_id=orders&task_id=extract&run_id=stalled")
    assert "Idle in fetch_orders (orders.py:41), waiting on 10.2.3.4:5432." in hung.text
    assert 'data-refresh="3"' in hung.html


def test_a_mapped_task_lists_each_latest_try_with_failures_first(site):
    page = ServedPage(site, EVERYONE, "attempt", **MAPPED, map_index="{MAP_INDEX}")
    assert "1 of 52 instances failed; 51 succeeded." in page.text
    assert "failed KeyError" in page.text
    rows = [link.partition("map_index=")[2] for link in page.links if "map_index=" in link]
    assert (rows[1:4], len(rows)) == (["1", "51", "50"], 51)
    assert "51 to 52 of 52" in ServedPage(site, EVERYONE, "attempt", **MAPPED, offset=50).text


def test_a_run_has_the_commands_answer_and_marks_its_critical_path(site, exporter):
    page = ServedPage(site, EVERYONE, "run", dag_id="orders", run_id=LATEST)
    explanation = explain_run(exporter, "orders", run_id=LATEST)
    assert explanation.answer.replace("`", "") in page.text
    assert page.figures["Duration"] == format_seconds(explanation.seconds)
    assert (
        page.html.count('aria-label="on the critical path"') == len(explanation.critical_path) == 4
    )


def test_a_running_run_has_its_estimated_finish_its_deadline_and_where_it_hangs(site):
    page = ServedPage(site, EVERYONE, "run", dag_id="orders", run_id="stalled")
    assert page.figures["Estimated finish"].endswith(" UTC")
    assert page.figures["Deadline"] == "12:03 UTC"
    assert "is likely to be missed" in page.text
    assert "Idle in fetch_orders (orders.py:41)" in page.text


def test_a_task_marks_its_slow_run_and_what_changed(site):
    page = ServedPage(site, EVERYONE, "task", dag_id="orders", task_id="load")
    assert page.figures["Last success"] == "25 min 1 s"
    for words in ("11 successful runs", "Changed: DAG file", "▲ slow ", "1 failure in orders.load"):
        assert words in page.text


def test_home_counts_what_needs_attention_and_filters_by_owner_and_tag(site):
    def count(**filters):
        figures = ServedPage(site, EVERYONE, "home", **filters).figures
        return [figures[name] for name in ("Stalled", "Waiting", "Deadlines", "Late runs")]

    assert count() == ["1", "2", "1", "2"]
    assert count(owner="bob") == ["0", "2", "0", "0"]
    assert count(owner="bob", tag="rep") == ["0", "1", "0", "0"]
    assert count(owner="nobody") == ["0", "0", "0", "0"]
    assert "publish waited 6 min for a node" in ServedPage(site, EVERYONE, "home").text


@pytest.mark.parametrize(("page", "parameters"), list_addresses(**SHARED))
def test_a_user_of_one_dag_gets_no_name_or_count_of_another(site, page, parameters):
    text = ServedPage(site, FixedViewer("reports"), page, **parameters).html
    assert "OperationalError" in text
    for leak in (SECRET, "orders", "other task", "2 tasks", "2 DAGs"):
        assert leak not in text
    if parameters:
        refused = ServedPage(site, FixedViewer("orders"), page, **parameters)
        assert (refused.status, "reports" in refused.html) == (403, False)


def test_a_brief_report_has_the_whole_ones_totals_and_recommendations(exporter):
    whole, brief = (ask_report(exporter, since="7d", brief=one) for one in (False, True))
    assert (brief.period, brief.tasks) == (whole.period, whole.tasks[:15])
    assert choose_recommendations(brief) == choose_recommendations(whole) != []
    assert (brief.late_dags, len(whole.late_dags)) == ([], 1)


def test_a_user_of_one_dag_gets_the_pages_of_a_ledger_with_no_other(site, sources, tmp_path):
    def is_own(source):
        return {fact.attempt.dag_id for fact in source.facts if fact.attempt} == {"reports"}

    viewer = FixedViewer("reports")
    with fill_exporter(tmp_path, map(copy.copy, filter(is_own, sources))) as exporter:
        alone = open_site(exporter, "/airflow")
        for page, ids in (*list_addresses(**SHARED), *list_addresses(**MAPPED)):
            shown, wanted = (ServedPage(one, viewer, page, **ids) for one in (site, alone))
            assert (shown.status, shown.html) == (200, wanted.html)


def test_totals_and_shared_errors_count_only_the_users_dags(site):
    assert "2 failures in 2 tasks of 2 DAGs" in ServedPage(site, EVERYONE, "home").text
    assert f"{SECRET}.{SECRET}_export" in ServedPage(site, EVERYONE, "attempt", **SHARED).text
    assert "54 attempts, of which 3 failed" in ServedPage(site, FixedViewer("reports"), "home").text
    assert "No attempt has ended" in ServedPage(site, FixedViewer(), "home").text


@pytest.mark.parametrize(
    ("page", "parameters"),
    [
        *list_addresses(**SHARED),
        ("attempt", KILLED),
        ("run", {"dag_id": "orders", "run_id": LATEST}),
        ("run", {"dag_id": "orders", "run_id": "stalled"}),
        ("run", {"dag_id": "lake"}),
        ("attempt", {"dag_id": "lake", "task_id": "aggregate", "run_id": "jobs"}),
        ("attempt", {"dag_id": "orders", "task_id": "extract", "run_id": "stalled"}),
    ],
)
def test_messages_and_stacks_need_the_right_to_read_logs(site, page, parameters):
    viewer = FixedViewer("orders", "reports", "lake", reads_logs=False)
    shown = ServedPage(site, viewer, page, **parameters)
    assert shown.status == 200
    for leak in ("Connection refused", "load_all", "etl.py", "fetch_orders", "10.2.3.4", "Cannot"):
        assert leak not in shown.html


class TagLister(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.names = []
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.names += [tag, *dict(attributes)]


@pytest.mark.parametrize(("page", "parameters"), list_addresses(MARKUP, MARKUP, "failing"))
def test_markup_stays_text_and_nothing_is_inline_or_outside_the_prefix(site, page, parameters):
    shown = ServedPage(site, EVERYONE, page, **parameters)
    names = TagLister(shown.html).names
    assert MARKUP in shown.text
    assert (names.count("script"), names.count("img")) == (1, 1)
    assert not {"style", "onerror"} & set(names)
    assert all(link.startswith(("/airflow/", "#")) for link in shown.links)
    assert "default-src 'none'" in shown.headers["Content-Security-Policy"]


def test_pages_with_nothing_on_record_say_so(site):
    pages = [
        ServedPage(site, EVERYONE, one, **ids) for one, ids in list_addresses("empty", "t", "r")
    ]
    assert [page.status for page in pages] == [200, 200, 200, 404, 404]
    assert all("on record" in page.text for page in pages[1:])


@pytest.mark.parametrize(
    ("page", "query", "status"),
    [
        ("nowhere", "", 404),
        ("task", "dag_id=orders", 400),
        ("dag", "dag_id=%00", 400),
        ("dag", "dag_id=", 400),
        ("attempt", "dag_id=orders&task_id=a&run_id=b&try_number=99999999999", 400),
        ("dag", "dag_id=orders&dag_id=payroll", 403),
    ],
)
def test_a_wrong_address_is_refused(site, page, query, status):
    assert ServedPage(site, FixedViewer("orders"), page, query).status == status


def test_without_an_exporter_a_page_says_what_is_wrong():
    def open_home(**exporter):
        site = Site(Settings(exporter=Exporter(**exporter)), AirflowLinks("", "3.4.1"))
        return ServedPage(site, EVERYONE, "home")

    assert "Set PODLIGHT_EXPORTER__URL" in open_home().text
    down = open_home(url=f"http://127.0.0.1:{free_port()}", token="secret-token")
    assert (down.status, "Connection refused" in down.text) == (502, True)
    assert "secret-token" not in down.html


def test_the_pages_need_only_the_base_install():
    heavy = "{'sqlalchemy', 'numpy', 'podlight.ledger', 'airflow'}"
    code = f"import sys, podlight.pages.site; assert not {heavy} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)
