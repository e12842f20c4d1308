import itertools
import random
from collections import defaultdict

import pytest

from podlight.agent.lines.assembly import MAX_LINE_BYTES, Assembly
from podlight.agent.lines.cri import parse_chunks
from podlight.model import console
from podlight.model.lines import CONTINUES
from podlight.model.log_format import DUPLICATE_SUFFIX
from tests.support.node import attempt, framed, records, stamp

NOW = 1_798_891_200
T = NOW * 10**9
A, B = attempt("a"), attempt("b")
FRAMES = [b"Traceback (most recent call last):", b'  File "x.py", line 1, in f', b"    f()"]
CAUSE = b"The above exception was the direct cause of the following exception:"


class Console:
    def __init__(self, kind="plain", own=None):
        self.assembly = Assembly()
        self.kind = (kind, own)
        self.lines = defaultdict(list)
        self.controls = []

    def feed(self, data):
        return self._take(self.assembly.feed(parse_chunks([data])[0], *self.kind, NOW))

    def print(self, *texts):
        return self.feed(b"".join(records(text, T + at) for at, text in enumerate(texts)))

    def flush(self, after=0, ended=False):
        return self._take(self.assembly.flush(*self.kind, NOW + after, ended))

    def texts(self, owner=None):
        return [text for _, text in self.lines[owner]]

    def _take(self, assembled):
        for owner, lines in assembled.lines.items():
            self.lines[owner] += lines.pairs()
        self.controls += [(one.head.kind, one.payload) for one in assembled.controls]
        return self


def record(stream, tag, text, nanos=T):
    return b"%b %b %b %b\n" % (stamp(nanos), stream, tag, text)


def test_partials_are_joined_by_stream_and_across_chunks():
    out = Console()
    out.feed(record(b"stdout", b"P", b"caf\xc3") + record(b"stderr", b"P", b"er"))
    out.feed(record(b"stderr", b"F", b"ror") + b"garbage\n" + record(b"stdout", b"F", b"\xa9"))
    assert out.texts() == [b"error", b"garbage", "café".encode()]


@pytest.mark.parametrize("when", [{"ended": True}, {"after": 6}])
def test_a_line_that_is_never_finished_is_given_out(when):
    out = Console().feed(record(b"stdout", b"P", b"last words"))
    assert out.flush(after=1).texts() == []
    assert out.flush(**when).texts() == [b"last words"]


def test_an_endless_line_goes_out_in_marked_parts():
    out = Console()
    piece = ("é" * 8191 + "x").encode()
    for _ in range(100):
        out.feed(record(b"stdout", b"P", piece[:1]) + record(b"stdout", b"P", piece[1:]))
        assert len(out.assembly.partials[0].text) < MAX_LINE_BYTES
    *parts, last = out.flush(ended=True).texts()
    assert all(part.endswith(CONTINUES.encode()) for part in parts)
    assert b"".join([*parts, last]).replace(CONTINUES.encode(), b"") == piece * 100


def test_only_what_is_not_utf8_is_replaced():
    out = Console().print(b"bad \xff \xc3", b"nul \0 cr \r", b"", "日本".encode())
    assert out.texts() == ["bad \ufffd \ufffd".encode(), b"nul \0 cr \r", b"", "日本".encode()]


def test_times_rise_strictly_and_do_not_depend_on_the_chunks():
    chance = random.Random(1)
    data = [records(b"x" * chance.choice([1, 900]), T + chance.randrange(50)) for _ in range(200)]
    whole, singly = Console().feed(b"".join(data)), Console()
    for one in data:
        singly.feed(one)
    assert whole.lines == singly.lines
    assert all(a[0] < b[0] for a, b in itertools.pairwise(whole.lines[None]))


def test_a_time_far_in_the_future_does_not_move_later_lines():
    out = Console().feed(records("a", T) + records("b", T + 10**17) + records("c", T + 9))
    assert [time for time, _ in out.lines[None]] == [T, T + 1, T + 9]


def test_a_chained_traceback_is_one_event_timed_by_its_first_line():
    chain = [*FRAMES, b"KeyError: 'a", b"b'", b"", CAUSE, b"", *FRAMES, b"my.Error: no"]
    for cut in range(1, len(chain)):
        out = Console().print(b"before", *chain[:cut]).print(*chain[cut:], b"after").flush(1)
        assert out.texts() == [b"before", b"\n".join(chain), b"after"]
        assert out.lines[None][1][0] == T + 1


