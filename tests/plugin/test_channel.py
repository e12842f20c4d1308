import tempfile

from hypothesis import given, settings
from hypothesis import strategies as st

from podlight_airflow.airflow2.channel import MAX_RAW_LINE, ChannelParser, ChannelWriter

TOKEN = "0123456789abcdef01234567"
MESSAGES = st.builds(lambda text, times: text * times, st.text(), st.sampled_from([1, 900]))
OUTPUT = st.lists(st.sampled_from([b"a", b"\n", b"x" * 5000, "é".encode()])).map(b"".join)


@settings(derandomize=True, max_examples=60, deadline=None)
@given(st.lists(MESSAGES | OUTPUT, max_size=8), st.sampled_from([97, 4096, 65536]))
def test_messages_and_raw_output_come_apart_however_they_are_mixed_and_read(writes, size):
    with tempfile.TemporaryFile(buffering=0) as file:
        for write in writes:
            if isinstance(write, str):
                ChannelWriter(file.fileno(), TOKEN).send("record", write)
            else:
                file.write(write)
        file.seek(0)
        parser = ChannelParser(TOKEN)
        found = [one for data in iter(lambda: file.read(size), b"") for one in parser.feed(data)]
        found += parser.finish()
    output = b"".join(write for write in writes if isinstance(write, bytes))
    assert [body for kind, body in found if kind == "output"] == output.decode().splitlines()
    messages = [write for write in writes if isinstance(write, str)]
    assert [body for kind, body in found if kind == "record"] == messages


def test_output_with_no_newline_is_not_held_without_bound():
    parser = ChannelParser(TOKEN)
    lines = [body for _ in range(64) for _, body in parser.feed(b"x" * 65536)]
    assert lines
    assert all(len(line) < 2 * MAX_RAW_LINE for line in lines)
