"""How the client sees the tools that we declared differently to the upstream."""

from collections.abc import Mapping
from contextlib import suppress

import msgspec
from msgspec import Struct

from deepseek_asgi.formats.codec import JSON, decode, decode_object


class ClientTool(Struct, frozen=True):
    """A tool as the client declared it."""

    name: str
    namespace: str | None = None
    custom: bool = False
    # Whether it is the client's own `tool_search`.
    search: bool = False


class ToolView(Struct, frozen=True):
    """What a reader must change in the model's calls and reasoning. The repairs fill it in."""

    by_upstream_name: Mapping[str, ClientTool] = {}
    first_call_only: bool = False
    legacy_functions: bool = False
    reasoning_as_summary: bool = False

    def __getitem__(self, upstream_name: str) -> ClientTool:
        return self.by_upstream_name.get(upstream_name) or ClientTool(upstream_name)

    def with_tools(self, tools: Mapping[str, ClientTool]) -> "ToolView":
        """Return a view that also has these tools, by their names at the upstream."""
        return msgspec.structs.replace(self, by_upstream_name={**self.by_upstream_name, **tools})


def custom_input(arguments: str) -> str:
    """Return a custom tool's input, out of the arguments of the function that stood in for it."""
    with suppress(msgspec.DecodeError, RecursionError):
        match decode(arguments):
            case {"input": str(text)}:
                return text
    # Cut off by the token cap, or not wrapped as asked: the client gets all that there is.
    return arguments


def search_arguments(arguments: str) -> JSON:
    """Return a tool search's arguments, out of those of the function that stood in for it."""
    try:
        return decode_object(arguments.encode())
    except (msgspec.DecodeError, RecursionError):
        # The call has only just begun, or the token cap cut it off.
        return {}
