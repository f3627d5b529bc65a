"""Which client plays which scenarios, on which API."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from tests.clients.checks import Scenario
from tests.clients.failures import (
    CLAUDE_CODE_FAILURES,
    CODEX_CUT_STREAM,
    CODEX_EMPTY_BALANCE,
    CODEX_REFUSALS,
    CUT_STREAM,
    MESSAGES_CUT_STREAM,
    MESSAGES_OVERFLOW,
    OVERFLOWS,
    REFUSALS,
    VERCEL_REFUSALS,
    FailureScenario,
    slow_replies,
)
from tests.clients.installation import HERE, PYTHON
from tests.clients.reuse import LEAST_SHARE
from tests.clients.scenarios import (
    CLAUDE_MODEL,
    COMPACTION,
    CONVERSATION,
    COUNT_TOKENS,
    CUT_ONCE,
    EDIT,
    FOLLOW_UP,
    IMAGE,
    LEAKED_CALL,
    LEAKED_COMMAND,
    LEAKED_READ,
    MODELS,
    NEW_PROMPT,
    OVERFLOW_COMPACTION,
    REASONING,
    RESUME,
    SESSION,
    SHELL_COMPACTION,
    SHELL_FOLLOW_UP,
    SHELL_TOOLS,
    STOP,
    STREAM,
    STREAM_IN_ONE_PIECE,
    STRUCTURED,
    STRUCTURED_BY_TOOL,
    STRUCTURED_OUTPUT,
    TOOL_SEARCH,
    TOOLS,
    WEB_SEARCH,
)

_USUAL = (STREAM, TOOLS, FOLLOW_UP, LEAKED_CALL, STRUCTURED)


class Client(NamedTuple):
    name: str
    api: str
    command: Sequence[str | Path]
    failures: Sequence[FailureScenario]
    scenarios: Sequence[Scenario] = _USUAL
    failures_via_chat: Sequence[FailureScenario] = ()
    # The gateway's environment.
    settings: Mapping[str, str] = {}
    # How much of each prompt the next must start with.
    least_share: float = LEAST_SHARE

    @property
    def upstream_api(self) -> str:
        return {"websocket": "responses", "messages": "chat"}.get(self.api, self.api)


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
_ANTHROPIC_FAILURES = (
    *REFUSALS,
    *slow_replies(
        cut_body_error="APIConnectionError",
        cut_body_words="peer closed connection",
        bad_json_error="JSONDecodeError",
    ),
    MESSAGES_CUT_STREAM,
    MESSAGES_OVERFLOW,
)
_BY_TOOL = (STREAM, TOOLS, FOLLOW_UP, LEAKED_CALL, STRUCTURED_BY_TOOL)
_WITH_NEW_PROMPT = (*_USUAL, NEW_PROMPT)
# Anthropic's clients send their thinking back. The gateway's memory of it would hide a loss.
_NO_MEMORY = {"DEEPSEEK_ASGI_REASONING_TTL": "0"}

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
    Client(
        "anthropic",
        "messages",
        _python("anthropic_python"),
        _ANTHROPIC_FAILURES,
        (CLAUDE_MODEL, REASONING, *_WITH_NEW_PROMPT, COUNT_TOKENS, MODELS),
        settings=_NO_MEMORY,
    ),
    Client(
        "claude-code",
        "messages",
        _python("claude_code"),
        CLAUDE_CODE_FAILURES,
        (
            *(STREAM, EDIT, RESUME, IMAGE, OVERFLOW_COMPACTION, CUT_ONCE),
            *(TOOL_SEARCH, WEB_SEARCH, LEAKED_READ, STRUCTURED_OUTPUT),
        ),
        settings=_NO_MEMORY | {"DEEPSEEK_ASGI_ALLOW_SERVER_TOOLS": "true"},
        # Its own prompt is so long that a whole tool loop is less than a hundredth of it.
        least_share=1,
    ),
)

# With one of these repairs switched off, this client must lose the cache on Pro in this scenario.
CONTROLS = (
    ("late-system", "codex", SHELL_FOLLOW_UP),
    ("late-system", "langchain", FOLLOW_UP),
    ("late-system", "anthropic", FOLLOW_UP),
    ("tool-order", "langchain", FOLLOW_UP),
)
