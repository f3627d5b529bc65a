"""Both verdicts of the keywords that hold a schema, and mistakes that leave nothing to keep."""

import pytest

from deepseek_asgi.repairs.schemas import TooCostly, patterns
from tests.repairs.repairing import accepted
from tests.repairs.test_rare_schemas import TEXT, mismatch
from tests.support.samples import tool


@pytest.mark.parametrize(
    ("schema", "valid", "invalid", "reason"),
    [
        ({"propertyNames": {"maxLength": 1}}, {"a": 1}, {"a": 1, "bc": 2}, '"bc" is longer'),
        ({"dependentSchemas": {"a": {"required": ["b"]}}}, {"a": 1, "b": 2}, {"a": 1}, '"b" is a'),
        ({"oneOf": [TEXT, {"const": "a"}]}, "b", "a", "valid under more than one"),
        ({"not": TEXT}, 1, "a", "is not allowed"),
    ],
)
def test_a_value_is_judged(schema, valid, invalid, reason):
    assert mismatch(schema, valid) is None
    assert reason in mismatch(schema, invalid)


def test_a_property_with_an_unknown_type_or_no_schema_allows_anything():
    properties = {"when": {"type": "datetime", "description": "UTC."}, "count": 7}
    draft = accepted(tools=[tool(parameters={"type": "object", "properties": properties})])
    repaired = draft.body["tools"][0]["function"]["parameters"]["properties"]
    assert repaired == {"when": {"description": "UTC."}, "count": {}}


def test_a_pattern_that_compiles_to_too_much_gives_no_verdict(monkeypatch):
    monkeypatch.setattr(patterns, "_SIZE_LIMIT", 1)
    with pytest.raises(TooCostly, match="can't be compiled"):
        patterns.Pattern("^[a-f]+x?$").matches("abc")
