from itertools import pairwise

import pytest
from hypothesis import given
from hypothesis import strategies as st

from deepseek_asgi import GatewayError
from deepseek_asgi.formats.sse import EventParser, frame


def parse(stream, cuts):
    parser, edges = EventParser(), [0, *sorted(cuts), len(stream)]
    return [data for start, end in pairwise(edges) for data in parser.feed(stream[start:end])]


@pytest.mark.parametrize("line_end", [b"\n", b"\r\n", b"\r"])
@pytest.mark.parametrize(
    ("stream", "payloads"),
    [
        ("data: 七\n\ndata: b\n\n".encode(), ["七".encode(), b"b"]),
        (b"event: x\ndata: a\n\nevent: y\ndata: b\ndata: c\n\nevent: z\n\n", [b"a", b"b\nc"]),
        (b"data:tight\n\n", [b"tight"]),
        (b"data: a\ndata: b\n\n", [b"a\nb"]),
        (b": keep-alive\n\n\n\n\nevent: x\nid: 1\ndata: a\nretry: 5\n\n", [b"a"]),
        (b"\xef\xbb\xbfdata: a\n\n", [b"a"]),
        (b"data:\n\ndata: \n\n", []),
        (b"data: a\n\ndata: unfinished\n", [b"a"]),
        # Line breaks in Unicode, but not in SSE.
        ("data: a\u2028b\x85c\n\n".encode(), ["a\u2028b\x85c".encode()]),
    ],
)
def test_events_are_the_same_at_any_split_and_line_ending(stream, payloads, line_end):
    stream = stream.replace(b"\n", line_end)
    assert parse(stream, range(len(stream))) == payloads
    for cut in range(len(stream)):
        assert parse(stream, [cut]) == payloads


@given(
    st.lists(
        st.sampled_from([b"data:", b" ", b"\n", b"\r", b":"]) | st.binary(max_size=4), max_size=40
    ),
    st.lists(st.integers(0, 120), max_size=8),
)
def test_arbitrary_bytes_give_the_same_events_however_they_are_split(pieces, cuts):
    stream = b"".join(pieces)
    assert parse(stream, [cut for cut in cuts if cut <= len(stream)]) == parse(stream, [])


def test_an_endless_event_is_our_error():
    parser = EventParser(max_event_bytes=100)
    assert parser.feed(b"data: " + b"a" * 90) == []
    with pytest.raises(GatewayError, match="longer than 100 bytes"):
        parser.feed(b"a" * 10)


def test_a_newline_in_text_does_not_end_a_frame():
    assert frame([{"a": "x\n\ny"}, {}]) == b'data: {"a":"x\\n\\ny"}\n\ndata: {}\n\n'


def test_an_empty_piece_does_not_part_the_halves_of_a_line_end():
    parser = EventParser()
    pieces = [b"data: a\r", b"", b"\ndata: b\r\n\r\n"]
    assert [data for piece in pieces for data in parser.feed(piece)] == [b"a\nb"]
