"""A team reads its lines and its errors through a real exporter, with only its token."""

import json

import pytest
from click.testing import CliRunner

from podlight.cli.app import build_app
from podlight.config.exporter import Exporter
from podlight.config.stores import Loki
from podlight.model.attempt import AttemptId
from podlight.tracker.client import ApiClient
from podlight.tracker.log_reader import ExporterReader
from tests.servers.loki import Loki as LokiServer
from tests.stores.sample import SECOND, START, make_origin, write
from tests.support.exporter import run_exporter
from tests.support.waiting import free_port

TOKENS = {"pay": "ours", "pay-eu": "ours", "ml": "theirs", "down": "down"}
LONG = [f"row {number}" for number in range(5100)]


@pytest.fixture(scope="module")
def exporter(tmp_path_factory):
    folder = tmp_path_factory.mktemp("exporter")
    (folder / "tokens").mkdir()
    for install, token in TOKENS.items():
        (folder / "tokens" / install).write_text(token)
    installs = {"pay": {"team": "pay"}, "pay-eu": {"team": "pay"}, "ml": {"team": "research"}}
    installs["down"] = {"loki": {"url": f"http://127.0.0.1:{free_port()}"}}
    access = {"install_tokens_dir": str(folder / "tokens")}
    with LokiServer() as server:
        for at, (install, dag, run, texts) in enumerate(
            [
                ("pay", "etl", "old", ["no row 7", "fine"]),
                ("pay-eu", "fees", "r1", ["no row 8"]),
                ("ml", "train", "r1", ["no row 9"]),
                ("pay", "etl", "new", ["no row 10"]),
                ("ml", "long", "r1", LONG),
            ]
        ):
            origin = make_origin(AttemptId(dag, "load", run, -1, 1), install=install)
            write(Loki(url=server.url), texts, start=START + at * SECOND, origin=origin)
        with run_exporter(
            folder, exporter=access, installs=installs, loki={"url": server.url}
        ) as exporter:
            yield exporter


def podlight(exporter, token, *arguments):
    env = {"PODLIGHT_EXPORTER__URL": exporter.url, "PODLIGHT_EXPORTER__TOKEN": token}
    result = CliRunner().invoke(build_app([arguments[0]]), arguments, env=env)
    return str(result.exception) if result.exception else result.stdout.splitlines()


@pytest.mark.parametrize(
    ("token", "options", "printed"),
    [
        ("theirs", "", ["ml train r1 load | no row 9"]),
        ("ours", "etl --install pay", ["old load | no row 7", "new load | no row 10"]),
        (
            "ours",
            "--team pay",
            [
                "pay etl old load | no row 7",
                "pay-eu fees r1 load | no row 8",
                "pay etl new load | no row 10",
            ],
        ),
    ],
)
def test_a_search_covers_an_install_a_dag_or_a_team(exporter, token, options, printed):
    assert podlight(exporter, token, "logs", "--grep", "no row", *options.split()) == printed


@pytest.mark.parametrize("command", ["logs --grep row", "errors"])
@pytest.mark.parametrize("options", ["--install ml", "--team research", "--team pay --install ml"])
def test_a_token_reads_no_other_team(exporter, command, options):
    answer = podlight(exporter, "ours", *command.split(), *options.split())
    assert answer.endswith("403: this token is good only for pay, pay-eu")


def test_errors_are_asked_for_in_the_same_way(exporter):
    assert podlight(exporter, "ours", "errors", "--team", "pay")[0].startswith("No failure from")
    assert podlight(exporter, "theirs", "errors", "--json") == ["[]"]
    env = {"PODLIGHT_EXPORTER__URL": exporter.url, "PODLIGHT_EXPORTER__TOKEN": "theirs"}
    mistyped = CliRunner().invoke(build_app(["errors"]), ["errors", "typo"], env=env)
    assert "the ledger has no attempt" in mistyped.stderr
    assert "wrong --status" in podlight(exporter, "theirs", "errors", "--status", "old")


def test_a_log_comes_whole_in_pages(exporter):
    assert podlight(exporter, "theirs", "logs", "long", "load") == LONG
    page = exporter.request("GET", "/v1/logs", "theirs", fields={"dag_id": "long"}).json()
    assert (len(page["lines"]), page["next_start"] > START) == (5000, True)
    reader = ExporterReader(ApiClient(Exporter(url=exporter.url, token="theirs")))
    assert reader.find_newest({"loop": ""}, 0, 2**62).text == LONG[-1]
    assert reader.find_newest({"dag_id": "etl"}, 0, 2**62) is None


def test_allowed_dags_narrow_it(exporter):
    def ask(**question):
        return exporter.request("POST", "/v1/logs", "theirs", body=json.dumps(question))

    assert ask(dag_ids=["train"]).status == 400
    assert ask(dag_ids=["train"], dag_id="long").json()["lines"] == []
    assert len(ask(dag_ids=["train"], dag_id="train").json()["lines"]) == 1


def test_what_went_wrong_is_said(exporter):
    assert "no line since" in podlight(exporter, "theirs", "logs", "--grep", "absent")
    assert "no lines since" in podlight(exporter, "theirs", "logs", "typo", "--grep", "row")
    assert "1 to 1,000 characters" in podlight(exporter, "theirs", "logs", "--grep", "")
    assert "answered 502" in podlight(exporter, "down", "logs", "--grep", "row")
