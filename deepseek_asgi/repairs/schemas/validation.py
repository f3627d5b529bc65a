"""`Validation`, which holds a value to a schema in short steps, so that it can be stopped."""

import time
from collections.abc import Callable, Generator, Iterable
from typing import Any, NamedTuple, TypeAlias, TypeVar

from deepseek_asgi.formats.codec import JSON
from deepseek_asgi.repairs.schemas.assertions import Assertion, Assertions, Mismatch, equality_key
from deepseek_asgi.repairs.schemas.document import (
    LATEST_DRAFT,
    OLD_DRAFTS,
    UNKNOWN_KEYWORDS,
    Document,
)
from deepseek_asgi.repairs.schemas.limits import TOOLS_BUDGET, Budget, TooCostly

MAX_NESTING = 10_000
MAX_REMEMBERED = 20_000

_Result = TypeVar("_Result")
# A check doesn't call the next one. It yields a subschema and a value, and is sent how that
# doesn't fit. So no stack can overflow, and the work can be paused at each `yield`.
_Steps: TypeAlias = Generator[tuple[Any, Any], Mismatch | None, _Result]
_Check: TypeAlias = _Steps[Mismatch | None]
_Applicator: TypeAlias = Callable[["Validation", JSON, Any], _Check]
# What a loop yields where it has nothing to ask.
_PAUSE = (True, None)


class _Plan(NamedTuple):
    """What there is to do for a subschema."""

    # Those that count in its draft. `$ref` holds the targets of all its references.
    keywords: JSON
    assertions: list[Assertion]
    applicators: list[_Applicator]


