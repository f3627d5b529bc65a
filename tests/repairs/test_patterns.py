"""Patterns: those that people write get a verdict, and it is the library's."""

import jsonschema_rs
import pytest
from hypothesis import given
from hypothesis import strategies as st

from deepseek_asgi.repairs.schemas import SchemaChecker, TooCostly
from deepseek_asgi.repairs.schemas.pattern_search import Search
from deepseek_asgi.repairs.schemas.patterns import Pattern
from tests.repairs.repairing import accepted
from tests.support.effort import more_examples
from tests.support.samples import tool


def words(count):
    sample = ["The", "quick", "fox,", "a", "café", "regular,", "jumps", "over", "it", "all."]
    return " ".join(sample[n % len(sample)] for n in range(count))


def lines(count, width=70):
    return "\n".join(["x" * width] * count)


OCTET = r"(25[0-5]|2[0-4]\d|1?\d?\d)"
# A pattern, a text that fits, and one that doesn't.
ORDINARY = [
    # Lengths.
    (r"^.{1,500}$", "a" * 500, "a" * 501),
    (r"^(.{0,4096})$", "é" * 4096, "a\nb"),
    (r"^[\s\S]{100,100000}$", "é" * 100_000, "é" * 100_001),
    (r"^(.|\n){1,20000}$", lines(280), lines(290)),
    (r"(?s)^.{1,2000}$", lines(20), lines(30)),
    (r"^[^<>]{0,65535}$", words(10_000), words(10_000) + "<"),
    (r"^[\u0020-\uD7FF\uE000-\uFFFD\r\n\t]{1,10000}$", words(1_500), "\0"),
    (r"^[\u4e00-\u9fa5]{2,2000}$", "".join(map(chr, range(0x4E00, 0x55D0))), "中a"),
    (r".{1000,}", words(5_000), lines(500)),
    # Not blank.
    (r"^(?!\s*$)[\s\S]{1,5000}$", words(800), " " * 5_000),
    (r"^(?=.*\S).{1,10000}$", words(1_500), words(2_500)),
    (r"^\S(.{0,998}\S)?$", "a" * 1_000, "a" * 999 + " "),
    (r"^(?!\s)[\p{L}\p{M} '-]{1,300}(?<!\s)$", "Zoë O'Neil", "Zoë "),
    (r"^(?!\s*$)(\w+\s?)*$", "word " * 2_000, "word " * 2_000 + "!"),
    # Words, sentences and lines.
    (r"^(\S+\s+){0,999}\S+$", words(1_000), words(1_001)),
    (r"^(\S+\s+){200,}\S+$", words(5_000), words(200)),
    (r"^(\S+\s*){1,1000}$", words(1_000), words(1_001)),
    (r"^\s*(?:\S+(?:\s+|$)){50,500}$", words(500), words(49)),
    (r"^(?:\b\w+\b\W*){1,300}$", "word, " * 300, "word, " * 301),
    (r"^\W*(\w+(\W+|$)){100,2000}$", "word, " * 2_000, "word, " * 2_001),
    (r"^(\p{L}+[ ,.]*){1,250}$", words(250), words(251)),
    (r"^([^.!?]+[.!?]\s*){1,100}$", words(1_000), words(1_010)),
    (r"^(.{0,80}\n){0,50}.{0,80}$", lines(51, 80), lines(52)),
    (r"^(.{0,120}(\n|$)){1,500}$", lines(500), lines(499) + "x" * 51),
    (r"^([^\n]*\n){9,999}[^\n]*$", lines(1_000), lines(9)),
    (r"(?m)^#{1,6} .{1,200}$", lines(200) + "\n## Title\nx", lines(200) + " # Title"),
    # What must not be there.
    (r"^((?!--).)*$", words(20_000), words(20_000) + "--"),
    (r"^((?!.*--).)*$", words(5_000), words(5_000) + "--"),
    (r"(?i)^(?![\s\S]*\b(todo|lorem)\b)[\s\S]{1,9000}$", words(1_000), words(1_000) + " TODO"),
    (r"^(?!.*\b(\w+)\s+\1\b).*$", words(500), words(500) + " the the"),
    (r"^(?!.*(.)\1{3}).{1,5000}$", words(800), words(800) + "!!!!"),
    # Tags and names.
    (r"^([\p{L}\p{Z}\p{N}_.:/=+\-@]{0,256})$", "é 1" * 85, "a" * 257),
    (r"^(?!aws:)[\p{L}\p{Z}\p{N}_.:/=+\-@]{1,128}$", "team:é", "aws:a"),
    (r"^arn:aws[a-z-]*:iam::\d{12}:role/[\w+=,.@/-]{1,512}$", f"arn:aws:iam::{10**11}:role/a", "a"),
    (r"^\p{Lu}\p{Ll}{1,100}( \p{Lu}\p{Ll}{1,100}){0,9}$", "Émile Zola", "Émile zola"),
    (r"^[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?(\.[a-z0-9-]{1,63}){0,126}$", "a.b-c" * 50, "a..b"),
    (r"^(?=.{3,64}$)[a-z0-9]++(?:-[a-z0-9]+)*$", "a-slug", "a--slug"),
    (r"^([\w ]{1,50},){0,99}[\w ]{1,50}$", "a tag," * 99 + "a", "a tag," * 100 + "a"),
    (r"""^(?<quote>["']).{0,1000}\k<quote>$""", '"a"', "'a\""),
    # Passwords, addresses, versions and dates.
    (r"^(?=.*[a-z])(?=.*[A-Z])(?=.*\d)(?=.*[^\w\s]).{8,128}$", "aB3!" * 32, "aB3a" * 32),
    (r"^(?=.*\p{Lu})(?=.*\p{Ll})(?=.*\p{N})[\p{L}\p{N}\p{P}]{12,256}$", "Éé1!" * 3, "éé1!" * 3),
    (r"^(?=(?:.*\d){2})(?!.*(.)\1\1)\S{8,64}$", "pass1word2", "passs1word2"),
    (r"^(?=.{1,254}$)[^@\s]{1,64}@([\p{L}\d-]{1,63}\.){1,8}\p{L}{2,63}$", "a@bü.de", "a@b"),
    (
        r"^https?://(www\.)?[-\w@:%.+~#=]{1,256}\.[a-zA-Z0-9()]{1,6}\b([-\w()@:%+.~#?&/=]{0,2048})$",
        "https://example.com/" + "a/" * 1_000,
        "https://example.com/" + "a/" * 1_000 + " ",
    ),
    (rf"^({OCTET}\.){{3}}{OCTET}$", "10.0.0.255", "10.0.0.256"),
    (r"^(?i:[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12})$", f"{'A' * 8}{'-0bc1' * 4}{'d' * 8}", "-"),
    (r"^\+?[1-9]\d{1,14}$", "+4912345", "+49١٢٣"),
    (
        r"^(0|[1-9]\d*)(\.(0|[1-9]\d*)){2}(-((0|[1-9]\d*|\d*[a-zA-Z-][\w-]*)(\.|$))+)?(?<!\.)$",
        "1.20.3-rc.1",
        "1.20.3-rc.01",
    ),
    (r"^(?!0000)\d{4}([-/])(0[1-9]|1[0-2])\1(0[1-9]|[12]\d|3[01])$", "2024-02-29", "2024-02/29"),
    (r"^(?!$)\d{4}-\d\d-\d\dT\d\d:\d\d(:\d\d(\.\d{1,9})?)?Z$", "2024-02-29T10:00Z", "2024-02-29\n"),
    (r"^(?=.)([A-Za-z0-9+/]{4})*([A-Za-z0-9+/]{2}==)?$", "abcd" * 100_000, "abcd" * 100_000 + "a"),
]


