"""The checking and repair of schemas, and the limits on that work."""

import jsonschema_rs
import pytest

from deepseek_asgi import GatewayError
from deepseek_asgi.repairs.schemas import SchemaChecker, checker
from tests.repairs.repairing import accepted, repair
from tests.support.samples import schema_format, tool, user

VALID = {"type": "object"}
DRAFT_4 = "http://json-schema.org/draft-04/schema#"
DRAFT_7 = "http://json-schema.org/draft-07/schema#"


def holding(schemas, **keywords):
    properties = {f"p{n}": schema for n, schema in enumerate(schemas)}
    return {"type": "object", "properties": properties, **keywords}


def with_patterns(patterns):
    return holding({"pattern": pattern} for pattern in patterns)


def chain(length):
    links = {f"d{n}": {"$ref": f"#/$defs/d{n + 1}"} for n in range(length)}
    return {"type": "object", "$ref": "#/$defs/d0", "$defs": links | {f"d{length}": {}}}


def nested(depth):
    return holding([nested(depth - 2)]) if depth else {}


def repaired(**request):
    return repair({"model": "deepseek-flash", "messages": [user()], **request})


def sent(parameters):
    return repaired(tools=[tool(parameters=parameters)]).tools[0]["parameters"]


@pytest.fixture
def compiled(monkeypatch):
    """The schemas that the library is asked to compile."""
    schemas, validator_for = [], jsonschema_rs.validator_for

    def spy(schema, **options):
        schemas.append(schema)
        assert len(str(schema)) < 200, "only small pieces are compiled"
        return validator_for(schema, **options)

    monkeypatch.setattr(jsonschema_rs, "validator_for", spy)
    return schemas


def test_an_invalid_schema_is_never_taken_for_a_valid_one():
    check = SchemaChecker().tool_schemas
    for _ in range(2):
        assert check([VALID]) == [VALID]
        assert check([VALID, {"type": "int"}]) == [VALID, {"type": "integer"}]


def test_valid_tools_are_checked_once_until_newer_ones_push_them_out(compiled):
    check = SchemaChecker().tool_schemas
    check([{"pattern": "a"}])
    compiled.clear()
    check([{"pattern": "a"}])
    assert not compiled

    for number in range(checker.MAX_REMEMBERED):
        check([{"const": number}])
    check([{"pattern": "a"}])
    assert len(compiled) == 1


def test_heavy_patterns_are_kept_and_broken_ones_removed_without_compiling_them(compiled):
    heavy = [rf"^\p{{L}}[\p{{L}}\p{{N}}]{{{n},100}}$" for n in range(100)]
    broken = [f"({n}" for n in range(100)]
    expected = holding([{"pattern": each} for each in heavy] + [{}] * 100)
    assert sent(with_patterns(heavy + broken)) == expected
    assert len(compiled) < 40
    assert not any("100" in str(each) for each in compiled)


def test_patterns_near_deepseeks_size_limit_are_kept_without_compiling_them(compiled):
    schema = with_patterns(rf"x\p{{N}}{{1,{900 + n}}}" for n in range(50))
    assert sent(schema) == schema
    assert not any("{1,9" in str(each) for each in compiled)


@pytest.mark.parametrize(
    "pattern",
    [
        r"^([\p{L}\p{Z}\p{N}_.:/=+\-@]{0,200})$",
        r"^(?!aws:)[\p{L}\p{N}]{1,200}$",
        r"(?i)^[\p{L} ]{1,200}$",
        r"^\p{L}{1,1000}(?<!\s)$",
        r"^\b\p{L}{1,1000}\b$",
        r"^(?!\s*$)[\s\S]{1,10000}$",
        r"^.{1,10000}$",
        r"^(?!-)\S{1,5000}$",
        r"^(?=.*\d)[\w-]{8,200}$",
    ],
)
def test_a_large_pattern_that_deepseek_takes_is_kept(pattern):
    assert not accepted(tools=[tool(parameters=with_patterns([pattern]))]).changes


def test_a_large_pattern_is_left_out_when_the_budget_cannot_measure_it():
    patterns = [rf"[\p{{L}}{n}]{{1,150}}" for n in range(50)]
    assert 0 < list(sent(with_patterns(patterns))["properties"].values()).count({}) < 50


@pytest.mark.parametrize(
    "pattern",
    [
        r"^\p{L}[\p{L}\p{N}]{0,300}$",
        r"^\p{L}{1,245}$",
        r"^(?!\s*$)[\s\S]{1,20000}$",
        r"^(?=\p{L}{1,300}$)a(?!b)",
        r"^(?=.*\d)\w{8,255}$",
        r"\p{Nothing}",
        "a{3,2}",
        "a)(b",
        "[a",
        "*a",
        "a{,3}",
        "a{",
    ],
)
def test_a_pattern_that_deepseek_refuses_is_left_out(pattern):
    draft = accepted(tools=[tool(parameters=with_patterns([pattern]))])
    assert draft.tools[0]["parameters"] == holding([{}])


