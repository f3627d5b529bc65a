"""The repair of a schema that is not valid."""

from deepseek_asgi.formats.codec import JSON, copy_json
from deepseek_asgi.repairs.schemas.document import (
    LATEST_DRAFT,
    SCHEMA_LISTS,
    SCHEMA_MAPS,
    Document,
    walk,
)
from deepseek_asgi.repairs.schemas.limits import Budget
from deepseek_asgi.repairs.schemas.validity import Validity, metaschema, shallow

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


def with_nullable_as_types(schema: JSON, budget: Budget) -> JSON:
    """Rewrite OpenAPI's `nullable: true`, which the model heeds and a validator doesn't."""
    root: JSON = copy_json(schema)
    for each in walk(root, budget):
        if each.get("nullable") is True and isinstance(each.get("type"), str):
            each["type"] = list(dict.fromkeys([each["type"], "null"]))
    return root


def repaired(schema: JSON, validity: Validity) -> JSON:
    """Return a valid copy. Common mistakes are fixed, and what is still wrong is removed."""
    root: JSON = copy_json(schema)
    for subschema in walk(root, validity.budget):
        _fix_common_mistakes(subschema)
    document = Document(root, validity.budget)
    if not metaschema(LATEST_DRAFT).is_valid(root):
        for subschema in document.subschemas:
            _remove_invalid_keywords(subschema, validity.budget)
    for subschema in document.reachable():
        if document.is_beyond_keywords(subschema):
            _remove_invalid_keywords(subschema, validity.budget)
        _repair_patterns(subschema, validity)
    for subschema in document.subschemas:
        for keyword in document.references:
            if keyword in subschema and document.target(subschema, keyword) is None:
                del subschema[keyword]
    return root


def _remove_invalid_keywords(schema: JSON, budget: Budget) -> None:
    is_valid = metaschema(LATEST_DRAFT).is_valid
    if is_valid(shallow(schema)):
        return
    budget.spend(3 * len(schema))
    for keyword, value in list(schema.items()):
        # One wrong entry doesn't cost the others their place.
        if keyword in SCHEMA_LISTS and isinstance(value, list):
            value[:] = [each for each in value if isinstance(each, dict | bool)]
        elif keyword in SCHEMA_MAPS and isinstance(value, dict):
            kinds = (dict, bool, list) if keyword == "dependencies" else (dict, bool)
            for name in [name for name, each in value.items() if type(each) not in kinds]:
                del value[name]
        if not is_valid(shallow({keyword: value})):
            del schema[keyword]


def _repair_patterns(schema: JSON, validity: Validity) -> None:
    """Respell each pattern that is not valid, or else remove it."""
    if "pattern" in schema:
        schema["pattern"] = validity.valid_spelling(schema["pattern"])
        if schema["pattern"] is None:
            del schema["pattern"]
    for pattern in list(schema.get("patternProperties", ())):
        spelling = validity.valid_spelling(pattern)
        if spelling != pattern:
            subschema = schema["patternProperties"].pop(pattern)
            if spelling is not None:
                schema["patternProperties"].setdefault(spelling, subschema)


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
