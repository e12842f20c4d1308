"""The vectorised encoders, against the stand-in servers' own plain decoders."""

import gzip
import json
import time

import msgspec
import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from podlight.agent.spool.batch import pack
from podlight.config import stores
from podlight.model.attempt import AttemptId
from podlight.model.origin import Origin
from podlight.stores.block import LineBlock
from podlight.stores.registry import open_codec, open_writer
from podlight.stores.splunk import BLANK
from podlight.stores.writing import Accepted
from tests.servers.loki import Loki
from tests.servers.otlp import OtlpReceiver
from tests.servers.splunk import Splunk

TEXTS = st.builds(
    lambda text, times: text * times,
    st.text('ab "\\\n\t\0\x7fé日🚀\u3000', max_size=8),
    st.sampled_from([1, 1, 16, 300]),
)


@pytest.fixture(params=["loki", "splunk", "otlp"])
def served(request):
    if request.param == "loki":
        with Loki() as server:
            yield server, stores.Loki(url=server.url)
    elif request.param == "otlp":
        with OtlpReceiver() as server:
            yield server, stores.Otlp(url=server.url)
    else:
        with Splunk() as server:
            yield server, stores.Splunk(url=server.url, token="hec-token")


@settings(
    derandomize=True,
    max_examples=60,
    deadline=None,
    database=None,
    suppress_health_check=[HealthCheck.function_scoped_fixture],
)
@given(st.lists(st.lists(TEXTS, min_size=1, max_size=5), min_size=1, max_size=4))
def test_any_text_reaches_the_store_and_decodes_again(served, groups):
    server, store = served
    server.entries.clear()
    blocks, expected = [], []
    for number, texts in enumerate(groups):
        owner = AttemptId("dag", f'task "{number}\\', "run é", -1, 1)
        origin = Origin("c", "i", "ns", "n", "task" if number % 3 else "worker", attempt=owner)
        times = time.time_ns() + np.arange(len(texts))
        blocks.append(LineBlock(origin, times, [text.encode() for text in texts]))
        expected += [(at, text, owner.task_id) for at, text in zip(times, texts, strict=True)]

    codec = open_codec(store)
    body = codec.encode(blocks)
    assert open_writer(store).send(body, len(expected)) == Accepted()
    assert expected == [
        (int(fields.get("seq", at)), line.removesuffix(BLANK), fields["task_id"])
        for at, line, fields in server.entries
    ]
    assert codec.decode(body) == (
        [one[0] for one in expected],
        [one[1].encode() for one in expected],
    )


@pytest.mark.parametrize("filler", ["x", '"'], ids=["few quotes", "many quotes"])
def test_splunk_escapes_every_character_in_a_body_of_several_parts(monkeypatch, filler):
    monkeypatch.setattr("podlight.stores.splunk.codec._PART_BYTES", 1000)
    codec = open_codec(stores.Splunk(url="http://unused"))
    texts = [f"{chr(code)}{filler * (code % 70)}\\{chr(code)}".encode() for code in range(300)]
    block = LineBlock(Origin("c", "i", "ns", "n", "task"), time.time_ns() + np.arange(300), texts)
    other = msgspec.structs.replace(block.origin, pod="other")
    blocks = [block[:7], LineBlock(other, block.times[7:200], texts[7:200]), block[200:]]
    body = codec.encode(blocks)
    assert codec.decode(body) == (block.times.tolist(), texts)
    pods = [json.loads(event)["fields"].get("pod") for event in gzip.decompress(body).splitlines()]
    assert pods == [None] * 7 + ["other"] * 193 + [None] * 100


def test_no_body_passes_its_limit_or_falls_far_short_however_much_escapes_add():
    codec = open_codec(stores.Splunk(url="http://unused"))
    origin = Origin("c", "i", "ns", "n", "task")
    block = LineBlock(origin, time.time_ns() + np.arange(300), [b"\1" * 900] * 300)
    packed = pack(codec, [block], 100_000)
    assert max(codec.uncompressed_size(body) for _, body in packed) <= 100_000
    assert len(packed) <= 2 * sum(codec.uncompressed_size(body) for _, body in packed) / 100_000
    assert [text for _, body in packed for text in codec.decode(body)[1]] == block.texts
