"""The validation of a value against a schema, with `jsonschema_rs` as the oracle."""

import jsonschema_rs
import pytest
from hypothesis import given
from hypothesis import strategies as st

from deepseek_asgi.formats.codec import copy_json
from deepseek_asgi.repairs.schemas import SchemaChecker, TooCostly, Validation
from deepseek_asgi.repairs.schemas.document import UNKNOWN_KEYWORDS
from tests.support.effort import more_examples

one_of = st.sampled_from
names = one_of("abc")
values = st.recursive(
    one_of([None, True, 0, 1, 1.0, 2.5, "", "a", "ab", "é"]),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(names, inner),
    max_leaves=5,
)
ASSERTIONS = {
    "type": one_of(["string", "integer", "object", "array", ["number", "null"]]),
    "enum": st.lists(values, min_size=1, max_size=1) | st.just([1, "a", [1], {"a": 1}]),
    "const": values,
    "minimum": st.just(1),
    "required": names.map(list),
    "pattern": one_of(["^a", "^.{1,1}$", "(?=b)"]),
    "uniqueItems": st.booleans(),
    "minContains": one_of([0, 2]),
    "maxContains": st.just(1),
    "dependentRequired": st.just({"a": ["b"]}),
    "$ref": one_of(["#/definitions/tree", "#/definitions/text"]),
}
DEFINITIONS = {
    "tree": {"items": {"$ref": "#/definitions/tree"}, "properties": {"a": {"$ref": "#"}}},
    "text": {"type": "string"},
}


def some_of(keywords):
    chosen = st.lists(one_of(sorted(keywords)), min_size=1, max_size=4, unique=True)
    return chosen.flatmap(lambda each: st.fixed_dictionaries({key: keywords[key] for key in each}))


def holders(inner):
    single = "items contains not if then else propertyNames additionalProperties"
    keywords = dict.fromkeys(single.split(), inner)
    keywords |= dict.fromkeys(["unevaluatedItems", "unevaluatedProperties"], inner | st.just(False))
    lists = st.lists(inner, min_size=1, max_size=2)
    keywords |= dict.fromkeys(["allOf", "anyOf", "oneOf", "prefixItems"], lists)
    maps = ["properties", "patternProperties", "dependentSchemas", "dependencies"]
    keywords |= dict.fromkeys(maps, st.dictionaries(names, inner, min_size=1, max_size=2))
    return some_of(keywords | ASSERTIONS)


schemas = holders(holders(some_of(ASSERTIONS)) | some_of(ASSERTIONS))


def mismatch(schema, value, max_steps=100_000):
    assert SchemaChecker().output_schema(schema, "schema") == schema
    validation = Validation(schema, value)
    for _ in range(max_steps):
        if validation.run(0):
            return validation.mismatch and str(validation.mismatch)
    pytest.fail("it took too many steps")


def librarys_mismatch(schema, value):
    try:
        jsonschema_rs.validator_for(schema, offline=True).validate(value)
    except jsonschema_rs.ValidationError as error:
        return f"at /{'/'.join(map(str, error.instance_path))}, {error.message}"
    return None


@more_examples(4)
@given(schemas, one_of(sorted(UNKNOWN_KEYWORDS)), st.lists(values, min_size=5, max_size=5))
def test_the_verdict_is_the_librarys(schema, draft, instances):
    schema = copy_json({"$schema": draft, "definitions": DEFINITIONS, **schema})
    schema = SchemaChecker().output_schema(schema, "schema")
    for value in instances:
        assert bool(mismatch(schema, value)) == bool(librarys_mismatch(schema, value))


A = {"properties": {"a": {}}}
CLOSED = {"unevaluatedProperties": False}
DRAFT_7 = {"$schema": "http://json-schema.org/draft-07/schema#"}


@pytest.mark.parametrize(
    ("schema", "right", "wrong"),
    [
        ({"allOf": [A], **CLOSED}, {"a": 1}, {"b": 1}),
        ({"anyOf": [{**A, "required": ["b"]}, {}], **CLOSED}, {}, {"a": 1}),
        ({"if": {"minProperties": 2}, "else": A, **CLOSED}, {"a": 1}, {"b": 1}),
        ({"patternProperties": {"^a": {}}, **CLOSED}, {"ab": 1}, {"b": 1}),
        (
            {"prefixItems": [{}], "contains": {"const": 2}, "unevaluatedItems": False},
            [1, 2],
            [2, 1],
        ),
        ({"items": [{}], "additionalItems": False, **DRAFT_7}, [1], [1, 2]),
        ({"dependencies": {"a": ["b"]}, **DRAFT_7}, {"a": 1, "b": 1}, {"a": 1}),
        ({"contains": {"const": 1}, "minContains": 2, "maxContains": 2}, [1, 1], [1, 1, 1]),
        ({"uniqueItems": True}, [1, True, "1", [1]], [{"a": 1, "b": 2}, {"b": 2, "a": 1.0}]),
        ({"$dynamicAnchor": "a", "type": "array", "items": {"$dynamicRef": "#a"}}, [[]], [[1]]),
        (
            {
                "$id": "https://example.com/a/",
                "$ref": "b#/$defs/c",
                "$defs": {
                    "b": {"$id": "b", "$defs": {"c": {"$ref": "#/$defs/d"}, "d": {"const": 1}}}
                },
            },
            1,
            2,
        ),
    ],
)
def test_rarer_keywords(schema, right, wrong):
    assert (mismatch(schema, right), librarys_mismatch(schema, right)) == (None, None)
    assert mismatch(schema, wrong) and librarys_mismatch(schema, wrong)


