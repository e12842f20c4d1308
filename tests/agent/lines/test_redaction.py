import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from podlight.agent.lines.redaction import Redactor
from podlight.agent.lines.table import Lines
from podlight.model.errors import PodlightError

PATTERNS = [r"\b\d{2}-\d{2}\b", r"^key=\S+", r"(?i)pin\s+\d$", r"a[^b]*b", "é."]
WORDS = ["", " ", "12", "-", "key=", "PIN", "1", "a", "b", "é", "\n", "x" * 130]


def redact(patterns, texts):
    lines = Lines.of([(at, text.encode()) for at, text in enumerate(texts)])
    Redactor(patterns).redact_lines(lines)
    return [text.decode() for _, text in lines.pairs()]


@settings(derandomize=True, max_examples=200, deadline=None, database=None)
@given(st.lists(st.lists(st.sampled_from(WORDS), max_size=6).map("".join), min_size=1, max_size=6))
def test_redacting_a_chunk_agrees_with_redacting_each_line(texts):
    def expect(line):
        for pattern in PATTERNS:
            line = re.sub(pattern, "***", line, flags=re.ASCII)
        return line

    assert redact(PATTERNS, texts) == ["\n".join(map(expect, text.split("\n"))) for text in texts]


@pytest.mark.timeout(60)
def test_a_pattern_that_would_backtrack_passes_over_a_long_line():
    line = "0123456789abcdef" * 16_000
    patterns = [r"[\w.+-]+@[\w-]+\.[\w.]+", r"(\w+)+!"]
    assert redact(patterns, [line, f"{line} to a@b.org"]) == [line, f"{line} to ***"]


@pytest.mark.parametrize("pattern", [r"(?<=key=)\w+", r"(a)\1", "(", "a)(b", r"\Akey", r"\C", "x*"])
def test_a_pattern_that_cannot_be_used_is_named(pattern):
    with pytest.raises(PodlightError, match=re.escape(f"cannot use the pattern '{pattern}'")):
        Redactor(["fine", pattern])
