import pytest

from podlight.model.query import InvalidRequest
from tests.support.exporter import InProcessExporter
from tests.support.facts import NOON
from tests.tracker.helpers import ask_advice, ask_report
from tests.tracker.seeding import DAY, charge, make_summary

INSTALLS = {"pay": {"team": "finance"}, "ml": {"team": "research"}, "new": {}}


@pytest.fixture
def recorded(tmp_path, ledger_url):
    with InProcessExporter(tmp_path, ledger_url, installs=INSTALLS) as in_process:
        paying = make_summary(NOON - DAY, install="pay", owner="anna, bert")
        training = make_summary(NOON - DAY, "train", dag="ranking", install="ml", owner="carla")
        charge(in_process, [paying, training, make_summary(NOON - DAY, install="removed")])
        yield in_process


def refusal(in_process, ask=ask_advice, **request):
    with pytest.raises(InvalidRequest) as raised:
        ask(in_process, **request)
    return str(raised.value)


def test_a_name_that_nothing_has_is_refused_with_the_nearest(recorded):
    assert (
        refusal(recorded, team="finanse") == "no install has the team 'finanse'; is it 'finance'?"
    )
    assert refusal(recorded, install="typo") == "no install named 'typo' is configured or on record"
    assert refusal(recorded, ask_report, owner="berta").endswith("owner 'berta'; is it 'bert'?")
    assert refusal(recorded, dag_id="etll") == "no ended attempt has the DAG 'etll'; is it 'etl'?"
    assert refusal(recorded, dag_id="etl", task_id="train") == (
        "no ended attempt in the DAG etl has the task 'train'"
    )


def test_a_refusal_tells_nothing_of_another_install(recorded):
    for part, name in (("team", "research"), ("owner", "carla"), ("dag_id", "ranking")):
        for asked in (name, name + "x"):
            assert refusal(recorded, install="pay", **{part: asked}).endswith(repr(asked))


def test_an_install_that_is_new_or_no_longer_configured_has_a_report(recorded):
    assert ask_report(recorded, install="new").tasks == []
    assert len(ask_report(recorded, install="removed").tasks) == 1
