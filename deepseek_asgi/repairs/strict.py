"""The subset of JSON Schema that DeepSeek can enforce with `strict`."""

from typing import Any

from deepseek_asgi.formats.codec import JSON, copy_json, encode, without
from deepseek_asgi.repairs.schemas import blaming, check_size

_SCALARS: dict[str, tuple[type, ...]] = {
    "string": (str,),
    "integer": (int,),
    "number": (int, float),
    "boolean": (bool,),
    "null": (type(None),),
}
_STRICT_FORMATS = (None, "email", "hostname", "ipv4", "ipv6", "uuid")
_NUMBERS = frozenset(
    {"minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf", "default", "const"}
)
# Strict schemas are judged with every turn. Up to this many bytes, they can't be over a limit
# that matters here.
_FEW_BYTES = 200_000


def check_strict_size(schemas: list[Any], param: str) -> None:
    """Raise if the schemas are too large for `is_enforceable`."""
    text = encode(schemas)
    if len(text) > _FEW_BYTES:
        with blaming(param):
            check_size(schemas, text)


def with_own_definitions(schema: Any) -> Any:
    """Move the definitions that a schema uses to `$def`. DeepSeek drops all others."""
    if not isinstance(schema, dict) or "$def" in schema:
        return schema
    keyword = "$defs" if "$defs" in schema else "definitions"
    if not isinstance(schema.get(keyword), dict):
        return schema
    moved = copy_json(schema)
    unused = moved.pop(keyword)
    used = {}
    pending = _referring(moved)
    while pending:
        holder = pending.pop()
        name = holder["$ref"].removeprefix(f"#/{keyword}/")
        if name in unused:
            used[name] = unused.pop(name)
            pending += _referring(used[name])
        if name in used:
            holder["$ref"] = f"#/$def/{name}"
    return {**moved, "$def": used} if used else schema


def is_enforceable_tool(schema: Any) -> bool:
    """Return whether a tool's schema is in the subset, with all that it refers to."""
    if not is_enforceable(schema):
        return False
    if b'"$ref"' not in encode(schema):
        return True
    schema = with_own_definitions(schema)
    definitions = schema.get("$def", {})
    if not isinstance(definitions, dict):
        return False
    kept = {"#", *(f"#/$def/{name}" for name in definitions)}
    references = (each["$ref"] for each in _referring(without(schema, "$defs", "definitions")))
    if not all(each in kept or each.startswith("#/properties/") for each in references):
        return False
    return all(is_enforceable(each, may_be_empty=False) for each in definitions.values())


def _referring(schema: Any) -> list[JSON]:
    """Return the objects within a schema that have a `$ref`."""
    found = []
    pending = [schema]
    while pending:
        value = pending.pop()
        if isinstance(value, list):
            pending += value
        elif isinstance(value, dict):
            pending += value.values()
            if isinstance(value.get("$ref"), str):
                found.append(value)
    return found


def is_enforceable(schema: Any, *, may_be_empty: bool = True) -> bool:
    """Return whether the schema is in the subset. `may_be_empty` allows no properties."""
    if not isinstance(schema, dict):
        return False
    kind = schema.get("type")
    if "type" not in schema:
        if isinstance(schema.get("anyOf"), list):
            return all(map(_is_enforceable_option, schema["anyOf"]))
        return isinstance(schema.get("$ref"), str)
    if isinstance(kind, list):
        return all(isinstance(each, str) and each in _SCALARS for each in kind)
    if kind == "array":
        return is_enforceable(schema.get("items"), may_be_empty=False)
    if kind == "object":
        return _is_enforceable_object(schema, may_be_empty)
    return isinstance(kind, str) and kind in _SCALARS and _is_enforceable_scalar(schema, kind)


def _is_enforceable_option(schema: Any) -> bool:
    # It needs one type, so it can't be a reference, as pydantic writes for an optional model.
    return is_enforceable(schema, may_be_empty=False) and isinstance(schema.get("type"), str)


def _is_enforceable_object(schema: JSON, may_be_empty: bool) -> bool:
    if not isinstance(schema.get("properties"), dict | None):
        return False
    properties = schema.get("properties") or {}
    if not properties and not may_be_empty:
        return False
    if schema.get("additionalProperties") not in (None, False):
        return False
    required = schema.get("required")
    if required is not None and not isinstance(required, list):
        return False
    if required is not None and len(required) != len(properties):
        return False
    if required is not None and sorted(required, key=str) != sorted(properties):
        return False
    return all(is_enforceable(each, may_be_empty=False) for each in properties.values())


def _is_enforceable_scalar(schema: JSON, kind: str) -> bool:
    if kind == "string":
        values = schema.get("enum") or []
        is_known = schema.get("format") in _STRICT_FORMATS and isinstance(values, list)
        return is_known and all(isinstance(value, str) for value in values)
    if kind not in ("integer", "number"):
        return True
    for keyword in _NUMBERS.intersection(schema):
        value = schema[keyword]
        if value is None:
            continue
        if type(value) not in _SCALARS[kind]:
            return False
        if kind == "integer" and not -(2**63) <= value < 2**63:
            return False
    return True
