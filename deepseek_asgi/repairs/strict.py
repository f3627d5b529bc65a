"""The subset of JSON Schema that DeepSeek can enforce with `strict`."""

from typing import Any

from deepseek_asgi.formats.codec import JSON

_SCALARS: dict[str, tuple[type, ...]] = {
    "string": (str,),
    "integer": (int,),
    "number": (int, float),
    "boolean": (bool,),
    "null": (type(None),),
}
_STRICT_FORMATS = (None, "email", "hostname", "ipv4", "ipv6", "uuid")
_BOUNDS = ("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf")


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
    values = [schema.get(keyword) for keyword in (*_BOUNDS, "default", "const")]
    numbers = [value for value in values if value is not None]
    if not all(type(value) in _SCALARS[kind] for value in numbers):
        return False
    return kind == "number" or all(-(2**63) <= value < 2**63 for value in numbers)
