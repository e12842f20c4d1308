"""`podlight demo --dags`, on a folder with a task group, a mapped task and a broken file."""

import json

import pytest

from tests.demo.running import start_demo

pytestmark = pytest.mark.servers

SHOP = """
from airflow.sdk import dag, task, task_group

@task
def parse(key):
    return {"price": 1}[key]

@task_group
def each(key):
    parse(key)

@dag(schedule="@daily")
def shop():
    each.expand(key=["price", "currency"])

shop()
"""


def test_it_runs_each_dag_names_a_broken_file_and_explains_the_failure(tmp_path):
    (dags := tmp_path / "dags").mkdir()
    (dags / "shop.py").write_text(SHOP)
    (dags / "broken.py").write_text("from airflow.sdk import DAG\nimport missing")
    with start_demo(tmp_path, "--once", "--dags", "dags", "--runs", "2") as demo:
        assert demo.wait() == 0, demo.output
    assert "cannot import broken.py: ModuleNotFoundError: No module named 'missing'" in demo.output
    assert "`each.parse[1]`: KeyError: 'currency'" in demo.output
    runs = json.loads(demo.podlight("runs", "--json"))
    assert [run["run_id"] for run in runs] == ["demo_2", "demo_1"]
