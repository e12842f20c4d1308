import shutil
import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from podlight.config.stores import Local
from podlight.model.attempt import AttemptId
from podlight.model.errors import PodlightError
from podlight.stores.local.codec import LocalCodec
from podlight.stores.local.database import FORMAT, locate
from podlight.stores.local.writer import LocalWriter
from tests.stores.sample import START, make_block, make_origin, read, send, write


@pytest.fixture
def local(tmp_path):
    return Local(path=str(tmp_path / "odd ?#% name" / "logs"), max_mib=1)


def test_a_body_decodes_to_what_went_in():
    codec = LocalCodec(Local(path="unused"))
    body = codec.encode([make_block("ab", step=1), make_block(["c" * 999], start=START + 5)])
    assert codec.decode(body) == ([START, START + 1, START + 5], [b"a", b"b", b"c" * 999])
    assert len(body) < 999 < codec.uncompressed_size(body)


def test_several_writers_may_start_one_store_at_once(local):
    attempts = [AttemptId("etl", "load", "r", index, 1) for index in range(8)]
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda one: write(local, "abc", origin=make_origin(one)), attempts))
    assert [read(local, one) for one in attempts] == [["a", "b", "c"]] * 8


def test_the_oldest_lines_make_room(local):
    texts = [f"{number:200}" for number in range(12_000)]
    write(local, texts)
    kept = read(local)
    assert len(kept) > 3000
    assert kept == texts[-len(kept) :]
    assert locate(local).stat().st_size <= 1 << 20


def test_a_deleted_store_starts_anew(local):
    writer = LocalWriter(local)
    send(local, make_block(["old"]), writer=writer)
    shutil.rmtree(local.path)
    send(local, make_block(["new"]), writer=writer)
    assert read(local) == ["new"]


def test_a_newer_format_is_refused_and_left_whole(local):
    write(local, ["a"])
    with closing(sqlite3.connect(locate(local))) as connection:
        connection.execute(f"PRAGMA user_version = {FORMAT + 1}")
    before = locate(local).read_bytes()
    assert "newer Podlight" in send(local, make_block(["b"])).problem
    with pytest.raises(PodlightError, match="newer Podlight"):
        read(local)
    assert locate(local).read_bytes() == before


def test_a_path_that_cannot_be_a_folder_keeps_the_lines(tmp_path):
    (tmp_path / "file").touch()
    result = send(Local(path=str(tmp_path / "file" / "logs")), make_block(["a"]))
    assert result.reason == "server_error"
    assert "Not a directory" in result.problem
