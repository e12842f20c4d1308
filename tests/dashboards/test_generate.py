"""What every shipped dashboard and rule holds to."""

import json
import re
from collections import defaultdict
from itertools import combinations
from typing import get_args

import pytest

from podlight.model.metrics.catalog import list_metrics
from podlight.model.states import State
from podlight_dashboards.export import GENERATED
from podlight_dashboards.generate import CHART, ROOT, build_files
from podlight_dashboards.rules import ALERTS, AlertValues, list_rules
from tests.dashboards.shipped import (
    DASHBOARDS,
    list_panels,
    list_queries,
    list_references,
    list_variables,
)

pytestmark = pytest.mark.xdist_group("generated")
SHARED = ["datasource", "cluster", "install", "dag_id", "task_id"]
each_board = pytest.mark.parametrize("board", DASHBOARDS)


def test_the_generated_files_are_current():
    built = build_files()
    paths = {*built, *GENERATED.iterdir(), *(CHART / "generated").iterdir()}

    stale = [path.name for path in paths if path.read_text() != built.get(path)]
    assert not stale, "run `make dashboards`"


@each_board
def test_its_panels_fill_the_grid_without_overlap(board):
    places = [panel["gridPos"] for panel in DASHBOARDS[board]["panels"]]
    cells = [
        {(p["x"] + x, p["y"] + y) for x in range(p["w"]) for y in range(p["h"])} for p in places
    ]

    assert not any(one & other for one, other in combinations(cells, 2))
    height = max(place["y"] + place["h"] for place in places)
    assert set().union(*cells) == {(x, y) for x in range(24) for y in range(height)}


@each_board
def test_each_panel_has_a_unit_a_description_and_an_id_of_its_own(board):
    panels = list_panels(board)

    assert all(one["description"] and one["fieldConfig"]["defaults"]["unit"] for one in panels)
    assert len({panel["id"] for panel in panels}) == len(panels)


@each_board
def test_it_links_to_the_others_with_the_selection_kept(board):
    links = {link["url"].partition("?")[0]: link for link in DASHBOARDS[board]["links"]}

    assert set(links) == {f"/d/podlight-{other}" for other in DASHBOARDS if other != board}
    for link in links.values():
        assert link["keepTime"]
        assert {name.removeprefix("first_") for name in list_references(link["url"])} == {*SHARED}
    assert [*list_variables(board)][:5] == SHARED


@each_board
def test_no_link_passes_all_or_a_list_to_a_single_valued_variable(board):
    assert DASHBOARDS[board]["links"]
    for link in DASHBOARDS[board]["links"]:
        assert not link["includeVars"]
        target = list_variables(re.match(r"/d/podlight-(\w+)", link["url"])[1])
        for name in list_references(link["url"]):
            if list_variables(board)[name].get("multi"):
                assert target[name]["multi"], link["url"]


@each_board
def test_no_link_is_hidden_in_the_controls_menu(board):
    assert "inControlsMenu" not in json.dumps(DASHBOARDS[board])


@each_board
def test_it_uses_only_variables_that_it_has(board):
    used = {
        name for name in list_references(json.dumps(DASHBOARDS[board])) if not name.startswith("__")
    }

    assert used <= set(list_variables(board))


def test_links_set_only_variables_that_their_dashboard_has():
    text = json.dumps([DASHBOARDS, list_rules(AlertValues())])
    links = re.findall(r'"/d/podlight-(\w+)([^"]*)"', text)

    assert len(links) > len(ALERTS)
    for board, query in links:
        assert set(re.findall(r"var-(\w+)=", query)) <= set(list_variables(board))


def test_a_variable_is_matched_as_a_pattern_only_if_grafana_escapes_it():
    for query in (*list_queries("prometheus"), *list_queries("loki")):
        variables = list_variables(query.board)
        for operator, name in re.findall(r'(=~?)"\$(\w+)', query.target["expr"]):
            assert (operator == "=~") == variables[name].get("multi", False), str(query)


def test_a_state_has_one_colour_everywhere():
    colours = defaultdict(set)
    for board in DASHBOARDS:
        for panel in list_panels(board):
            for override in panel["fieldConfig"]["overrides"]:
                for one in override["properties"]:
                    if one["id"] == "color":
                        colours[override["matcher"]["options"]].add(one["value"]["fixedColor"])

    assert {name: found for name, found in colours.items() if len(found) > 1} == {}
    assert len({colours[state].pop() for state in get_args(State)}) == len(get_args(State))


def test_queries_match_only_on_labels_that_their_metric_has():
    metrics = list_metrics()
    texts = [query.target["expr"] for query in list_queries("prometheus")]
    texts += [alert.condition for alert in ALERTS]

    for name, matchers in re.findall(r"(podlight_\w+)\{(.*?)\}", "\n".join(texts)):
        labels = metrics[name.removesuffix("_bucket")].labels
        assert set(re.findall(r'(\w+)[=!]~?=?"', matchers)) <= {"cluster", *labels}, name


def test_each_alert_links_to_its_own_runbook():
    panels = {panel["id"]: panel for panel in list_panels("runbooks")}
    headings = re.findall(r"^## (.*)", (ROOT / "docs" / "runbooks.md").read_text(), re.MULTILINE)

    assert headings == [alert.name for alert in ALERTS]
    for rule in list_rules(AlertValues()):
        number = re.search(r"viewPanel=(\d+)", rule["annotations"]["runbook_url"])[1]
        assert panels[int(number)]["title"] == rule["alert"]


def test_only_the_platforms_failures_page_and_none_for_each_node():
    assert {alert.audience for alert in ALERTS if alert.severity == "critical"} == {"platform"}
    assert not any({"node", "instance", "pod"} & {*alert.identity} for alert in ALERTS)
