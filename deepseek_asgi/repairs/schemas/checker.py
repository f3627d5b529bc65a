"""`SchemaChecker`, through which the rules check and repair a request's schemas."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from deepseek_asgi.errors import bad_request
from deepseek_asgi.formats.codec import JSON, digest, encode
from deepseek_asgi.repairs.schemas.document import walk
from deepseek_asgi.repairs.schemas.limits import Budget, TooCostly, check_size
from deepseek_asgi.repairs.schemas.repair import repaired, with_nullable_as_types
from deepseek_asgi.repairs.schemas.validity import OutputValidity, ToolValidity

MAX_REMEMBERED = 4096


class SchemaChecker:
    """Checks schemas, and caches the valid ones: an agent sends the same with every turn."""

    def __init__(self) -> None:
        # The kind of check, and the digest of the schemas that passed it.
        self._valid: set[tuple[str, str]] = set()

    def tool_schemas(self, schemas: list[Any]) -> list[Any]:
        """Return the schemas of a request's tools, with those that are not valid repaired."""
        text = encode(schemas)
        name = ("tools", digest(text))
        if name in self._valid:
            return schemas
        validity = ToolValidity()
        results = list(schemas)
        with blaming("tools"):
            validity.budget.spend(check_size(schemas, text) // 2)
            for position, schema in enumerate(schemas):
                if isinstance(schema, dict) and _needs_repair(schema, validity):
                    results[position] = repaired(schema, validity)
        if results == schemas:
            self._remember(name)
        return results

    def output_schema(self, schema: JSON, param: str, *, may_repair: bool = True) -> JSON:
        """Return the schema to validate answers against, or raise if that can't be done."""
        text = encode([schema])
        name = ("output" if may_repair else "output as it is", digest(text))
        if name in self._valid:
            return schema
        result = schema
        validity = OutputValidity()
        with blaming(param):
            validity.budget.spend(check_size([schema], text) // 2)
            has_addresses = _has_addresses(schema, validity.budget)
            if may_repair and b'"nullable"' in text:
                result = with_nullable_as_types(schema, validity.budget)
            is_valid = validity.is_valid(result)
            # With `$id`, a full address can name a part of the schema itself. A repair drops `$id`.
            if not is_valid and has_addresses:
                advice = "refers to a URL or a file. Put what it needs in its own $defs."
                raise bad_request(f"The output schema {advice}", param, "invalid_json_schema")
            if not is_valid and may_repair:
                result = repaired(result, validity)
                is_valid = validity.is_valid(result)
        if not is_valid:
            raise bad_request("The output schema is not valid.", param, "invalid_json_schema")
        if result == schema:
            self._remember(name)
        return result

    def _remember(self, name: tuple[str, str]) -> None:
        if len(self._valid) == MAX_REMEMBERED:
            self._valid.clear()
        self._valid.add(name)


def _needs_repair(schema: JSON, validity: ToolValidity) -> bool:
    try:
        return not validity.is_valid(schema)
    except TooCostly:
        # It is too costly to check, and may well be valid. So it is sent as it is.
        return False


def _has_addresses(schema: JSON, budget: Budget) -> bool:
    """Return whether a reference names a document."""
    references = [each.get("$ref") for each in walk(schema, budget)]
    return any(isinstance(each, str) and not each.startswith("#") for each in references)


@contextmanager
def blaming(param: str) -> Iterator[None]:
    """Name the request's field in the error for a schema that is over a limit."""
    try:
        yield
    except TooCostly as error:
        raise TooCostly(f"`{param}` can't be checked. {error.message}", param) from None
