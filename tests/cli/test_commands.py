import pytest
from click.testing import CliRunner

from podlight.cli.app import build_app
from podlight.config.stores import Local
from tests.stores.sample import write


def refusal(arguments):
    return str(CliRunner().invoke(build_app([]), arguments.split()).exception)


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("logs --component sheduler", "--component must be one of task, scheduler"),
        ("logs etl --component scheduler", "belong to no DAG"),
        ("logs --component worker --try 1", "belong to no DAG"),
        ("report --json --format csv", "give --json or --format csv, but not both"),
    ],
)
def test_options_that_cannot_be_meant_are_refused(arguments, words):
    assert words in refusal(arguments)


def test_a_pass_that_a_task_never_had_is_blamed(tmp_path, monkeypatch):
    monkeypatch.setenv("PODLIGHT_LOCAL__PATH", str(tmp_path))
    write(Local(path=str(tmp_path)), ["hello"])
    assert refusal("logs etl load --loop 3").endswith("it has some with loop=(none)")
