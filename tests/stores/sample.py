"""Lines to write, and stores to write them to."""

import time
from contextlib import contextmanager

import numpy as np

from podlight.config import stores
from podlight.config.base import Endpoint
from podlight.model.attempt import AttemptId
from podlight.model.origin import Origin
from podlight.stores.readers import open_reader
from podlight.stores.reading import join_parts
from podlight.stores.registry import open_codec, open_writer
from podlight.stores.writing import Accepted, LineBlock
from tests.servers.loki import Loki
from tests.servers.splunk import Splunk

KINDS = ("loki", "splunk", "local")
SECOND = 10**9
START = (int(time.time()) - 60) * SECOND
ATTEMPT = AttemptId("etl", "load", "manual__2027-01-02T12:00:00+00:00", -1, 1)


def make_origin(attempt=ATTEMPT, **changes):
    place = {"cluster": "default", "install": "airflow", "namespace": "airflow", "node": "node-1"}
    container = {"component": "task", "pod": "etl-load-1", "container": "base"}
    return Origin(**{**place, **container, "attempt": attempt, **changes})


def make_block(texts, start=START, step=1000, origin=None):
    times = start + step * np.arange(len(texts))
    return LineBlock(origin or make_origin(), times, [text.encode() for text in texts])


def send(store, *blocks, writer=None):
    """The result of one request that holds *blocks*."""
    body = open_codec(store).encode(blocks)
    return (writer or open_writer(store)).send(body, sum(map(len, blocks)))


def write(store, texts, **options):
    """Store lines as the agent would: long ones split, many in several requests."""
    block = make_block(texts, **options).fit(open_codec(store).max_line_bytes)
    for at in range(0, len(block), 4000):
        assert send(store, block[at : at + 4000]) == Accepted()


def match(attempt=ATTEMPT):
    return {"cluster": "default", "install": "airflow", "loop": "", **attempt.fields()}


def read(store, attempt=ATTEMPT, start=START, end=START + 3600 * SECOND):
    return [line.text for line in join_parts(open_reader(store).read(match(attempt), start, end))]


def splunk_settings(server, **changes):
    read = Endpoint(url=server.url, token=server.search_token)
    return stores.Splunk(**{"url": server.url, "token": server.token, "read": read, **changes})


@contextmanager
def open_store(kind, folder):
    """The settings of an empty store, and its stand-in server if it has one."""
    if kind == "local":
        yield stores.Local(path=str(folder / "logs")), None
    elif kind == "loki":
        with Loki() as server:
            yield stores.Loki(url=server.url), server
    else:
        with Splunk() as server:
            yield splunk_settings(server), server
