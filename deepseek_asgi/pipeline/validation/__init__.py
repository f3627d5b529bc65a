"""Validates an answer against a caller's JSON Schema, in bounded time whatever the schema."""

import sys
from typing import Any

import anyio

from deepseek_asgi.errors import bad_request
from deepseek_asgi.formats.codec import JSON, decode, encode
from deepseek_asgi.pipeline.validation import check
from deepseek_asgi.repairs.schemas import resolve

MAX_PLAIN_NODES = 3000
MAX_PROCESSES = 4
PROCESS_SECONDS = 3.0

_NOT_PLAIN = (
    "patternProperties",
    "unevaluatedProperties",
    "unevaluatedItems",
    "$id",
    "$dynamicRef",
    "$recursiveRef",
)


class Validator:
    """Validates in this process if the schema is sure to be quick, and else in another."""

    def __init__(self) -> None:
        self._processes = anyio.CapacityLimiter(MAX_PROCESSES)

    async def validation_error(self, schema: JSON, text: str) -> str | None:
        """Return what is wrong with the text, or None if it is JSON that fits the schema."""
        if _is_plain(schema):
            return check.validation_error(schema, text)
        # Patterns and recursion can take exponential time, and only a process can be stopped.
        async with self._processes:
            with anyio.move_on_after(PROCESS_SECONDS):
                command = [sys.executable, "-P", check.__file__]
                done = await anyio.run_process(command, input=encode([schema, text]), check=False)
                if done.returncode == 0:
                    verdict: str | None = decode(done.stdout)
                    return verdict
        message = "The output schema takes too long to check. Simplify its patterns and references."
        raise bad_request(message, "response_format", "invalid_json_schema")


def _is_plain(schema: JSON) -> bool:
    """Return whether it has no patterns, and stays small when its references are written out."""
    pending: list[Any] = [schema]
    for _ in range(MAX_PLAIN_NODES):
        if not pending:
            return True
        node = pending.pop()
        if isinstance(node, dict):
            if isinstance(node.get("pattern"), str) or not node.keys().isdisjoint(_NOT_PLAIN):
                return False
            if "$ref" in node:
                target = resolve(schema, node["$ref"])
                if target is None:
                    return False
                pending.append(target)
            node = list(node.values())
        if isinstance(node, list):
            pending += [child for child in node if isinstance(child, dict | list)]
    return False
