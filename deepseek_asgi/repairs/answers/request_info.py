"""`RequestInfo`: what the repairs of an answer need to know of the request."""

from contextlib import closing, suppress
from functools import cached_property
from typing import Any

from deepseek_asgi.errors import GatewayError
from deepseek_asgi.formats.codec import JSON
from deepseek_asgi.repairs.additions import is_context
from deepseek_asgi.repairs.answers.echoes import Echoes
from deepseek_asgi.repairs.draft import Draft
from deepseek_asgi.repairs.schemas import Validation
from deepseek_asgi.repairs.schemas.assertions import Mismatch
from deepseek_asgi.repairs.schemas.time_budget import SLICE_SECONDS, TimeBudget
from deepseek_asgi.repairs.web_search import has_only_server_tools

# The CPU time for all of one answer's validations. Once it is used up, arguments stay as they are.
VALIDATION_SECONDS = 0.1
# What a custom tool is to the model.
CUSTOM_SCHEMA = {
    "type": "object",
    "properties": {"input": {"type": "string"}},
    "required": ["input"],
}

_TOOL_TRAITS = frozenset({"tools", ".tools", ".tool_calls", ".call_id"})


class CannotValidate(Exception):
    """A tool's schema can't be used, or there is no time left for it."""


class RequestInfo:
    """The repaired request that one attempt answers. Nothing is worked out until it is needed."""

    def __init__(self, draft: Draft) -> None:
        self.draft = draft
        # Whether the upstream runs all the tools. The text may then quote pages that we never
        # see, and its citations count its characters, so it must stay as it is.
        self.has_only_server_tools = has_only_server_tools(draft)
        # Where there have been no tools, markup can only be something that was asked for.
        self.has_tools = not (self.has_only_server_tools or _TOOL_TRAITS.isdisjoint(draft.traits))

    @cached_property
    def schemas(self) -> dict[str, JSON]:
        """The schemas of the declared tools, by their names at the upstream."""
        schemas: dict[str, JSON] = {}
        for tool in (*self.draft.loaded_tools, *self.draft.tools):
            if tool["type"] == "function":
                parameters = tool.get("parameters")
                schemas[tool["name"]] = parameters if isinstance(parameters, dict) else {}
            elif tool["type"] == "custom" and self.draft.dialect.calls_are_items:
                schemas[tool["name"]] = CUSTOM_SCHEMA
        return schemas

    def may_call(self, name: str) -> bool:
        """Return whether a tool is declared, and `tool_choice` lets the model call it."""
        choice = self.draft.body.get("tool_choice")
        if name not in self.schemas or choice == "none":
            return False
        if not isinstance(choice, dict):
            return True
        flat_tool = self.draft.dialect.flat_tool
        chosen = flat_tool(choice).get("tools") or [choice]
        return any(flat_tool(each).get("name") == name for each in chosen)

    def required_by(self, name: str) -> list[str]:
        """Return the names of the arguments that a tool requires."""
        required = self.schemas.get(name, {}).get("required")
        return [str(each) for each in required] if isinstance(required, list) else []

    def mismatch(self, name: str, arguments: Any) -> Mismatch | None:
        """Return how arguments don't fit their tool's schema, or raise `CannotValidate`."""
        if name not in self.schemas or self._budget.is_spent():
            raise CannotValidate
        with suppress(GatewayError, RecursionError):
            with self._budget.slice():
                schema = self.draft.schema_checker.output_schema(self.schemas[name], "tools")
                validation = Validation(schema, arguments)
            with closing(validation):
                while not self._budget.is_spent():
                    with self._budget.slice():
                        if validation.run(SLICE_SECONDS):
                            return validation.mismatch
        raise CannotValidate

    @cached_property
    def _budget(self) -> TimeBudget:
        return TimeBudget(VALIDATION_SECONDS)

    @cached_property
    def echoes(self) -> Echoes:
        """The markup that the request itself holds."""
        return Echoes(self.draft)

    @cached_property
    def describes_invoke(self) -> bool:
        """Whether the request has `invoke` tags, as a prompt with tools of its own would."""
        return self.echoes.is_in_input("<invoke name=")

    @property
    def wants_json(self) -> bool:
        """Whether the answer has to be JSON."""
        draft = self.draft
        kind = draft.dialect.output_format(draft.body).get("type", "text")
        return kind != "text" or draft.answer_schema is not None

    @property
    def follows_a_result(self) -> bool:
        """Whether the last thing that the model was told is a tool's result."""
        draft = self.draft
        for item in reversed(draft.history):
            is_aside = item.get("role") in ("system", "developer", "latest_reminder")
            if not (is_aside or is_context(draft, item)):
                return item.get("role") == "function" or draft.dialect.result_id(item) is not None
        return False
