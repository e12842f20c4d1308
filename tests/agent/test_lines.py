"""A real agent process, and all that a container can print."""

import shutil
import time
from pathlib import Path

import pytest

from podlight.config.stores import Local
from podlight.model.lines import CONTINUES
from podlight.stores.readers import open_reader
from tests.servers.kube_api import make_task_pod
from tests.support.node import attempt, stamp
from tests.support.waiting import wait_for

SAMPLES = Path(__file__).parent / "samples"


def ship_sample(node, name):
    """What the local store holds of a log that a real containerd and kubelet wrote."""
    (folder,) = SAMPLES.glob(f"default_{name}_*")
    shutil.copytree(folder, node.logs_dir / folder.name)
    pod = make_task_pod(name, attempt(name), "default")
    pod["metadata"]["uid"] = folder.name.rpartition("_")[2]
    pod["status"]["phase"] = "Succeeded"
    node.api.put(pod)
    store = Local(path=str(node.folder / "local"))
    node.start(local={"path": store.path})
    node.facts.delivered(attempt(name))
    return list(open_reader(store).read({}, 0, 2**62))


def test_the_sample_of_edge_cases_comes_out_right(node):
    texts = [line.text for line in ship_sample(node, "log-edge")]
    assert texts[:10] == [
        "plain",
        "on stderr",
        "",
        "crlf",
        "cr1\rcr2\r",
        "  lead and trail  ",
        "bad \ufffd\ufffd utf8 \ufffd",
        "nul \0 esc \x1b[31mred\x1b[0m",
        "between",
        "slow line",
    ]
    assert texts[10:] == [
        "b" * 16384,
        "c" * 16383 + "€ tail",
        "E" * 21000 + "-end-err",
        "short err",
        "O" * 21000 + "-end-out",
        "no newline err",
        "no newline out",
    ]


def test_the_sample_of_rotations_in_another_time_zone_comes_out_right(node):
    lines = ship_sample(node, "log-tz-rotate")
    numbers = [int(line.text.split()[1]) for line in lines]
    assert numbers == list(range(numbers[0], numbers[0] + len(lines)))
    assert len(lines) == 66
    assert time.strftime("%H:%M", time.gmtime(lines[-1].time // 10**9)) == "12:08"


def test_identical_lines_with_one_timestamp_are_all_kept(node, loki):
    node.task("same").print(*["tick"] * 5000, nanos=time.time_ns())
    node.start(loki={"url": loki.url})
    wait_for(lambda: len(loki.entries) + loki.duplicates == 5000)
    assert loki.duplicates == 0


def test_a_corrupt_record_is_shipped_and_counted(node, loki):
    log = node.task("torn")
    log.print("before")
    log.write(b"\0\0\0 not a record\n")
    log.print("after")
    agent = node.start(loki={"url": loki.url})
    wait_for(lambda: loki.lines() == ["before", "\0\0\0 not a record", "after"])
    assert agent.metric("corrupt_records_total") == 1


def test_a_traceback_is_shipped_as_one_event_without_a_next_line(node, loki):
    node.start(loki={"url": loki.url})
    traceback = ["Traceback (most recent call last):", '  File "a.py", line 1', "KeyError: 1"]
    node.task("boom").print(*traceback)
    wait_for(lambda: loki.lines() == ["\n".join(traceback)])


@pytest.mark.parametrize("as_one_record", [False, True])
def test_a_line_too_long_for_the_stores_is_split_and_marked(node, loki, splunk, as_one_record):
    text = "é" * 1_300_000
    log = node.task("long")
    if as_one_record:
        log.write(b"%b stdout F %b\n" % (stamp(time.time_ns()), text.encode()))
    else:
        log.print(text)
    log.print("next")
    node.finish(log)
    node.start(loki={"url": loki.url}, splunk={"url": splunk.url, "token": "hec-token"})

    assert node.facts.delivered(attempt("long")).lost == {}
    for store, most in ((loki, 250_000), (splunk, 10_000)):
        *parts, last = store.lines()
        assert max(len(part.encode()) for part in parts) <= most
        assert all(part.endswith(CONTINUES) for part in parts[:-1])
        assert ("".join(parts).replace(CONTINUES, ""), last) == (text, "next")
