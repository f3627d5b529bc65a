"""The structure of a schema: its subschemas, and what its references point to."""

from collections.abc import Iterator
from typing import Any
from urllib.parse import unquote, urljoin

from deepseek_asgi.formats.codec import JSON
from deepseek_asgi.repairs.schemas.limits import SUBSCHEMA_WORK, Budget

# The keywords that hold a schema, a list of schemas, and schemas by name.
ONE_SCHEMA = frozenset(
    {"items", "additionalItems", "unevaluatedItems", "contains", "not", "if", "then", "else"}
    | {"additionalProperties", "unevaluatedProperties", "propertyNames"}
)
SCHEMA_LISTS = frozenset({"allOf", "anyOf", "oneOf", "prefixItems", "items"})
SCHEMA_MAPS = frozenset(
    {"properties", "patternProperties", "dependentSchemas", "dependencies", "$defs", "definitions"}
)
_HOLDERS = ONE_SCHEMA | SCHEMA_LISTS | SCHEMA_MAPS

_REFERENCES = ("$ref", "$recursiveRef", "$dynamicRef")
_NAMES = frozenset({"$id", "id", "$anchor", "$dynamicAnchor"})

DRAFT_4 = "http://json-schema.org/draft-04/schema"
DRAFT_6 = "http://json-schema.org/draft-06/schema"
DRAFT_7 = "http://json-schema.org/draft-07/schema"
DRAFT_2019 = "https://json-schema.org/draft/2019-09/schema"
LATEST_DRAFT = "https://json-schema.org/draft/2020-12/schema"
OLD_DRAFTS = (DRAFT_4, DRAFT_6, DRAFT_7)

# The keywords that a draft lacks. They have no effect in it, and its metaschema doesn't check them.
_AFTER_2019 = {"prefixItems", "$dynamicRef"}
_AFTER_7 = _AFTER_2019 | {"$defs", "$recursiveRef", "dependentSchemas", "dependentRequired"}
_AFTER_7 |= {"minContains", "maxContains", "unevaluatedItems", "unevaluatedProperties"}
_AFTER_6 = _AFTER_7 | {"if", "then", "else", "contentEncoding", "contentMediaType"}
UNKNOWN_KEYWORDS = {
    DRAFT_4: _AFTER_6 | {"const", "contains", "propertyNames"},
    DRAFT_6: _AFTER_6,
    DRAFT_7: _AFTER_7,
    DRAFT_2019: _AFTER_2019,
    LATEST_DRAFT: {"additionalItems", "$recursiveRef"},
}
_DRAFTS = {draft.partition("//")[2]: draft for draft in UNKNOWN_KEYWORDS}
_DRAFTS["json-schema.org/schema"] = LATEST_DRAFT


def draft_of(schema: Any) -> str | None:
    """Return the address of the draft that a schema is written in, or None if it is unknown."""
    if not isinstance(schema, dict) or "$schema" not in schema:
        return LATEST_DRAFT
    if not isinstance(schema["$schema"], str):
        return None
    return _DRAFTS.get(schema["$schema"].partition("//")[2].removesuffix("#"))


def walk(root: Any, budget: Budget) -> Iterator[JSON]:
    """Yield a schema and all the subschemas in it. Each may be edited before the walk goes on."""
    pending = [root]
    while pending:
        schema = pending.pop()
        if isinstance(schema, dict):
            yield schema
            found = _children(schema, _HOLDERS)
            budget.spend(SUBSCHEMA_WORK * len(found))
            pending += found


def _children(schema: JSON, keywords: frozenset[str]) -> list[Any]:
    """Return what stands where a schema's own subschemas belong."""
    found: list[Any] = []
    for keyword, value in schema.items():
        if keyword not in keywords:
            continue
        if keyword in SCHEMA_MAPS and isinstance(value, dict):
            found += value.values()
        elif keyword in SCHEMA_LISTS and isinstance(value, list):
            found += value
        elif keyword in ONE_SCHEMA:
            found.append(value)
    return found


