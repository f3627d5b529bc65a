"""Which client plays which scenarios, on which API."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from tests.clients.installation import HERE, PYTHON
from tests.clients.scenarios import (
    SHELL_TOOLS,
    STREAM,
    STREAM_IN_ONE_PIECE,
    STRUCTURED,
    STRUCTURED_BY_TOOL,
    TOOLS,
    Scenario,
)


class Client(NamedTuple):
    name: str
    api: str
    command: Sequence[str | Path]
    scenarios: Sequence[Scenario] = (STREAM, TOOLS, STRUCTURED)


def _python(driver: str) -> list[str | Path]:
    return [PYTHON, "-m", f"tests.clients.drivers.{driver}"]


_NODE = ["node", HERE / "drivers" / "openai_node.mjs"]

CLIENTS = (
    Client("openai-python", "chat", _python("openai_python")),
    Client("openai-python", "responses", _python("openai_python")),
    Client("openai-node", "chat", _NODE),
    Client("openai-node", "responses", _NODE),
    Client("agents-sdk", "responses", _python("agents_sdk")),
    Client("langchain", "chat", _python("langchain")),
    Client("pydantic-ai", "chat", _python("pydantic_ai"), (STREAM, TOOLS, STRUCTURED_BY_TOOL)),
    Client("pydantic-ai", "responses", _python("pydantic_ai"), (STREAM, TOOLS, STRUCTURED_BY_TOOL)),
    Client("codex", "responses", _python("codex"), (STREAM_IN_ONE_PIECE, SHELL_TOOLS, STRUCTURED)),
)
