from podlight.model.lines import CONTINUES
from podlight.stores.reading import LineSource, StoredLine, join_parts

ONE, OTHER = LineSource.from_fields({"pod": "one"}), LineSource.from_fields({"pod": "other"})


def test_parts_are_joined_around_another_pods_lines():
    lines = [
        StoredLine(1, "a" + CONTINUES, ONE),
        StoredLine(2, "x", OTHER),
        StoredLine(3, "b", ONE),
    ]
    assert list(join_parts(lines)) == [StoredLine(2, "x", OTHER), StoredLine(1, "ab", ONE)]


def test_an_unfinished_line_keeps_its_mark_or_waits():
    lines = [StoredLine(1, "a" + CONTINUES, ONE)]
    assert list(join_parts(lines)) == lines
    assert list(join_parts(lines, keep_unfinished=False)) == []


def test_an_endless_line_comes_in_bounded_pieces():
    parts = (StoredLine(time, "x" * 200_000 + CONTINUES, ONE) for time in range(50))
    texts = [line.text for line in join_parts(parts)]
    assert max(map(len, texts)) < 4_500_000
    assert sum(text.count("x") for text in texts) == 50 * 200_000