class Document:
    """A schema, with an index of the parts that `$id` and anchors name."""

    def __init__(self, root: JSON, budget: Budget) -> None:
        self.root = root
        self.subschemas: list[JSON] = []
        self._budget = budget
        self.draft = draft_of(root) or LATEST_DRAFT
        self.references = [each for each in _REFERENCES if each not in UNKNOWN_KEYWORDS[self.draft]]
        self._holders = _HOLDERS - UNKNOWN_KEYWORDS[self.draft]
        self._id_keyword = "id" if self.draft == DRAFT_4 else "$id"
        # Whether a subschema has an address of its own.
        self.has_embedded_resources = False
        # The address that a subschema's references are relative to, by its `id()`.
        self._bases: dict[int, str] = {}
        self._named: dict[tuple[str, str], JSON] = {("", ""): root}
        self._targets: dict[tuple[str, str], Any] = {}
        self._index(root, "")
        self._within_keywords = set(self._bases)

    def is_beyond_keywords(self, schema: JSON) -> bool:
        """Return whether only a pointer leads to a subschema, as `#/components/Part` does."""
        return id(schema) not in self._within_keywords

    def target(self, schema: JSON, keyword: str = "$ref") -> JSON | bool | None:
        """Return the schema that a subschema's reference points to, or None."""
        reference = schema[keyword]
        if not isinstance(reference, str):
            return None
        key = (self._bases[id(schema)], reference)
        if key not in self._targets:
            self._targets[key] = self._resolve(*key)
        target: JSON | bool | None = self._targets[key]
        return target

    def reachable(self) -> Iterator[JSON]:
        """Yield the subschemas that a value can meet, which leaves out unused definitions."""
        applicators = self._holders - {"$defs", "definitions"}
        seen = set()
        pending: list[Any] = [self.root]
        while pending:
            schema = pending.pop()
            if isinstance(schema, dict) and id(schema) not in seen:
                seen.add(id(schema))
                yield schema
                pending += _children(schema, applicators)
                for keyword in self.references:
                    if keyword in schema:
                        pending.append(self.target(schema, keyword))

    def _index(self, top: Any, base: str) -> None:
        pending = [(top, base)]
        while pending:
            schema, base = pending.pop()
            if not isinstance(schema, dict) or id(schema) in self._bases:
                continue
            if not _NAMES.isdisjoint(schema):
                base = self._note_names(schema, base)
            self._bases[id(schema)] = base
            self.subschemas.append(schema)
            found = _children(schema, self._holders)
            if found:
                self._budget.spend(SUBSCHEMA_WORK * len(found))
                pending += [(child, base) for child in found]

    def _note_names(self, schema: JSON, base: str) -> str:
        """Index a subschema's address and anchors, and return the base within it."""
        anchors = [schema.get("$anchor"), schema.get("$dynamicAnchor")]
        if isinstance(schema.get(self._id_keyword), str):
            base, fragment = self._split(base, schema[self._id_keyword])
            anchors += ["", fragment]
            self.has_embedded_resources |= schema is not self.root and not fragment
        for anchor in anchors:
            if isinstance(anchor, str):
                self._named.setdefault((base, anchor), schema)
        return base

    def _resolve(self, base: str, reference: str) -> JSON | bool | None:
        self._budget.spend(3 + len(reference) // 4)
        address, fragment = self._split(base, reference)
        if not fragment.startswith("/"):
            return self._named.get((address, fragment))
        target: Any = self._named.get((address, ""))
        for step in unquote(fragment).split("/")[1:]:
            if isinstance(target, dict):
                target = target.get(step.replace("~1", "/").replace("~0", "~"))
            elif isinstance(target, list) and step.isdecimal() and len(step) < 10:
                target = target[int(step)] if int(step) < len(target) else None
            else:
                return None
        self._index(target, address)
        return target if isinstance(target, dict | bool) else None

    def _split(self, base: str, reference: str) -> tuple[str, str]:
        """Return the full address and the fragment of a reference."""
        address, _, fragment = reference.partition("#")
        if not address:
            return base, fragment
        # Joining is slow, and its result is kept.
        self._budget.spend(20 + (len(base) + len(address)) // 4)
        try:
            return urljoin(base, address), fragment
        except ValueError:
            return address, fragment