@pytest.mark.parametrize(("source", "right", "wrong"), ORDINARY, ids=[row[0] for row in ORDINARY])
def test_an_ordinary_pattern_gets_its_verdict(source, right, wrong):
    schema = {"pattern": source}
    assert SchemaChecker().output_schema(schema, "schema") == schema
    assert Pattern(source).matches(right)
    assert not Pattern(source).matches(wrong)


def test_one_schema_can_have_them_all():
    schema = {"anyOf": [{"pattern": source} for source, _, _ in ORDINARY]}
    assert SchemaChecker().output_schema(schema, "schema") == schema


one_of = st.sampled_from
counts = one_of(["*", "+", "?", "*?", "{2}", "{0,2}", "{2,}", "{1,6}", "{3,4}?"])
characters = one_of(["a", "b", "A", ".", "[ab]", "[^a]", r"\s", r"\w", r"\p{L}", r"\x61"])
anchors = one_of(["^", "$", r"\b", r"\B", "(?<=a)", "(?<!ab)"])
texts = st.lists(st.text("aaabbA é\n", max_size=9), min_size=10, max_size=10)


def larger(inner):
    openings = one_of(["(", "(?=", "(?!", "(?i:", "(?m:"])
    return st.one_of(
        st.builds("{}{}".format, inner, inner),
        st.builds("(?:{}|{})".format, inner, inner),
        st.builds("{}{})".format, openings, inner),
        st.builds("(?:{}{}){}".format, inner, characters, counts),
    )