class Validation:
    """The validation of one value against a valid schema. Call `run` until it is done."""

    def __init__(self, schema: JSON, value: Any) -> None:
        # What is wrong, once it is done.
        self.mismatch: Mismatch | None = None
        self._document = Document(schema, Budget(TOOLS_BUDGET))
        self._assertions = Assertions(self._document.draft)
        self._stack = [self._all_of({"allOf": [schema]}, value)]
        # These go by `id()`, which is safe since the schema and the value are held.
        self._plans: dict[int, _Plan] = {}
        self._verdicts: dict[tuple[int, int], Mismatch | None] = {}

    def run(self, seconds: float) -> bool:
        """Work for about this long, and return whether it is done. Raise if it can't be."""
        deadline = time.perf_counter() + seconds
        while self._stack:
            try:
                schema, value = self._stack[-1].send(self.mismatch)
            except StopIteration as done:
                self._stack.pop()
                self.mismatch = done.value
            else:
                self.mismatch = self._begin(schema, value)
            if time.perf_counter() >= deadline:
                break
        return not self._stack

    def close(self) -> None:
        """Give up. The checks that are under way refer to this object, and hold the value."""
        self._stack.clear()

    def _begin(self, schema: JSON | bool, value: Any) -> Mismatch | None:
        """Check a subschema's assertions, and put the rest of its work on the stack."""
        if isinstance(schema, bool):
            return None if schema else Mismatch.of("False schema does not allow {}", value)
        keywords, assertions, applicators = self._plan(schema)
        for assertion in assertions:
            mismatch = assertion(value)
            if mismatch:
                return mismatch
        if len(self._stack) > MAX_NESTING:
            raise TooCostly(f"It leads through more than {MAX_NESTING:,} subschemas in a row.")
        if len(applicators) == 1:
            self._stack.append(applicators[0](self, keywords, value))
        elif applicators:
            self._stack.append(self._apply(applicators, keywords, value))
        return None

    def _plan(self, schema: JSON) -> _Plan:
        if id(schema) in self._plans:
            return self._plans[id(schema)]
        document = self._document
        unknown = UNKNOWN_KEYWORDS[document.draft]
        keywords = {keyword: schema[keyword] for keyword in schema if keyword not in unknown}
        if "$ref" in schema and document.draft in OLD_DRAFTS:
            keywords = {}
        targets = [document.target(schema, each) for each in document.references if each in schema]
        if targets:
            keywords["$ref"] = targets
        applicators = []
        if not _APPLICATORS.keys().isdisjoint(keywords):
            applicators = [each for keyword, each in _APPLICATORS.items() if keyword in keywords]
        # Several keywords may share an applicator, which is to run once.
        applicators = list(dict.fromkeys(applicators))
        plan = _Plan(keywords, list(self._assertions.of(keywords)), applicators)
        self._plans[id(schema)] = plan
        return plan

    def _apply(self, applicators: list[_Applicator], schema: JSON, value: Any) -> _Check:
        for applicator in applicators:
            mismatch = yield from applicator(self, schema, value)
            if mismatch:
                return mismatch
        return None

    # Objects.

    def _properties(self, schema: JSON, value: Any) -> _Check:
        if not isinstance(value, dict):
            return None
        properties = schema.get("properties", {})
        additional = schema.get("additionalProperties", True)
        for name, member in value.items():
            subschemas = [properties[name]] if name in properties else []
            if "patternProperties" in schema:
                subschemas += yield from self._by_pattern(schema, name)
            if not subschemas and additional is False:
                return _not_allowed(name)
            for subschema in subschemas or (additional,):
                mismatch = yield subschema, member
                if mismatch:
                    return mismatch.within(name)
        return None

    def _by_pattern(self, schema: JSON, name: str) -> _Steps[list[Any]]:
        found = []
        for source, subschema in schema.get("patternProperties", {}).items():
            yield _PAUSE
            if self._assertions.pattern(source).matches(name):
                found.append(subschema)
        return found

    def _property_names(self, schema: JSON, value: Any) -> _Check:
        if not isinstance(value, dict):
            return None
        for name in value:
            mismatch = yield schema["propertyNames"], name
            if mismatch:
                return mismatch
        return None

    def _dependent_schemas(self, schema: JSON, value: Any) -> _Check:
        for dependent in _dependents(schema, value):
            if isinstance(dependent, list):
                missing = [name for name in dependent if name not in value]
                if missing:
                    return Mismatch.of("{} is a required property", missing[0])
                continue
            mismatch = yield dependent, value
            if mismatch:
                return mismatch
        return None

    # Arrays.

    def _unique_items(self, schema: JSON, value: Any) -> _Check:
        if not (schema["uniqueItems"] and isinstance(value, list)):
            return None
        seen = set()
        for item in value:
            yield _PAUSE
            key = equality_key(item)
            if key in seen:
                return Mismatch.of("{} has non-unique elements", value)
            seen.add(key)
        return None

    def _items(self, schema: JSON, value: Any) -> _Check:
        if not isinstance(value, list):
            return None
        first, rest = _item_schemas(schema)
        for index, item in enumerate(value):
            subschema = first[index] if index < len(first) else rest
            if subschema is None:
                break
            mismatch = yield subschema, item
            if mismatch:
                return mismatch.within(index)
        return None

    def _contains(self, schema: JSON, value: Any) -> _Check:
        if not isinstance(value, list):
            return None
        count = 0
        for item in value:
            mismatch = yield schema["contains"], item
            if mismatch is None:
                count += 1
        least = schema.get("minContains", 1)
        most = schema.get("maxContains", count)
        if count > most:
            return Mismatch.of("{} has more than {} valid under the given schema", value, most)
        if 0 < count < least:
            return Mismatch.of("{} has less than {} valid under the given schema", value, least)
        if count < least:
            return Mismatch.of("None of {} are valid under the given schema", value)
        return None

    # Subschemas of the same value.

    def _all_of(self, schema: JSON, value: Any) -> _Check:
        for subschema in schema["allOf"]:
            mismatch = yield subschema, value
            if mismatch:
                return mismatch
        return None

    def _any_of(self, schema: JSON, value: Any) -> _Check:
        for subschema in schema["anyOf"]:
            if (yield subschema, value) is None:
                return None
        words = "{} is not valid under any of the schemas listed in the 'anyOf' keyword"
        return Mismatch.of(words, value)

    def _one_of(self, schema: JSON, value: Any) -> _Check:
        count = 0
        for subschema in schema["oneOf"]:
            mismatch = yield subschema, value
            if mismatch is None:
                count += 1
        if count == 1:
            return None
        verdict = "valid under more than one" if count else "not valid under any"
        return Mismatch.of(f"{{}} is {verdict} of the schemas listed in the 'oneOf' keyword", value)

    def _not(self, schema: JSON, value: Any) -> _Check:
        if (yield schema["not"], value) is None:
            return Mismatch.of("{} is not allowed for {}", schema["not"], value)
        return None

    def _if(self, schema: JSON, value: Any) -> _Check:
        mismatch = yield schema["if"], value
        branch = "else" if mismatch else "then"
        return (yield schema.get(branch, True), value)

    def _references(self, schema: JSON, value: Any) -> _Check:
        for target in schema["$ref"]:
            # Without this memory, a recursive union takes time exponential in the value's depth.
            key = (id(target), id(value))
            if key in self._verdicts:
                mismatch = self._verdicts[key]
                yield _PAUSE
            else:
                if len(self._verdicts) >= MAX_REMEMBERED:
                    self._verdicts.clear()
                # A cycle that comes back to the same value adds nothing.
                self._verdicts[key] = None
                mismatch = yield target, value
                self._verdicts[key] = mismatch
            if mismatch:
                return mismatch
        return None

    def _unevaluated(self, schema: JSON, value: Any) -> _Check:
        keyword = "unevaluatedProperties" if isinstance(value, dict) else "unevaluatedItems"
        if keyword not in schema or not isinstance(value, dict | list):
            return None
        applied = yield from self._applied(schema, value)
        if any(keyword in each for each in applied[1:]):
            return None
        for step in value if isinstance(value, dict) else range(len(value)):
            if (yield from self._is_evaluated(applied, step, value[step])):
                continue
            mismatch = yield schema[keyword], value[step]
            if mismatch:
                return mismatch.within(step)
        return None

    def _applied(self, schema: JSON, value: Any) -> _Steps[list[JSON]]:
        """Return a schema, and its subschemas that apply to the same value and that it fits."""
        # The list grows as it is read.
        applied = [schema]
        seen = set()
        for each in applied:
            candidates = [*each.get("$ref", ()), *_dependents(each, value)]
            for keyword in ("allOf", "anyOf", "oneOf"):
                candidates += each.get(keyword, ())
            if "if" in each:
                branch = "else" if (yield each["if"], value) else "then"
                candidates += [each["if"], each.get(branch)]
            for candidate in candidates:
                if isinstance(candidate, dict) and id(candidate) not in seen:
                    seen.add(id(candidate))
                    if (yield candidate, value) is None:
                        applied.append(self._plan(candidate).keywords)
        return applied

    def _is_evaluated(self, applied: list[JSON], step: str | int, member: Any) -> _Steps[bool]:
        for schema in applied:
            yield _PAUSE
            if isinstance(step, str):
                if "additionalProperties" in schema or step in schema.get("properties", ()):
                    return True
                if (yield from self._by_pattern(schema, step)):
                    return True
            else:
                first, rest = _item_schemas(schema)
                if rest is not None or step < len(first):
                    return True
                is_counted = "contains" in schema and self._document.draft == LATEST_DRAFT
                if is_counted and (yield schema["contains"], member) is None:
                    return True
        return False


