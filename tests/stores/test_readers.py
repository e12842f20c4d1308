"""What holds for every store, from its writer to its reader."""

import subprocess
import sys

import pytest

from podlight.config.settings import Install, Settings
from podlight.config.stores import Local, Splunk, Stores
from podlight.model.attempt import AttemptId
from podlight.model.errors import PodlightError
from podlight.stores.readers import choose_store, name_own_install, open_reader
from podlight.stores.reading import join_parts
from tests.stores.sample import ATTEMPT, SECOND, START, make_origin, match, read, write


def test_every_kind_of_text_comes_back_as_it_was(store):
    texts = ["", " \t", "a\u200b", "é☃\x00\r", "a\nb", '{"seq": "5", "loop": 3}', "pod=x " * 50_000]
    write(store, texts)
    assert read(store) == texts


def test_an_empty_store_has_no_lines(store):
    assert read(store) == []
    assert open_reader(store).find_newest(match(), START, START + SECOND) is None


def test_a_resent_request_is_read_once_but_a_repeated_text_each_time(store):
    write(store, ["same"] * 3, step=1)
    write(store, ["same"] * 4, step=1)
    assert read(store) == ["same"] * 4


def test_the_pods_of_an_attempt_are_merged_by_time(store):
    write(store, ["b", "d"], start=START + 1, step=2, origin=make_origin(pod="two", node="other"))
    write(store, ["a", "c"], step=2)
    assert read(store) == ["a", "b", "c", "d"]


def test_a_range_includes_its_start_and_not_its_end(store):
    write(store, "abcd", step=1)
    assert read(store, start=START + 1, end=START + 3) == ["b", "c"]


def test_a_range_may_be_years_wide(store):
    write(store, "ab", step=SECOND)
    start = START - 1000 * 86400 * SECOND
    assert read(store, start=start) == ["a", "b"]
    assert open_reader(store).find_newest(match(), start, 2 * START - start).text == "b"


def test_odd_ids_select_exactly_their_own_attempt(store):
    runs = ["a+b", "a b", "A+B", "a*", "*", 'a"b', "a\\", "a\\b", "a`b", "../a", "ü", "a\nb", "%"]
    runs += ['" OR run_id="a+b', 'x" | head 1 | where a="', "a'; DROP TABLE lines; --"]
    attempts = [AttemptId("etl", "load", run, -1, 1) for run in runs]
    attempts += [
        AttemptId("etl", "load", "a+b", *rest) for rest in [(1, 1), (-1, 11), (-1, 1, "2")]
    ]
    for number, attempt in enumerate(attempts):
        write(store, [str(number)], origin=make_origin(attempt))
    assert [read(store, one) for one in attempts] == [[str(n)] for n in range(len(attempts))]


@pytest.mark.parametrize(
    "other",
    [
        {"install": "other"},
        {"install": "AIRFLOW"},
        {"cluster": "other"},
        {"attempt": AttemptId("etl", "load", ATTEMPT.run_id.replace("+", "*"), -1, 1)},
    ],
)
def test_a_line_cannot_claim_to_be_anothers(store, other):
    write(store, ["mine"])
    claim = " ".join(f"{name}={value}" for name, value in match().items())
    write(store, [claim], origin=make_origin(**other))
    assert read(store) == ["mine"]


def test_a_line_that_mentions_other_ids_is_still_its_own(store):
    texts = ["run_id=other loop=3 install=other seq=1000000000000000000", '{"try_number": 7}']
    write(store, texts)
    lines = list(join_parts(open_reader(store).read({"dag_id": "etl"}, START, START + SECOND)))
    assert [(line.text, line.source.run_id, line.source.try_number) for line in lines] == [
        (text, ATTEMPT.run_id, "1") for text in texts
    ]
    assert len({line.source for line in lines}) == 1


def test_the_readers_need_no_extra():
    modules = ", ".join(f"podlight.stores.{kind}.reader" for kind in ("loki", "splunk", "local"))
    code = f"import sys, {modules}, podlight.cli.log_lines; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"numpy", "cramjam", "isal"} & set(loaded)


def test_splunk_is_passed_over_without_search_access():
    splunk, local = Splunk(url="http://127.0.0.1:1"), Local(path="logs")
    assert choose_store(Stores(splunk=splunk, local=local)) is local
    with pytest.raises(PodlightError, match=r"splunk\.read"):
        choose_store(Stores(splunk=splunk))


def test_a_pods_install_is_its_namespaces_unless_one_is_named(tmp_path):
    file = tmp_path / "namespace"
    assert name_own_install(Settings(), file) == ""
    file.write_text("jobs\n")
    assert name_own_install(Settings(), file) == "jobs"
    installs = {"a": Install(), "b": Install(namespaces=("jobs",))}
    assert name_own_install(Settings(installs=installs), file) == "b"
    assert name_own_install(Settings(installs=installs, install="a"), file) == "a"
