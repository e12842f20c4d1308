import click
import pytest

from podlight.cli.client import explain_absence, make_request
from podlight.model.errors import PodlightError
from tests.support.exporter import InProcessExporter
from tests.support.facts import NOON, PodFacts


def test_the_filter_that_leaves_nothing_is_named(tmp_path):
    with InProcessExporter(tmp_path) as in_process:

        def explain(**parts):
            with click.Context(click.Command("attempts")):
                return explain_absence(in_process.settings, make_request(**parts))

        assert explain() == "the ledger is empty"
        in_process.merge(PodFacts().whole())
        assert explain(install="typo", dag_id="etl") == (
            "the ledger has no attempt with --install 'typo'"
        )
        assert explain(dag_id="etl", task_id="load", try_number=2, state="failed") == (
            "the ledger has attempts with DAG 'etl', TASK 'load', but none with --try 2"
        )
        assert explain(since=str(NOON + 999)) == "the ledger has no attempt that began so recently"


@pytest.mark.parametrize(
    ("parts", "message"),
    [
        ({"state": "up"}, "--state must be one of waiting"),
        ({"limit": 0}, "wrong --limit"),
        ({"run_id": "\udcff"}, "wrong --run: it is not UTF-8"),
    ],
)
def test_a_wrong_option_is_named(parts, message):
    with pytest.raises(PodlightError, match=message):
        make_request(**parts)
