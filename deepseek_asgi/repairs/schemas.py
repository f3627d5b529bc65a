"""JSON Schema: whether a schema is valid, and how to repair one that is not."""

from collections.abc import Iterator
from typing import Any
from urllib.parse import unquote

import jsonschema_rs

from deepseek_asgi.formats.codec import JSON, copy_json, digest, encode

MAX_REMOVALS = 100
MAX_REMEMBERED = 4096

# The keywords that hold a schema, a list of schemas, and schemas by name.
_ONE_SCHEMA = (
    "items",
    "additionalProperties",
    "not",
    "if",
    "then",
    "else",
    "contains",
    "propertyNames",
    "additionalItems",
    "unevaluatedItems",
    "unevaluatedProperties",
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
_TYPES = ("string", "integer", "number", "boolean", "null", "array", "object")


def schema_error(schema: Any) -> jsonschema_rs.ValidationError | None:
    """Return what is wrong with a schema, or None if it is valid."""
    # Not `jsonschema_rs.meta`, which fetches the URL in `$schema`.
    try:
        jsonschema_rs.validator_for(schema, offline=True)
    except jsonschema_rs.ValidationError as error:
        return error
    except ValueError:
        # This is how the library refuses a schema that is too deep.
        raise RecursionError from None
    return None


def resolve(root: JSON, reference: object) -> Any:
    """Return what a `$ref` into the same schema names, or None."""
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


class SchemaChecker:
    """Checks schemas, and caches the valid ones: an agent sends the same tools with every turn."""

    def __init__(self) -> None:
        self._valid: set[str] = set()

    def are_valid(self, many: list[Any]) -> bool:
        """Return whether all the schemas are valid."""
        name = digest(encode(many))
        if name not in self._valid and _are_valid(many):
            if len(self._valid) == MAX_REMEMBERED:
                self._valid.clear()
            self._valid.add(name)
        return name in self._valid


def _are_valid(many: list[Any]) -> bool:
    # Those without references or patterns need no compiling, and are checked in one go.
    simple: JSON = {}
    for schema in many:
        text = encode(schema)
        if b'"$' not in text and b'"pattern' not in text:
            simple[str(len(simple))] = schema
        elif schema_error(schema):
            return False
    return schema_error({"$defs": simple}) is None


def refers_outside(schema: JSON) -> bool:
    """Return whether the schema refers to a URL or a file."""
    references = (each.get("$ref") for each in _walk(schema))
    is_remote = any(isinstance(each, str) and not each.startswith("#") for each in references)
    # With `$id`, a full address can name a part of the schema itself.
    return is_remote and schema_error(schema) is not None


def with_nullable_as_types(schema: JSON) -> JSON:
    """Rewrite OpenAPI's `nullable: true`, which the model heeds and a validator doesn't."""
    root: JSON = copy_json(schema)
    for each in _walk(root):
        if each.get("nullable") is True and isinstance(each.get("type"), str):
            each["type"] = list(dict.fromkeys([each["type"], "null"]))
    return root


def repaired(schema: Any) -> Any:
    """Return a valid schema. Common mistakes are fixed, and what is still wrong is removed."""
    if schema_error(schema) is None:
        return schema
    root = copy_json(schema)
    for subschema in _walk(root):
        _fix_common_mistakes(subschema)
    for _ in range(MAX_REMOVALS):
        for subschema in _walk(root):
            target = resolve(root, subschema.get("$ref"))
            if not isinstance(target, dict | bool):
                subschema.pop("$ref", None)
        error = schema_error(root)
        if error is None or not _remove(root, error.instance_path):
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
        elif keyword in _ONE_SCHEMA:
            children = [value]
        else:
            continue
        for child in children:
            yield from _walk(child)


def _fix_common_mistakes(schema: JSON) -> None:
    """Fix the usual mistakes, and rewrite the forms of older drafts."""
    for keyword, value in list(schema.items()):
        if keyword in ("$schema", "$id") or (value is None and keyword not in ("const", "default")):
            del schema[keyword]
    if isinstance(schema.get("type"), str):
        kind = schema["type"].lower()
        schema["type"] = _TYPE_SYNONYMS.get(kind, kind)
        if schema["type"] not in _TYPES:
            del schema["type"]
    if isinstance(schema.get("items"), list):
        schema["prefixItems"] = schema.pop("items")
    for exclusive, bound in (("exclusiveMinimum", "minimum"), ("exclusiveMaximum", "maximum")):
        if schema.get(exclusive) is True and bound in schema:
            schema[exclusive] = schema.pop(bound)
    _fix_properties(schema)


def _fix_properties(schema: JSON) -> None:
    """Make each property a schema, and `required` a list of names."""
    names = []
    required = schema.pop("required", None)
    if isinstance(required, list):
        names = [name for name in required if isinstance(name, str)]
    properties = schema.get("properties")
    if not isinstance(properties, dict):
        properties = {}
    for name, value in properties.items():
        if isinstance(value, str):
            properties[name] = {"type": value}
        elif not isinstance(value, dict | bool):
            properties[name] = {}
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
