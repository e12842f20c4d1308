"""The Logs dashboard's queries and links."""

import json
import os
import subprocess
from pathlib import Path
from urllib.parse import parse_qs, urlsplit

import pytest

from podlight.model.attempt import AttemptId
from tests.dashboards.shipped import ROOT, fill, list_panels, list_queries, list_variables

ATTEMPT = AttemptId("etl", "group.load", "manual__2027-01-02T12:00:00+00:00", 3, 2, "1")
CHOSEN = {"cluster": "prod", "install": "pay", **ATTEMPT.fields()}


def follow(title, link, **values):
    (panel,) = [one for one in list_panels("logs") if one["title"] == title]
    links = {one["title"]: one["url"] for one in panel["fieldConfig"]["defaults"]["links"]}
    url = urlsplit(fill("logs", links[link], CHOSEN | values))
    return f"{url.netloc}{url.path}", {name: one for name, (one,) in parse_qs(url.query).items()}


@pytest.mark.servers
def test_every_query_parses_with_grafanas_grammar():
    odd = {"run_id": 'a" | b', "search": '`"\\}} |'}
    selections = (CHOSEN, {"cluster": "prod", "install": "pay"}, CHOSEN | odd)
    queries = [
        fill("logs", one.target["expr"], s) for one in list_queries("loki") for s in selections
    ]
    broken = queries[0].replace("}", "")

    output = subprocess.check_output(
        ["node", Path(__file__).parent / "logql" / "parse.cjs"],
        input=json.dumps([*queries, broken]).encode(),
        env=os.environ | {"NODE_PATH": str(ROOT / ".tools" / "logql" / "node_modules")},
    )

    assert len(queries) == 15
    assert json.loads(output) == [broken]


def test_it_has_a_variable_for_all_that_names_an_attempt():
    assert set(CHOSEN) <= set(list_variables("logs"))


def test_lines_are_chosen_by_their_metadata_and_never_by_their_text():
    (query,) = [one for one in list_queries("loki") if one.panel["title"] == "Lines"]

    assert fill("logs", query.target["expr"], CHOSEN) == (
        '{job="podlight", cluster="prod", install="pay", component=~"task|exporter"}'
        r' | dag_id=~"etl" | task_id=~"group\\.load" | run_id="manual__2027-01-02T12:00:00+00:00"'
        ' | map_index="3" | try_number="2" | loop="1"'
    )


def test_the_search_box_takes_any_text_as_text():
    (query,) = [one for one in list_queries("loki") if "hold the text" in one.panel["title"]]

    filled = fill("logs", query.target["expr"], CHOSEN | {"search": 'a"`\\ +}'})
    assert 'contains (urldecode "a%22%60%5C%20%2B%7D") __line__' in filled
    assert "run_id" not in filled


def test_a_failed_attempt_links_to_its_lines():
    row = {f"__data.fields.{name}": value for name, value in CHOSEN.items()}
    sources = {"datasource": "p", "loki": "l", "traces": "t"}

    path, query = follow(
        "Recent failed attempts",
        "Read this attempt's log",
        __url_time_range="from=1",
        **row,
        **sources,
    )

    assert path == "/d/podlight-logs"
    assert query == {"from": "1", **{f"var-{k}": v for k, v in (CHOSEN | sources).items()}}


def test_it_links_back_to_airflow():
    row = {"__data.fields.airflow_url": "https://air/flow"}

    assert follow("Airflow", "Open in Airflow 3", **row) == (
        "air/flow/dags/etl/runs/manual__2027-01-02T12%3A00%3A00%2B00%3A00/tasks/group.load/mapped/3",
        {"try_number": "2"},
    )
    assert follow("Airflow", "Open in Airflow 2", **row) == (
        "air/flow/dags/etl/grid",
        {"dag_run_id": ATTEMPT.run_id, "task_id": "group.load", "map_index": "3", "tab": "logs"},
    )


def test_it_links_to_the_trace():
    path, query = follow("Trace", "Open the trace", traces="tempo-1", **{"__value.raw": "ab12"})

    (asked,) = json.loads(query["panes"])["a"]["queries"]
    assert (path, asked["datasource"]["uid"], asked["query"]) == ("/explore", "tempo-1", "ab12")


def test_it_links_to_a_splunk_search():
    row = {"__data.fields.splunk_url": "https://splunk", "__data.fields.splunk_index": "pay"}

    assert follow("Splunk", "This attempt's lines", __from=1, __to=2, **row) == (
        "splunk/app/search/search",
        {
            "q": "search index=pay job::podlight cluster::prod install::pay dag_id::etl "
            "task_id::group.load map_index::3 try_number::2 "
            f'| where run_id="{ATTEMPT.run_id}" | sort 0 _time seq',
            "earliest": "1",
            "latest": "2",
        },
    )
