from podlight.model.lines import CONTINUES
from podlight.stores.reading import Line, Source, join_parts

ONE, OTHER = Source.from_fields({"pod": "one"}), Source.from_fields({"pod": "other"})


def test_parts_are_joined_around_another_pods_lines():
    lines = [Line(1, "a" + CONTINUES, ONE), Line(2, "x", OTHER), Line(3, "b", ONE)]
    assert list(join_parts(lines)) == [Line(2, "x", OTHER), Line(1, "ab", ONE)]


def test_an_unfinished_line_keeps_its_mark_or_waits():
    lines = [Line(1, "a" + CONTINUES, ONE)]
    assert list(join_parts(lines)) == lines
    assert list(join_parts(lines, keep_unfinished=False)) == []


def test_an_endless_line_comes_in_bounded_pieces():
    parts = (Line(time, "x" * 200_000 + CONTINUES, ONE) for time in range(50))
    texts = [line.text for line in join_parts(parts)]
    assert max(map(len, texts)) < 4_500_000
    assert sum(text.count("x") for text in texts) == 50 * 200_000
