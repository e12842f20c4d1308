from collections import defaultdict
from unittest import mock

from hypothesis import given, settings
from hypothesis import strategies as st

from podlight.agent.lines import framing
from podlight.agent.lines.table import Lines
from podlight.model.console import Head, format_head, parse_head
from tests.support.node import attempt

HEADS = [format_head("line", attempt("x" * size)) for size in (1, 2, *range(70, 90), 300, 900)]
STARTS = [
    *HEADS,
    HEADS[0][:-1],
    HEADS[0][:-1] + b"\0\t",
    format_head("line", None),
    format_head("fact", attempt("x")),
    b"@podlight1 ",
    b"plain\t",
]
lines = st.tuples(st.sampled_from(STARTS), st.sampled_from([b"", b"a\tb", b"y" * 200])).map(
    b"".join
)


@settings(derandomize=True, max_examples=150, deadline=None, database=None)
@given(st.lists(lines, min_size=1, max_size=30), st.sampled_from([1, 16]), st.sampled_from([0, 30]))
def test_unframing_by_the_chunk_agrees_with_reading_each_head(texts, slot_bits, few):
    expected, facts = defaultdict(list), []
    for time, text in enumerate(texts):
        front, tab, payload = text.partition(b"\t")
        if not tab or not isinstance(head := parse_head(front), Head):
            expected[None].append((time, text))
        elif head.kind == "line":
            expected[head.attempt].append((time, payload))
        else:
            facts.append((head, payload, time))

    with mock.patch.multiple(framing, _SLOT_BITS=slot_bits, _FEW_RECORDS=few):
        found, controls = framing.unframe(Lines.of(list(enumerate(texts))), None)
    assert {owner: own.pairs() for owner, own in found.items()} == expected
    assert controls == facts