@pytest.mark.parametrize(
    "schema",
    [
        with_patterns([r"\[[^]]+\]", r"\\p{2}", "^.{1,9000}$", "^(?!.*{{)", "(?x) a"]),
        holding([{"$ref": "#a"}], **{"$defs": {"a": {"$anchor": "a"}}}),
        holding([{"$ref": "b"}, {"$id": "b"}], **{"$id": "https://example.com/a"}),
        holding([{"$ref": "#/components/a"}], components={"a": {"type": "string"}}),
        holding([{"$ref": "https://json-schema.org/draft/2020-12/schema"}]),
        holding([{"items": [{}]}], **{"$schema": DRAFT_7}),
        holding([], **{"$defs": {"unused": {"$ref": "#/gone", "pattern": "("}}}),
    ],
)
def test_a_valid_schema_goes_as_it_is(schema):
    assert not accepted(tools=[tool(parameters=schema)]).changes


def test_mistakes_behind_a_reference_are_removed():
    schema = holding([{"$ref": "#/parts/a"}], parts={"a": {"minimum": "1", "pattern": "("}})
    assert sent(schema) == holding([{"$ref": "#/parts/a"}], parts={"a": {}})


def test_any_number_of_mistakes_is_removed():
    assert sent(holding([{"minimum": "1", "anyOf": [5, {}]}] * 500)) == holding(
        [{"anyOf": [{}]}] * 500
    )


@pytest.mark.parametrize(
    "schema",
    [
        chain(5_000),
        chain(50_000),
        with_patterns([r"\p{L}|" * 100_000]),
        with_patterns(f"a{n}+" for n in range(5_000)),
        holding([{"enum": [10**30 + n for n in range(9_000)]}], **{"$schema": DRAFT_4}),
    ],
    ids=["chain", "longer-chain", "huge-pattern", "many-patterns", "enum"],
)
def test_valid_tools_are_served_however_costly(schema, compiled):
    assert sent(schema) == schema
    assert len(compiled) < 2_500


def test_hundreds_of_sloppy_tools_are_repaired():
    sloppy = holding([{"type": "int", "description": "Count."}] * 29 + [{"pattern": "^a+$"}])
    draft = accepted(tools=[tool(f"f{n}", parameters=sloppy) for n in range(400)])
    assert draft.tools[-1]["parameters"]["properties"]["p0"]["type"] == "integer"


def test_an_output_schema_can_have_thousands_of_properties():
    schema = holding([{"$ref": "#/$defs/a"}] * 5_000, **{"$defs": {"a": {"pattern": "^a+$"}}})
    assert accepted(response_format=schema_format(schema)).answer_schema == schema


@pytest.mark.parametrize(
    ("schema", "limit"),
    [
        (holding([{"description": "a" * 2**22}]), "4,194,304 bytes"),
        (holding([{"type": "string", "enum": ["a"] * 150_000}]), "150,000 JSON values"),
        (nested(260), "250 levels"),
        (holding([{"minimum": 10**400}]), "400 digits"),
        (holding([{"type": "int"}] * 30_000), "0,000 units"),
    ],
    ids=["bytes", "values", "depth", "digits", "work"],
)
@pytest.mark.parametrize("param", ["tools", "strict tools", "response_format"])
def test_a_schema_over_a_limit_is_refused_by_its_name(schema, limit, param):
    requests = {
        "tools": {"tools": [tool(parameters=schema)]},
        "strict tools": {"tools": [tool(parameters=schema, strict=True)]},
        "response_format": {"response_format": schema_format(schema)},
    }
    with pytest.raises(GatewayError, match=limit) as raised:
        repaired(**requests[param])
    assert (raised.value.status, raised.value.param) == (400, param.split()[-1])


@pytest.mark.parametrize(
    "schema",
    [
        {"pattern": "(?i)" + "".join(rf"[\p{{Any}}{n}]" for n in range(20))},
        {"pattern": "(?>a)"},
        {"pattern": r"(?=(a+))\1"},
        {"pattern": r"(a)(?<=\1)"},
        {"pattern": "(ab)*+c"},
        {"pattern": "a{2}{3}"},
        {"pattern": "(?x) a{1 000}"},
        {"patternProperties": {rf"\p{{L}}{{{n}}}": {} for n in range(500)}},
        {"$dynamicRef": "#a", "$dynamicAnchor": "a", "items": {"$id": "b"}},
    ],
)
def test_an_output_schema_of_too_great_or_unknown_a_cost_is_refused(schema):
    with pytest.raises(GatewayError, match="can't be checked"):
        repaired(response_format=schema_format(schema))
