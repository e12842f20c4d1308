import pytest

from podlight.explain.links import AirflowLinks
from tests.support.exporter import InProcessExporter
from tests.support.facts import PodFacts, make_attempt

ATTEMPT = make_attempt(run="a+b", map_index=3)
ALONE = "/podlight/attempt?dag_id=etl&task_id=load&run_id=a%2Bb&map_index=3&try_number=1"
TAB = "/dags/etl/runs/a%2Bb/tasks/load/mapped/3/plugin/podlight-attempt?try_number=1"


def test_a_link_to_airflow_2s_log_has_its_own_form():
    link = AirflowLinks("http://host", "2.11.0").link_log(ATTEMPT)
    assert link == "http://host/dags/etl/grid?dag_run_id=a%2Bb&task_id=load&tab=logs&map_index=3"


@pytest.mark.parametrize(
    ("version", "path"), [("", ALONE), ("2.11.2", ALONE), ("3.0.6", ALONE), ("3.10.0", TAB)]
)
def test_an_attempts_page_is_a_tab_where_airflow_has_them(version, path):
    assert AirflowLinks("http://host/a/", version).link_attempt(ATTEMPT) == f"http://host/a{path}"


def test_a_closing_line_links_to_the_page_without_the_addresss_login(tmp_path):
    installs = {"airflow": {"airflow_url": "https://ann:secret@host/"}}
    with InProcessExporter(tmp_path, installs=installs) as exporter:
        exporter.merge(PodFacts(ATTEMPT).whole())
        exporter.wait(60)
        assert exporter.closing_lines().count(f"Details: https://host{TAB}") == 1
