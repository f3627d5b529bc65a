"""Keywords, references and mistakes in schemas that the property tests seldom draw."""

import pytest

from deepseek_asgi import GatewayError
from deepseek_asgi.repairs.schemas import SchemaChecker, Validation, validation

TEXT = {"type": "string"}


def mismatch(schema, value):
    check = Validation(SchemaChecker().output_schema(schema, "schema"), value)
    while not check.run(1):
        pass
    return check.mismatch and str(check.mismatch)


@pytest.mark.parametrize(
    ("schema", "valid", "invalid"),
    [
        ({"contains": TEXT, "minContains": 2}, ["a", "b"], ["a", 1]),
        ({"prefixItems": [TEXT], "items": {"$ref": "#/prefixItems/0"}}, ["a", "b"], ["a", 1]),
        ({"allOf": [{"unevaluatedItems": TEXT}], "unevaluatedItems": False}, ["a"], [1]),
        ({"if": {"required": ["a"]}, "unevaluatedProperties": TEXT}, {"a": "b"}, {"a": 1}),
        ({"pattern": r"^(a)(?:\1|b)$"}, "aa", "ac"),
        ({"pattern": r"^(ab)\1*$"}, "ababab", "ababa"),
    ],
)
def test_a_value_is_judged(schema, valid, invalid):
    assert mismatch(schema, valid) is None
    assert mismatch(schema, invalid)


def test_verdicts_stay_right_when_their_cache_is_cleared(monkeypatch):
    monkeypatch.setattr(validation, "MAX_REMEMBERED", 2)
    schema = {"items": {"$ref": "#/$defs/text"}, "$defs": {"text": TEXT}}
    assert mismatch(schema, [*"abcde", 1]) == 'at /5, 1 is not of type "string"'


@pytest.mark.parametrize(
    ("given", "repaired"),
    [
        ({"$schema": 7, **TEXT}, TEXT),
        ({"$ref": 7, **TEXT}, TEXT),
        ({"$ref": "#/no such", **TEXT}, TEXT),
        ({"$ref": "#/anyOf/1", "anyOf": [TEXT]}, {"anyOf": [TEXT]}),
        ({"$id": "http://a/", "$ref": "http://[", **TEXT}, TEXT),
        ({"$defs": {"a": TEXT, "b": 7}}, {"$defs": {"a": TEXT}}),
        ({"dependencies": {"a": ["b"], "b": 7}}, {"dependencies": {"a": ["b"]}}),
        ({"patternProperties": {"^a": TEXT, "(": TEXT}}, {"patternProperties": {"^a": TEXT}}),
    ],
)
def test_only_the_wrong_part_of_a_tools_schema_is_removed(given, repaired):
    assert SchemaChecker().tool_schemas([given]) == [repaired]


def test_a_tools_pattern_that_only_deepseek_can_read_is_kept():
    schemas = [{"pattern": "(ab)++"}]
    assert SchemaChecker().tool_schemas(schemas) == schemas


def test_a_reference_that_is_no_string_is_dropped_from_an_output_schema():
    schema = {"$schema": "http://json-schema.org/draft-04/schema", "$ref": 7, **TEXT}
    assert SchemaChecker().output_schema(schema, "schema") == TEXT


def test_an_output_schema_with_a_malformed_address_is_refused():
    with pytest.raises(GatewayError, match="refers to a URL"):
        SchemaChecker().output_schema({"$id": "http://a/", "$ref": "http://["}, "schema")
