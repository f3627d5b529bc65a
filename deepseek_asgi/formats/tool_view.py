"""How the client sees the tools that we declared differently to the upstream."""

from collections.abc import Mapping
from contextlib import suppress

import msgspec
from msgspec import Struct

from deepseek_asgi.formats.codec import decode


class ClientTool(Struct, frozen=True):
    """A tool as the client declared it."""

    name: str
    namespace: str | None = None
    custom: bool = False


class ToolView(Struct, frozen=True):
    """What a reader must change in the model's tool calls. The repairs fill it in."""

    by_upstream_name: Mapping[str, ClientTool] = {}
    first_call_only: bool = False
    legacy_functions: bool = False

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
