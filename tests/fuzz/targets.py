"""Checks of the parsers that read what a pod controls. Each takes any bytes, and must not raise."""

import msgspec

from podlight.agent.lines.assembly import Assembly
from podlight.agent.lines.cri import parse_chunks, parse_record
from podlight.agent.lines.redaction import Redactor
from podlight.agent.logs.stored import StoredAssembly, restore_assembly, store_assembly
from podlight.agent.recorder import parse_fact
from podlight.kube.pod import Metadata
from podlight.kube.roles import find_role
from podlight.model.attempt import ATTEMPT_ANNOTATION
from podlight.model.console import split_record
from podlight.model.facts import Fact
from podlight.model.facts.launch import Launched, Relayed
from podlight.model.facts.reading import read_facts
from podlight.model.facts.task import Ended, MemoryGrew, Started
from tests.support.node import attempt, framed, records, stamp

NOW = 1_798_891_200
_OWN = attempt("load")
_REDACTOR = Redactor([r"\d{4}-\d{4}", r"^key=\S+"])


def check_cri(data):
    """Parsing by the chunk gives what parsing by the record does."""
    (lines,) = parse_chunks([data + b"\n"])
    assert lines.pairs() == [parse_record(record)[:2] for record in data.split(b"\n")]


def check_records(data):
    """Any text gives UTF-8 lines in order, and leaves what a checkpoint can hold.

    A line that starts with `P` is a partial record, and one that starts with `C` ends a chunk.
    """
    chunks = [b""]
    for text in data.split(b"\n"):
        tag = b"P" if text.startswith(b"P") else b"F"
        chunks[-1] += b"%b stdout %b %b\n" % (stamp(NOW * 10**9), tag, text.removeprefix(b"P"))
        chunks += [b""] * text.startswith(b"C")
    for console, own in (("shared", None), ("dedicated", _OWN)):
        assembly, results = Assembly(), []
        for chunk in filter(None, chunks):
            results.append(assembly.feed(parse_chunks([chunk])[0], console, own, NOW))
            saved = msgspec.msgpack.encode(store_assembly(assembly))
            assembly = restore_assembly(msgspec.msgpack.decode(saved, type=StoredAssembly))
        results.append(assembly.flush(console, own, NOW, everything=True))
        assert not assembly.held_bytes()
        latest = {}
        for result in results:
            for owner, lines in result.lines.items():
                msgspec.msgpack.encode(owner)
                expected = [_REDACTOR.redact_text(text.decode()) for _, text in lines.pairs()]
                _REDACTOR.redact_lines(lines)
                assert [text.decode() for _, text in lines.pairs()] == expected
                for time in lines.times.tolist():
                    assert time > latest.get(owner, 0)
                    latest[owner] = time


def check_annotations(data):
    """Whatever attempt a pod claims, a spool can hold it."""
    text = data.decode(errors="replace")
    names = "dag_id", "task_id", "run_id", "try_number", "map_index"
    for notes in ({ATTEMPT_ANNOTATION: text}, dict(zip(names, text.split("\n"), strict=False))):
        role = find_role(Metadata(labels={"airflow-worker": "1"}, annotations=notes))
        msgspec.msgpack.encode(role.attempt)


def check_facts(data):
    """The exporter reads or skips any line, and any fact that the agent passes on."""
    read_facts(data, NOW)
    if body := parse_fact(data):
        fact = Fact(install="airflow", at=NOW, attempt=_OWN, body=body)
        facts, skipped = read_facts(msgspec.json.encode(fact), NOW)
        assert len(facts) + sum(skipped.values()) == 1


_BODIES = [
    Started(started_at=NOW, max_tries=2, tags=("a",), data_interval=(NOW, NOW)),
    Ended(started_at=NOW, ended_at=NOW, state="failed", exit_code=1, error="é"),
    MemoryGrew(started_at=NOW, sampled_at=NOW, rss_bytes=1),
    Launched(launch_id="a", namespace="b", launched_at=NOW),
    Relayed(pod_uid="a", container="base", last_lines=("x",)),
]
_TRACEBACK = b"Traceback (most recent call last):\n  File a\nC\nKeyError: 1234-5678\nkey=1"

TARGETS = {
    "cri": (
        check_cri,
        [records("é text", NOW * 10**9 + 5) * 2, b"2027-01-02T17:30:00.25+05:30 stderr P:x a"],
    ),
    "records": (
        check_records,
        [
            framed("hello", _OWN, "") + b"\n" + framed("line", _OWN, "text") + b"\n" + _TRACEBACK,
            b"Pstart\nC\n" + framed("fact", _OWN, _BODIES[1]) + b"\ncopy \t \t",
            b"@podlight1 piece a 0 2\t%b|\nC\n@podlight1 piece a 1 2\tb|"
            % framed("line", _OWN, ""),
            b"".join(split_record(framed("line", attempt("other"), "short"), b"1")),
        ],
    ),
    "annotations": (check_annotations, [msgspec.json.encode(_OWN), b"etl\nload\nrun\n1\n-1"]),
    "facts": (
        check_facts,
        [
            *map(msgspec.json.encode, _BODIES),
            msgspec.json.encode(Fact(install="a", at=NOW, attempt=_OWN, body=_BODIES[0])),
        ],
    ),
}
"""By name, a check and the valid inputs from which others are derived."""

TOKENS = [
    b"9" * 25,
    b"[" * 2000,
    b'{"a":' * 2000,
    b"-",
    b"1e308",
    b"\\ud800",
    b"\xff",
    b"\0",
    b"\t",
    b"\n",
    b"null",
]
"""What has broken parsers before."""
