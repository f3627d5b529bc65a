"""Third-party data and tools, which live beside the checkout and are not part of it."""

import json
from functools import cache
from pathlib import Path

import jsonschema_rs

from tests.support.servers import need

ROOT = Path(__file__).parents[2]
SHARED = ROOT.parent / "shared"


def shared(path):
    need(f"../shared/{path}", (SHARED / path).exists())
    return SHARED / path


def _with_nulls(schema):
    """Read OpenAPI 3.0's `nullable: true` as allowing null."""
    if isinstance(schema, list):
        return [_with_nulls(each) for each in schema]
    if not isinstance(schema, dict):
        return schema
    inner = {key: _with_nulls(value) for key, value in schema.items() if key != "$recursiveAnchor"}
    return {"anyOf": [inner, {"type": "null"}]} if schema.get("nullable") is True else inner


@cache
def _validator(name):
    components = json.loads(shared("openai/openapi.json").read_text())["components"]
    # It lacks the null that OpenAI sends until a response has ended.
    [*_, response] = components["schemas"]["Response"]["allOf"]
    response["properties"]["usage"]["nullable"] = True
    schema = {"$ref": f"#/components/schemas/{name}", "components": _with_nulls(components)}
    return jsonschema_rs.validator_for(schema, offline=True)


def assert_valid(name, *values):
    """Check values against a schema of OpenAI's specification."""
    assert values
    for value in values:
        _validator(name).validate(value)


def recorded(name):
    return shared(f"deepseek/recorded/{name}").read_bytes()
