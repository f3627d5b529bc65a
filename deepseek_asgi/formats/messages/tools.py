"""Translates a request's tools, and its choice among them."""

from deepseek_asgi.errors import unsupported
from deepseek_asgi.formats.chat import CHAT
from deepseek_asgi.formats.codec import JSON, encode, without_nulls
from deepseek_asgi.formats.limits import check_tool_count

# The client runs these, but only Anthropic's models know their arguments.
_SCHEMALESS_TYPES = ("bash_", "text_editor_", "computer_", "memory_", "browser_")
_SEARCH_OPTIONS = ("allowed_domains", "blocked_domains", "user_location")
_CHOICES = {"auto": "auto", "any": "required", "none": "none"}


class Toolbox:
    """A request's tools, sorted by how the model is to get them."""

    def __init__(self, request: JSON, changes: list[str]) -> None:
        self._changes = changes
        self._choice: JSON = request.get("tool_choice") or {"type": "auto"}
        self._functions: list[JSON] = []
        # The tools that Anthropic would run.
        self._hosted: list[JSON] = []
        # The names of the functions that only the history defines.
        self._defined: list[str] = []
        tools = request.get("tools") or ()
        check_tool_count(len(tools))
        for position, tool in enumerate(tools):
            if _is_function(tool):
                self._functions.append(tool)
            elif tool["type"].startswith(_SCHEMALESS_TYPES):
                raise unsupported(
                    f"DeepSeek doesn't know the arguments of the tool {tool['type'][:100]!r}. "
                    "Declare it with a description and an `input_schema`.",
                    f"tools[{position}]",
                )
            else:
                self._hosted.append(tool)
        self._deferred = self._deferred_functions()
        self._loaded: set[str] = set()

    def _deferred_functions(self) -> dict[str, JSON]:
        """Return the functions that the model is not shown until the history loads them."""
        has_hosted_search = any(tool["type"].startswith("tool_search") for tool in self._hosted)
        if has_hosted_search or all(tool.get("defer_loading") for tool in self._functions):
            # Nothing could load them.
            return {}
        return {
            tool["name"]: tool
            for tool in self._functions
            if tool.get("defer_loading") and tool["name"] != self._choice.get("name")
        }

    def load(self, name: str | None) -> list[JSON]:
        """Return a reference to a deferred tool, unless the model has it or it is unknown."""
        if name not in self._deferred or name in self._loaded:
            return []
        self._loaded.add(name)
        # Only the name, since a copy of the declaration could double the request's size.
        return [{**CHAT.wire_tool({"type": "function", "name": name}), "defer_loading": True}]

    def define(self, tool: JSON) -> list[JSON]:
        """Return a tool that the history itself defines, unless Anthropic would run it."""
        if _is_function(tool):
            self._defined.append(tool["name"])
            return [self._function(tool)]
        self._changes.append("hosted-tools")
        return []

    def request_fields(self) -> JSON:
        """Return the fields of the chat request, once the history has been read."""
        names = [tool["name"] for tool in self._functions] + self._defined
        if not names and len(self._hosted) == 1 and _is_search(self._hosted[0]):
            return self._search_fields(self._hosted[0])
        self._leave_out_hosted(names)
        if not names:
            return {}
        fields: JSON = {"tools": [self._declaration(tool) for tool in self._functions] or None}
        if self._choice["type"] == "tool":
            fields["tool_choice"] = CHAT.wire_tool(
                {"type": "function", "name": self._choice["name"]}
            )
        elif self._choice["type"] != "auto":
            fields["tool_choice"] = _CHOICES[self._choice["type"]]
        if self._choice.get("disable_parallel_tool_use"):
            fields["parallel_tool_calls"] = False
        return fields

    def _search_fields(self, search: JSON) -> JSON:
        if self._choice["type"] == "none":
            return {}
        if search.get("max_uses") is not None:
            self._changes.append("ignored-max_uses")
        options = {name: search[name] for name in _SEARCH_OPTIONS if search.get(name)}
        is_forced = self._choice["type"] != "auto"
        return {"web_search_options": options, "tool_choice": "required" if is_forced else None}

    def _leave_out_hosted(self, names: list[str]) -> None:
        """Report that hosted tools are dropped. Raise if no function is left for a forced call."""
        is_forced = self._choice["type"] in ("any", "tool")
        can_be_met = bool(names) and self._choice.get("name") in (None, *names)
        if is_forced and not can_be_met:
            raise unsupported(
                "`tool_choice` forces a call, but not to a function that `tools` declares. Of the "
                "tools that Anthropic runs, only a web search is served, and only by itself.",
                "tool_choice",
            )
        if self._hosted:
            self._changes.append("hosted-tools")

    def _declaration(self, tool: JSON) -> JSON:
        function = self._function(tool)
        return {**function, "defer_loading": True} if tool["name"] in self._deferred else function

    def _function(self, tool: JSON) -> JSON:
        if tool.get("allowed_callers") not in (None, ["direct"]):
            self._changes.append("ignored-allowed_callers")
        description = tool.get("description")
        if tool.get("input_examples"):
            examples = encode(tool["input_examples"]).decode()
            description = f"{description or ''}\n\nExamples of its arguments: {examples}".lstrip()
        function = {
            "type": "function",
            "name": tool["name"],
            "description": description,
            "parameters": tool.get("input_schema"),
            "strict": tool.get("strict") or None,
        }
        return CHAT.wire_tool(without_nulls(function))


def _is_function(tool: JSON) -> bool:
    return tool.get("type") in (None, "custom") or tool.get("input_schema") is not None


def _is_search(tool: JSON) -> bool:
    return bool(tool["type"].startswith("web_search"))
