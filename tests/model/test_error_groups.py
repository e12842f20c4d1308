import json
import random
import string

import pytest

from podlight.model.attempt import AttemptId
from podlight.model.cause import Cause
from podlight.model.error_groups import sign_failure
from podlight.model.error_masking import mask_message
from tests.benchmarks.error_grouping import SAMPLE, score


def name_group(
    message="", kind="RuntimeError", dag="etl", install="a", frames=(), cause="exception"
):
    attempt = AttemptId(dag, "load", "r1", -1, 1)
    return sign_failure(install, attempt, Cause(cause, kind, message, frames=frames)).id


@pytest.mark.parametrize("name", ["first", "second"])
def test_real_exceptions_are_grouped_by_their_reason(name):
    assert min(score(json.loads(SAMPLE.read_text())[name])) >= 0.95


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ("no answer from 10.0.3.7:5432", "no answer from 192.168.11.200:5432"),
        ("no answer from db-3.prod", "no answer from db-12.prod"),
        ("no answer from fe80::1a2b", "no answer from 2001:db8::ff00:42:8329"),
        ("expired on Mon, 04 Jan 2027 10:00:00", "expired on Fri, 31 Dec 2027 23:59:59"),
        ("cannot mail ann@example.com", "cannot mail bob.b+x@mail.example.org"),
        ("no customer cus_QkTzabLmWpXyRe", "no customer cus_NffrFeUfNV2Hib"),
        ("cannot allocate 7.45 GiB", "cannot allocate 745. MiB"),
        ("403 rows are bad", "503 rows are bad"),
        ("balance is -4.5", "balance is 1,200"),
        ("rows [1, 2, 3] are bad", "rows [77] are bad"),
        ("the query returned 403 rows", "the query returned 503 rows"),
        ("length of index (406)", "length of index (12)"),
        ("Pod load-abcdefgh returned a failure", "Pod load-x8k2m0qp returned a failure"),
        ("cannot load the table\n[SQL: SELECT a]", "cannot load the table\n[SQL: SELECT b]"),
    ],
)
def test_variable_parts_make_no_difference(one, other):
    assert name_group(one) == name_group(other, dag="other", install="b")


@pytest.mark.parametrize(
    "template",
    [
        "HTTP {} from the warehouse",
        "HTTP Error {}: no",
        "the API returned {} for user 7",
        "request failed with status {}",
        'reply: {{"status_code": {}}}',
        "{} GET https://api.example.com/x",
        "An error occurred ({}) when calling it",
        "[Errno {}] no",
        "{} Table is not available",
        "cannot submit. Error code is: {}.",
    ],
)
def test_two_status_codes_are_two_errors(template):
    assert name_group(template.format(403)) != name_group(template.format(503))


def test_two_missing_keys_and_two_types_are_two_errors():
    keys = ["'price'", "'region'", "'line_1'", "'line_2'"]
    assert len({name_group(key, "KeyError") for key in keys}) == len(keys)
    assert name_group("'user_48213'", "KeyError") == name_group("'user_90551'", "KeyError")
    assert name_group("no table", "KeyError") != name_group("no table", "ValueError")


def test_names_in_camel_case_are_not_taken_for_ids():
    names = "InvalidAMIIDNotFound", "DBInstanceNotFound", "NoSuchBucketPolicy"
    assert len({name_group(f"the call gave {name}") for name in (*names, "aBcDeFgHiJkL")}) == 4


def test_a_tasks_own_ids_are_masked():
    ids = (name_group(f"{dag}: the warehouse is down", dag=dag) for dag in ("sales_eu", "hr_daily"))
    assert len(set(ids)) == 1


@pytest.mark.parametrize(
    ("kind", "message"),
    [
        ("ValueError", ""),
        ("Exception", "Task failed"),
        ("KeyError", "17"),
        ("IndexError", "list index out of range"),
        ("AirflowException", "Bash command failed. The command returned a non-zero exit code 1."),
    ],
)
def test_a_vague_message_is_grouped_by_its_frames_or_else_by_its_task(kind, message):
    def name(**options):
        return name_group(message, kind, **options)

    shared = name(frames=("a.py:run", "lib.py:f"))
    assert shared == name(frames=("b.py:run", "lib.py:f"), dag="other")
    assert shared != name(frames=("a.py:run", "lib.py:g"))
    assert shared != name(frames=("a.py:run", "lib.py:f"), install="b")
    assert name() != name(dag="other")


def test_tasks_share_an_eviction_but_not_a_lack_of_memory():
    assert name_group("x", cause="evicted") == name_group("y", dag="other", cause="evicted")
    assert name_group(cause="oom_killed") != name_group(dag="other", cause="oom_killed")


def test_any_text_gives_one_short_line():
    dice = random.Random(3)
    pieces = [*string.printable, "é", "٣", "code ", "://", "http ", "503", "value '", "pod "]
    for _ in range(300):
        text = "".join(dice.choices(dice.sample(pieces, dice.randint(1, 12)), k=1000))
        pattern = mask_message(text, [text[:5] + "."], dice.random() < 0.5)
        assert len(pattern) <= 240
        assert "\n" not in pattern
