"""Which client plays which scenarios, on which API."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from tests.clients.failures import (
    CODEX_CUT_STREAM,
    CODEX_EMPTY_BALANCE,
    CODEX_REFUSALS,
    CUT_STREAM,
    OVERFLOWS,
    REFUSALS,
    VERCEL_REFUSALS,
    FailureScenario,
    slow_replies,
)
from tests.clients.installation import HERE, PYTHON
from tests.clients.scenarios import (
    COMPACTION,
    CONVERSATION,
    FOLLOW_UP,
    LEAKED_CALL,
    LEAKED_COMMAND,
    NEW_PROMPT,
    REASONING,
    SESSION,
    SHELL_COMPACTION,
    SHELL_FOLLOW_UP,
    SHELL_TOOLS,
    STOP,
    STREAM,
    STREAM_IN_ONE_PIECE,
    STRUCTURED,
    STRUCTURED_BY_TOOL,
    TOOLS,
    Scenario,
)

_USUAL = (STREAM, TOOLS, FOLLOW_UP, LEAKED_CALL, STRUCTURED)


class Client(NamedTuple):
    name: str
    api: str
    command: Sequence[str | Path]
    failures: Sequence[FailureScenario]
    scenarios: Sequence[Scenario] = _USUAL
    failures_via_chat: Sequence[FailureScenario] = ()

    @property
    def upstream_api(self) -> str:
        return "responses" if self.api == "websocket" else self.api


def _python(driver: str) -> list[str | Path]:
    return [PYTHON, "-m", f"tests.clients.drivers.{driver}"]


def _node(driver: str) -> list[str | Path]:
    return ["node", HERE / "drivers" / f"{driver}.mjs"]


_PYTHON_FAILURES = (
    *REFUSALS,
    *slow_replies(
        cut_body_error="APIConnectionError",
        cut_body_words="Connection error",
        bad_json_error="JSONDecodeError",
    ),
)
_NODE_FAILURES = (
    *REFUSALS,
    *slow_replies(
        cut_body_error="TypeError", cut_body_words="terminated", bad_json_error="SyntaxError"
    ),
)
_BY_TOOL = (STREAM, TOOLS, FOLLOW_UP, LEAKED_CALL, STRUCTURED_BY_TOOL)
_WITH_NEW_PROMPT = (*_USUAL, NEW_PROMPT)

CLIENTS = (
    Client("openai-python", "chat", _python("openai_python"), _PYTHON_FAILURES, _WITH_NEW_PROMPT),
    Client(
        "openai-python",
        "responses",
        _python("openai_python"),
        (*_PYTHON_FAILURES, CUT_STREAM),
        _WITH_NEW_PROMPT,
    ),
    Client("openai-python", "websocket", _python("openai_python"), (), (STREAM, FOLLOW_UP)),
    Client("openai-node", "chat", _node("openai_node"), _NODE_FAILURES),
    Client("openai-node", "responses", _node("openai_node"), (*_NODE_FAILURES, CUT_STREAM)),
    Client(
        "agents-sdk",
        "responses",
        _python("agents_sdk"),
        (*REFUSALS, CUT_STREAM),
        (*_USUAL, SESSION, CONVERSATION, COMPACTION),
    ),
    Client(
        "vercel-ai",
        "responses",
        _node("vercel_ai"),
        (*VERCEL_REFUSALS, CUT_STREAM),
        (STREAM, REASONING, TOOLS, STOP),
    ),
    Client("langchain", "chat", _python("langchain"), (*REFUSALS, *OVERFLOWS)),
    Client("pydantic-ai", "chat", _python("pydantic_ai"), REFUSALS, _BY_TOOL),
    Client("pydantic-ai", "responses", _python("pydantic_ai"), (*REFUSALS, CUT_STREAM), _BY_TOOL),
    Client(
        "codex",
        "responses",
        _python("codex"),
        (*CODEX_REFUSALS, CODEX_CUT_STREAM),
        (STREAM_IN_ONE_PIECE, SHELL_TOOLS, SHELL_FOLLOW_UP, LEAKED_COMMAND, STRUCTURED),
        failures_via_chat=CODEX_REFUSALS,
    ),
    Client(
        "codex",
        "websocket",
        _python("codex"),
        (CODEX_EMPTY_BALANCE,),
        (SHELL_FOLLOW_UP, SHELL_COMPACTION),
    ),
)

# With one of these repairs switched off, this client must lose the cache on Pro in this scenario.
CONTROLS = (
    ("late-system", "codex", SHELL_FOLLOW_UP),
    ("late-system", "langchain", FOLLOW_UP),
    ("tool-order", "langchain", FOLLOW_UP),
)
