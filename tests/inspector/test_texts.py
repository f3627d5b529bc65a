"""The inspector's work on texts: exact JSON, marked words, and an error's place."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from deepseek_asgi.cli.inspector import exact_json
from deepseek_asgi.cli.inspector.error_place import excerpt
from deepseek_asgi.cli.inspector.messages import read_message
from deepseek_asgi.cli.inspector.text_diff import compare_lines, compare_words
from deepseek_asgi.formats.codec import encode
from deepseek_asgi.formats.steps import finish

FIELDS = ["role", "type", "content", "text", "tool_calls", "function", "name", "output", "id"]
junk = st.recursive(
    st.sampled_from([None, True, 1, "", "tool", "tool_use", "tool_result", "x_call", "\ud83d"]),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(FIELDS), inner),
)
words = st.lists(st.sampled_from(["a", "b", " ", "\n", "七", "\\n"])).map("".join)


def test_numbers_and_lone_surrogates_are_written_as_they_were_read():
    text = r'{"a": [1.0, 1.50, 1e400, -0, 123456789012345678901], "b": "\ud83d 七 \\ud83d"}'
    assert exact_json.compact(exact_json.parse_object(text.encode())) == text


def test_a_string_is_broken_only_at_its_real_line_feeds():
    assert exact_json.lines({"a": "x\ny\\nz", "b": []}) == [
        "{",
        r'  "a": "x\n',
        r'y\\nz",',
        '  "b": []',
        "}",
    ]


@given(junk)
def test_any_item_can_be_read_and_sent_to_the_page(item):
    message = read_message(item)
    assert all(isinstance(field, str) for part in message.parts for field in part)
    assert encode([message, message.gist()])


@given(words, words)
def test_marked_texts_are_whole_and_the_same_outside_their_marks(before, after):
    old, new = compare_words(before, after)
    assert ("".join(old), "".join(new)) == (before, after)
    assert "".join(old[::2]) == "".join(new[::2])


def test_only_the_changed_word_of_a_long_text_is_marked_and_the_rest_is_folded():
    lines = [f"line {number}" for number in range(5000)]
    hunks = finish(compare_lines(lines, [*lines[:2000], "line two", *lines[2001:]]))
    assert [hunk.kind for hunk in hunks] == [
        "same",
        "folded",
        "same",
        "changed",
        "same",
        "folded",
        "same",
    ]
    assert hunks[3][1:] == (["line ", "2000"], ["line ", "two"])


def test_spaces_count_inside_a_string_but_not_as_indentation():
    before, after = exact_json.lines([["a\n  b"]]), exact_json.lines(["a\nb"])
    changed = [hunk for hunk in finish(compare_lines(before, after)) if hunk.kind == "changed"]
    assert changed[-1].before[:2] == ["", "  "]


@pytest.mark.parametrize(
    ("body", "param", "marked"),
    [
        (b'{"a": "\\"b\\": 0", "b": [1, {"c" : 2.50}]}', "b[1].c", '"c" : 2.50'),
        (b'{"b": [1, {"c": 2}]}', "b[1].missing", '{"c": 2}'),
        (b'{"b": [1, {"c": 2}]}', "b.1.c", '"c": 2'),
        (b'{"b": 1, "b": 2}', "b", '"b": 2'),
        (b'{"b": 1}', "other", ""),
        (b'{"b": [', "b[3]", ""),
        (b'{"a": 1, x}', None, "x"),
        (b'{"a": "cut of', None, "f"),
        (b'{"a": "1e400", "b": 1e400}', None, "1e400"),
        (b'{"a": NaN}', None, "NaN"),
        (b'{"a": "\xff"}', None, "\\xff"),
    ],
)
def test_an_error_is_found_at_its_place(body, param, marked):
    found = finish(excerpt(body, param, is_invalid=param is None))
    assert found.marked == marked
    assert found.before + found.marked + found.after == body.decode(errors="backslashreplace")