# In the library's order, so that the first mismatch is the one that it would find.
_APPLICATORS: dict[str, _Applicator] = {
    "uniqueItems": Validation._unique_items,
    "properties": Validation._properties,
    "patternProperties": Validation._properties,
    "additionalProperties": Validation._properties,
    "propertyNames": Validation._property_names,
    "items": Validation._items,
    "prefixItems": Validation._items,
    "contains": Validation._contains,
    "dependencies": Validation._dependent_schemas,
    "dependentSchemas": Validation._dependent_schemas,
    "allOf": Validation._all_of,
    "anyOf": Validation._any_of,
    "oneOf": Validation._one_of,
    "not": Validation._not,
    "if": Validation._if,
    "unevaluatedProperties": Validation._unevaluated,
    "unevaluatedItems": Validation._unevaluated,
    "$ref": Validation._references,
}


def _item_schemas(schema: JSON) -> tuple[list[Any], Any]:
    """Return the schemas of an array's first items, and that of the rest or None."""
    if isinstance(schema.get("items"), list):
        return schema["items"], schema.get("additionalItems")
    return schema.get("prefixItems", []), schema.get("items")


def _dependents(schema: JSON, value: Any) -> Iterable[Any]:
    """Yield the schemas, or lists of names, that an object's members bring with them."""
    if not isinstance(value, dict):
        return
    for keyword in ("dependencies", "dependentSchemas"):
        for name, dependent in schema.get(keyword, {}).items():
            if name in value:
                yield dependent


def _not_allowed(name: str) -> Mismatch:
    return Mismatch(lambda: f"Additional properties are not allowed ('{name}' was unexpected)")