@pytest.mark.parametrize(
    ("schema", "value"),
    [
        ({"items": {"properties": {"a": {"type": "string"}}}}, [{}, {"a": {"z": 1.0, "b": "é"}}]),
        ({"required": ["a"]}, {}),
        ({**A, "additionalProperties": False}, {"b": 1}),
        ({"enum": ["a", "b"]}, "c"),
        ({"enum": [1, 2, 3]}, 4),
        ({"enum": list("abcde")}, "f"),
        ({"const": "a"}, "b"),
        ({"pattern": r"^\d{2,3}$"}, "1"),
        ({"uniqueItems": True}, [1, 1]),
        ({"anyOf": [{"type": "null"}, {"type": "string"}]}, 1),
        ({"oneOf": [{"type": "null"}, {"type": "string"}]}, 1),
        ({"oneOf": [{}, {"minimum": 0}]}, 1),
        ({"not": {"type": "integer"}}, 1),
    ],
)
def test_the_words_are_the_librarys_so_that_recorded_corrections_replay(schema, value):
    assert mismatch(schema, value) == librarys_mismatch(schema, value)


@pytest.mark.parametrize(
    ("pattern", "right", "wrong"),
    [
        (
            r"^(?!\.)(?!.*\.\.)([\w'+\-\.]*)[\w+-]@([A-Za-z0-9][A-Za-z0-9\-]*\.)+[A-Za-z]{2,}$",
            "a.b" * 70 + "@example.com",
            "a..b@example.com",
        ),
        (
            r"^P(?:(\d+W)|(?!.*W)(?=\d|T\d)(\d+Y)?(\d+M)?(\d+D)?(T(?=\d)(\d+H)?(\d+M)?)?)$",
            "P1Y2DT3M",
            "P1YT",
        ),
        (
            r"^(?=.{1,253}\.?$)\w(?:[\w-]{0,61}\w)?(?:\.\w(?:[\w-]{0,61}\w)?)*\.?$",
            "example." * 31 + "com",
            "example." * 32 + "com",
        ),
        (r"^(?=[\s\S]*\p{Extended_Pictographic})[\p{Emoji}\p{Emoji_Component}]+$", "😀", "1"),
        (r"^$|^(?:[\w+/]{4})*(?:(?:[\w+/]{2}==)|(?:[\w+/]{3}=))?$", "abcd" * 50_000, "abc"),
        (r"^(?!^[-+.]*$)[+-]?0*\d*\.?\d*$", "-1.5", "-."),
        (r"^(?!\s*$).+", "a" * 50_000, " " * 50_000),
        (r"^((?!--).)*$", "a" * 5_000, "a" * 5_000 + "--"),
        (r"^(\w+\s?)*$", "word " * 5_000, "word " * 5_000 + "!"),
        (r"^\p{L}[\p{L}\p{N}]{0,20000}$", "é" * 20_001, "é" * 20_002),
        (r"^a.{2,}b$", "a12b", "a1b"),
        (r"^(a|b)\1$", "aa", "ab"),
        # This one is not JavaScript's, so the library would read `\w` as all of Unicode's letters.
        (r"(?!^{2}b)^\w{1,1000}$", "a", "é"),
    ],
    ids=lambda each: each[:20],
)
def test_patterns(pattern, right, wrong):
    assert mismatch({"pattern": pattern}, right) is None
    assert "does not match" in mismatch({"pattern": pattern}, wrong)


def test_a_match_that_takes_too_long_gives_no_verdict():
    pattern, text = r"^(a*)(a*)(a*)\1\2\3b", "a" * 500
    for schema in ({"not": {"pattern": pattern}}, {"patternProperties": {pattern: False}}):
        with pytest.raises(TooCostly, match="8,000,000 steps"):
            mismatch(schema, text if "not" in schema else {text: 1})


def links(count, link):
    definitions = {f"d{n}": link({"$ref": f"#/$defs/d{n + 1}"}) for n in range(count)}
    return {"$ref": "#/$defs/d0", "$defs": definitions | {f"d{count}": {"type": "string"}}}


def test_references_that_double_take_linear_work():
    schema = links(60, lambda reference: {"allOf": [reference, reference]})
    assert mismatch(schema, "a", max_steps=1_000) is None
    assert mismatch(schema, 1, max_steps=1_000) == 'at /, 1 is not of type "string"'


def test_a_recursive_union_takes_linear_work():
    kinds = [{"properties": {"child": {"$ref": "#"}, "kind": {"const": n}}} for n in range(3)]
    tree = {}
    for _ in range(100):
        tree = {"child": tree, "kind": 2}
    assert mismatch({"anyOf": kinds}, tree, max_steps=3_000) is None


def test_chains_and_cycles_overflow_no_stack():
    assert mismatch(links(5_000, dict), 1) == 'at /, 1 is not of type "string"'
    assert mismatch({"$ref": "#", "type": "string"}, "a") is None

    schema = links(1_000, dict)
    schema["$defs"]["d1000"] = {"items": {"$ref": "#"}}
    with pytest.raises(TooCostly, match="10,000 subschemas"):
        mismatch(schema, [[[[[[[[[[[[]]]]]]]]]]]])


def test_a_large_value_is_not_repeated_in_the_reason():
    assert mismatch({"type": "object"}, [1] * 50_000) == 'at /, it does not fit {"type":"object"}'