sources = st.recursive(
    characters | anchors | st.builds("{}{}".format, characters, counts), larger, max_leaves=6
)
with_backreference = st.builds(
    r"({}{}){}(?:\1){}".format, characters, counts, sources, one_of(["", "+", "{2}"])
)


@more_examples(3)
@given(one_of(["{}", "^{}$"]), sources | with_backreference, texts)
def test_a_search_agrees_with_the_library(form, source, texts):
    pattern = Pattern(form.format(source))
    engine = jsonschema_rs.RegexOptions() if pattern.parsed.is_regular else None
    library = jsonschema_rs.validator_for({"pattern": pattern.source}, pattern_options=engine)
    if engine is None and r"\b" in source.lower():
        # We follow the linear engine. The backtracking one may disagree on whether `é` is a word's.
        texts = filter(str.isascii, texts)
    for text in texts:
        found = Search(text, pattern._character_set).finds(pattern.parsed.tree)
        assert found == library.is_valid(text), text


@pytest.mark.parametrize(
    ("source", "text", "verdict"),
    [
        ("a[ab]{1000}c", "ab" * 5_000, False),
        ("^(?:(?=.*x).)*$", "a" * 5_000 + "x", True),
        ("^(?:(?:(?=a)a|a)*b|a*)$", "a" * 60, True),
        ("((a{999999999}){999999999}){999999999}", "a" * 100, False),
        ("^(a?){999999999}$", "a" * 100, True),
        ("^a*+a", "aa", False),
        ("^a{1,2}+a$", "aaa", True),
        (r"^(a)?b\1$", "b", True),
        (r"(?i)^(a)\1$", "aA", True),
    ],
    ids=lambda each: str(each)[:20],
)
def test_rarer_patterns(source, text, verdict):
    assert Pattern(source).matches(text) == verdict


@pytest.mark.parametrize(
    ("source", "text"),
    [
        (r"^(?=a)(a|bb)*$", "a" * 500_000),
        (r"^(a*)(a*)(a*)\1\2\3b", "a" * 500),
        (r"(a)(\1?){999999999}b", "a"),
    ],
    ids=["long", "captures", "count"],
)
def test_a_search_gives_up(source, text):
    with pytest.raises(TooCostly, match="8,000,000 steps"):
        Pattern(source).matches(text)


def tool_with(pattern):
    return tool(parameters={"type": "object", "properties": {"a": {"pattern": pattern}}})


@pytest.mark.parametrize(
    ("given", "sent"),
    [
        (r"^[^\0]+$", r"^[^\u0000]+$"),
        (r"[\0-\x1f]\0(?=a)", r"[\u0000-\x1f]\u0000(?=a)"),
        (r"\b[\b]", r"\b[\u0008]"),
        (r"\\0\b", r"\\0\b"),
        (r"^[^\0]{1,20000}$", None),
    ],
)
def test_escapes_that_deepseek_lacks_are_respelled(given, sent):
    [repaired] = accepted(tools=[tool_with(given)]).tools
    assert repaired["parameters"]["properties"]["a"].get("pattern") == sent


def test_the_patterns_of_properties_and_of_an_output_schema_are_respelled_too():
    schema = {"type": "object", "patternProperties": {r"[^\0]": {"type": "string"}}}
    text = {"format": {"type": "json_schema", "name": "a", "schema": schema}}
    search = {"type": "tool_search", "execution": "client", "parameters": schema}
    body = accepted(input="a", text=text, tools=[search]).body
    expected = {"type": "object", "patternProperties": {r"[^\u0000]": {"type": "string"}}}
    assert body["text"]["format"]["schema"] == body["tools"][0]["parameters"] == expected


@pytest.mark.parametrize(
    ("ending", "is_kept"), [("", True), ("{1,2}", True), ("{1,500}", False), (r"\0", False)]
)
def test_a_pattern_too_long_to_judge_is_kept_unless_it_looks_refusable(ending, is_kept):
    pattern = "(" + "|".join(f"w{number}x" for number in range(2000)) + ")" + ending
    assert (accepted(tools=[tool_with(pattern)]).changes == ()) == is_kept
