"""JSON Schema: whether one is valid, how to mend it, and whether DeepSeek can enforce it."""

from collections.abc import Iterator
from typing import Any
from urllib.parse import unquote

import jsonschema_rs

from deepseek_asgi.formats.codec import JSON, digest, encode, plain

MAX_REMOVALS = 100
MAX_REMEMBERED = 4096

_ONE_SCHEMA = (
    *("items", "additionalProperties", "not", "if", "then", "else", "contains", "propertyNames"),
    *("additionalItems", "unevaluatedItems", "unevaluatedProperties"),
)
_SCHEMA_LISTS = ("anyOf", "oneOf", "allOf", "prefixItems", "items")
_SCHEMA_MAPS = ("properties", "patternProperties", "$defs", "definitions", "dependentSchemas")
_TYPE_SYNONYMS = {
    "int": "integer",
    "long": "integer",
    "float": "number",
    "double": "number",
    "str": "string",
    "bool": "boolean",
    "list": "array",
    "dict": "object",
    "none": "null",
}
_SCALARS: dict[str, tuple[type, ...]] = {
    "string": (str,),
    "integer": (int,),
    "number": (int, float),
    "boolean": (bool,),
    "null": (type(None),),
}
_STRICT_FORMATS = (None, "email", "hostname", "ipv4", "ipv6", "uuid")
_BOUNDS = ("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf")


def schema_error(schema: Any) -> jsonschema_rs.ValidationError | None:
    # Not `jsonschema_rs.meta`, which fetches the URL in `$schema`.
    try:
        jsonschema_rs.validator_for(schema, offline=True)
    except jsonschema_rs.ValidationError as fault:
        return fault
    except ValueError:
        raise RecursionError from None
    return None


def resolve(root: JSON, reference: object) -> Any:
    """What a pointer into the same schema names, or None."""
    if not isinstance(reference, str) or reference.split("/")[0] != "#":
        return None
    target: Any = root
    for step in unquote(reference).split("/")[1:]:
        if isinstance(target, list):
            target = {str(index): each for index, each in enumerate(target)}
        if not isinstance(target, dict):
            return None
        target = target.get(step.replace("~1", "/").replace("~0", "~"))
    return target


class Checker:
    """Remembers what was valid, since an agent sends the same tools with every turn."""

    def __init__(self) -> None:
        self._valid: set[str] = set()

    def are_valid(self, many: list[Any]) -> bool:
        name = digest(encode(many))
        if name not in self._valid and _are_valid(many):
            if len(self._valid) == MAX_REMEMBERED:
                self._valid.clear()
            self._valid.add(name)
        return name in self._valid


def _are_valid(many: list[Any]) -> bool:
    """Those without references or patterns need no compiling, and are checked in one go."""
    simple: JSON = {}
    for schema in many:
        text = encode(schema)
        if b'"$' not in text and b'"pattern' not in text:
            simple[str(len(simple))] = schema
        elif schema_error(schema):
            return False
    return schema_error({"$defs": simple}) is None


def refers_outside(schema: JSON) -> bool:
    references = (each.get("$ref") for each in _walk(schema))
    is_remote = any(isinstance(each, str) and not each.startswith("#") for each in references)
    # With `$id`, a full address can name a part of the schema itself.
    return is_remote and schema_error(schema) is not None


def with_nullable_as_types(schema: JSON) -> JSON:
    """OpenAPI's `nullable: true` means nothing to a validator, and the model will heed it."""
    root: JSON = plain(schema)
    for each in _walk(root):
        if each.get("nullable") is True and isinstance(each.get("type"), str):
            each["type"] = list(dict.fromkeys([each["type"], "null"]))
    return root


def repaired(schema: Any) -> Any:
    if schema_error(schema) is None:
        return schema
    root = plain(schema)
    for subschema in _walk(root):
        _mend_habits(subschema)
    for _ in range(MAX_REMOVALS):
        for subschema in _walk(root):
            if "$ref" in subschema and not isinstance(
                resolve(root, subschema["$ref"]), dict | bool
            ):
                del subschema["$ref"]
        fault = schema_error(root)
        if fault is None or not _remove(root, fault.instance_path):
            break
    return root


def _walk(schema: Any) -> Iterator[JSON]:
    if not isinstance(schema, dict):
        return
    yield schema
    for keyword, value in list(schema.items()):
        if keyword in _SCHEMA_MAPS and isinstance(value, dict):
            children = list(value.values())
        elif keyword in _SCHEMA_LISTS and isinstance(value, list):
            children = value
        else:
            children = [value] if keyword in _ONE_SCHEMA else []
        for child in children:
            yield from _walk(child)


def _mend_habits(schema: JSON) -> None:
    """Rewrite the usual slips, and the forms of older drafts, in today's words."""
    for keyword, value in list(schema.items()):
        if keyword in ("$schema", "$id") or (value is None and keyword not in ("const", "default")):
            del schema[keyword]
    if isinstance(kind := schema.get("type"), str):
        schema["type"] = _TYPE_SYNONYMS.get(kind.lower(), kind.lower())
        if schema["type"] not in (*_SCALARS, "array", "object"):
            del schema["type"]
    if isinstance(schema.get("items"), list):
        schema["prefixItems"] = schema.pop("items")
    for exclusive, bound in (("exclusiveMinimum", "minimum"), ("exclusiveMaximum", "maximum")):
        if schema.get(exclusive) is True and bound in schema:
            schema[exclusive] = schema.pop(bound)
    required = schema.pop("required", None)
    names = [name for name in required if isinstance(name, str)] if type(required) is list else []
    properties = schema.get("properties")
    for name, value in properties.items() if isinstance(properties, dict) else ():
        if not isinstance(value, dict | bool):
            schema["properties"][name] = {"type": value} if isinstance(value, str) else {}
        elif isinstance(value, dict) and value.get("required") is True:
            names.append(name)
    if names:
        schema["required"] = list(dict.fromkeys(names))


def _remove(root: Any, path: list[str | int]) -> bool:
    try:
        for step in path[:-1]:
            root = root[step]
        del root[path[-1]]
    except (LookupError, TypeError):
        return False
    return True


def is_enforceable(schema: Any, *, may_be_empty: bool = True) -> bool:
    """Whether the schema is in the subset that DeepSeek takes with `strict`."""
    if not isinstance(schema, dict):
        return False
    kind = schema.get("type")
    if "type" not in schema:
        if isinstance(options := schema.get("anyOf"), list):
            return all(map(_is_enforceable_option, options))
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
    properties, required = schema.get("properties") or {}, schema.get("required")
    if not isinstance(schema.get("properties", {}), dict | None) or not (
        properties or may_be_empty
    ):
        return False
    if schema.get("additionalProperties") not in (None, False):
        return False
    if required is not None and (
        not isinstance(required, list) or sorted(required, key=str) != sorted(properties)
    ):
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