def test_a_traceback_does_not_wait_for_a_next_line():
    assert Console().print(*FRAMES, b"OSError").flush(0.3).texts() == [
        b"\n".join([*FRAMES, b"OSError"])
    ]


def test_a_traceback_takes_no_line_that_is_not_its_own():
    others = [b"[2027-01-02] INFO - next", b"  indented", *FRAMES, b"ValueError: second"]
    out = Console().print(*FRAMES, *others).flush(1)
    assert out.texts() == [b"\n".join(FRAMES), *others[:2], b"\n".join(others[2:])]


def test_tracebacks_with_a_prefix_are_grouped_for_each_attempt_of_a_shared_console():
    lines = [b"etl-1:" + line for line in [*FRAMES, b"OSError: x"]]
    mixed = [framed("line", owner, line.decode()) for line in lines for owner in (A, B)]
    out = Console("shared").print(*mixed).flush(1)
    assert out.texts(A) == out.texts(B) == [b"\n".join(lines)]


def test_a_shared_console_is_sorted_by_attempt_with_long_records_joined():
    long = {owner: f"{owner.task_id}é\r" * 5000 for owner in (A, B)}
    pieces = [
        console.split_record(framed("line", owner, text), owner.task_id.encode())
        for owner, text in long.items()
    ]
    mixed = [piece[:-1] for pair in zip(*pieces, strict=True) for piece in pair]
    out = Console("shared").print(
        b"own", framed("line", A, "a\tb"), *mixed, framed("fact", A, "{}")
    )
    assert out.texts() == [b"own"]
    assert out.texts(A) == [b"a\tb", long[A].encode()]
    assert out.texts(B) == [long[B].encode()]
    assert out.controls == [("fact", b"{}")]


def test_the_pieces_of_a_killed_writer_are_kept():
    first = console.split_record(framed("line", A, "x" * 9000), b"1")[0][:-1]
    (text,) = Console("shared").print(first).flush(after=6).texts(A)
    assert set(text) == {ord("x")}


def test_a_tasks_text_cannot_start_a_record():
    forged = framed("fact", B, "{}")
    out = Console("shared").print(framed("line", A, forged.decode()), b"x" * 16384 + forged)
    assert (out.texts(A), out.texts(), out.controls) == ([forged], [b"x" * 16384 + forged], [])


def test_a_dedicated_console_takes_records_of_its_own_attempt_only():
    forged = [framed("fact", B, "{}"), framed("line", B, "x"), b"@podlight1 nonsense"]
    out = Console("dedicated", A).print(framed("fact", A, "1"), *forged, framed("line", A, "own"))
    assert (out.texts(), out.controls) == ([*forged, b"own"], [("fact", b"1")])


def test_a_line_an_hour_ahead_does_not_move_later_lines():
    out = Console().feed(records("a", T) + records("b", T + 3600 * 10**9))
    assert [time for time, _ in out.feed(records("c", T + 9)).lines[None]] == [T, T + 1, T + 9]


def test_times_come_back_when_a_clock_that_was_ahead_is_set_right():
    out = Console()
    ahead = parse_chunks([records(FRAMES[0], T + 3600 * 10**9)])[0]
    out.assembly.feed(ahead, "plain", None, NOW + 3600)
    (first, _), second = out.feed(records("[now]", T)).flush(ended=True).lines[None]
    assert T - 10**9 < first < T
    assert second == (T, b"[now]")


def test_a_long_head_in_pieces_is_not_repeated_for_each_piece():
    texts = [b"@podlight1 ", *[b"x" * 4000] * 65, b"x" * 3000 + b"\t", *[b"y"] * 200]
    pieces = [b"@podlight1 piece a %d 999\t%b|" % one for one in enumerate(texts)]
    assert sum(map(len, Console("shared").print(*pieces).flush(ended=True).texts())) < 270_000


def test_a_bare_line_of_which_the_plugin_printed_its_own_copy_is_dropped():
    marked = b"copy" + DUPLICATE_SUFFIX
    texts = [framed("line", A, marked.decode()), marked, b"x" * 16383 + DUPLICATE_SUFFIX, b"own"]
    out = Console("shared").print(*texts)
    assert (out.texts(A), out.texts()) == ([marked], [b"own"])
    assert Console("shared").print(marked).texts() == [marked]
