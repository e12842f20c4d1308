"""The stored forms are those of version 1, byte for byte, so an older agent opens them too."""

import tarfile
from pathlib import Path

import cramjam
import msgspec
import pytest

from podlight.agent.ship.delivery import DeliveryTracker, StoredSegment
from podlight.agent.spool.batch import encode_header, read_batch, unpack
from podlight.agent.spool.sealed import unseal
from podlight.config.stores import Local
from podlight.model.attempt import AttemptId
from podlight.model.origin import Origin, StoredOrigin
from podlight.stores.registry import open_codec

RELEASED = Path(__file__).parents[2] / "formats" / "released" / "node.tar.gz"


@pytest.fixture
def released(tmp_path):
    with tarfile.open(RELEASED) as archive:
        archive.extractall(tmp_path, filter="data")
    return tmp_path


def test_a_released_batch_is_written_again_as_it_was(released):
    files = list(released.rglob("*.batch"))
    assert len(files) >= 3
    for file in files:
        header, body = read_batch(str(file))
        assert encode_header(header, body) + body == file.read_bytes()


def test_released_segments_are_written_again_as_they_were(released):
    (file,) = released.rglob("checkpoint.0")
    stored = msgspec.msgpack.decode(unseal(file.read_bytes()))["state"]["tallies"]
    saved = DeliveryTracker(msgspec.convert(stored, list[StoredSegment])).save()
    assert stored
    assert msgspec.msgpack.encode(saved) == msgspec.msgpack.encode(stored)


def test_a_body_for_the_local_store_is_a_list_of_fields_times_and_texts(released):
    header, _ = read_batch(str(next(released.rglob("loki.*/*.batch"))))
    origin, codec = header.counts[0].origin, open_codec(Local(path="unused"))
    blocks = unpack([(origin, 2, 2)], [1, 2], [b"a", b"b"])
    fields = msgspec.json.encode(origin.labels() | origin.metadata(), order="sorted").decode()
    stored = bytes(cramjam.snappy.decompress_raw(codec.encode(blocks)))
    assert msgspec.msgpack.decode(stored) == [[fields, [1, 2], [b"a", b"b"]]]


def test_no_field_of_an_origin_is_left_out_of_its_stored_form():
    assert set(Origin.__struct_fields__) == set(StoredOrigin.__struct_fields__)
    assert len(AttemptId.__struct_fields__) == 6
