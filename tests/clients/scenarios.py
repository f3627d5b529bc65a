"""What the upstream says, and what must then be true at both ends.

Upstream requests are read through DeepSeek's own validator, not through the gateway's code. It
gives one view of both APIs: the conversation as the model would get it.
"""

import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from deepseek_asgi.testing import Reply, ToolCall
from deepseek_asgi.testing.script import Received
from tests.clients.processes import MODEL, UPSTREAM_KEY, Failure, Raised
from tests.support.judge import convert, refusal, rendered_prompt

_PATHS = {"chat": "/chat/completions", "responses": "/responses"}


@dataclass(frozen=True)
class Scenario:
    name: str
    replies: Sequence[Reply]
    # What the client must hand to its user.
    result: object
    check_upstream: Callable[["Scenario", list[Received]], None]
    # What the client's tools give, and how to take it out of the message that carries it.
    tool_results: Sequence[str] = ()
    unwrap: Callable[[str], str] = str


def check(scenario: Scenario, api: str, requests: list[Received], result: object) -> None:
    refusals = [refusal(request.path, request.body) for request in requests]
    _expect("The judge's refusals", list(filter(None, refusals)), [])
    if isinstance(result, Raised):
        raise Failure(f"The client raised {result.classes[0]}: {result.message}")
    _expect("The number of upstream requests", len(requests), len(scenario.replies))
    for request in requests:
        _expect("The path", request.path.removeprefix("/beta"), _PATHS[api])
        _expect("The model", request.body["model"], MODEL)
        _expect("The key", request.headers["authorization"], f"Bearer {UPSTREAM_KEY}")
    scenario.check_upstream(scenario, requests)
    _expect("The client's result", result, scenario.result)


def _expect(subject: str, actual: object, expected: object) -> None:
    if actual != expected:
        raise Failure(f"{subject}:\n  expected {expected!r}\n  got      {actual!r}")


def _was_streamed(scenario: Scenario, requests: list[Received]) -> None:
    _expect("`stream`", requests[0].body.get("stream"), True)


def _each_step_came_back(scenario: Scenario, requests: list[Received]) -> None:
    steps = []
    for reply, result in zip(scenario.replies[:-1], scenario.tool_results, strict=True):
        calls = [(call.id, call.name, call.arguments) for call in reply.tool_calls]
        steps += [("assistant", reply.reasoning, calls), ("tool", calls[0][0], result)]
    for done, request in enumerate(requests):
        conversation = convert(request.path, request.body).conversation
        _expect(f"Thinking in request {done + 1}", conversation.thinking_mode, True)
        seen = list(_steps_in(conversation.messages, scenario.unwrap))
        _expect(f"The steps in request {done + 1}", seen, steps[: 2 * done])


def _steps_in(messages, unwrap):
    for message in messages:
        if message.role == "assistant":
            calls = [(c.id, c.name, json.loads(c.arguments)) for c in message.tool_calls or ()]
            yield "assistant", message.reasoning_content, calls
        elif message.role == "tool":
            yield "tool", message.tool_call_id, unwrap(message.content)


def _schema_reached_the_model(scenario: Scenario, requests: list[Received]) -> None:
    prompt = rendered_prompt(requests[0].path, requests[0].body)
    missing = [field for field in scenario.result if f'"{field}"' not in prompt]
    _expect("Fields of the schema that the model isn't shown", missing, [])


def _tool_loop(first: ToolCall, second: ToolCall) -> list[Reply]:
    return [
        Reply(reasoning="I need Ada's city first.", tool_calls=[first]),
        Reply(reasoning="She is in Zürich.\nNow its weather.", tool_calls=[second]),
        Reply(_ANSWER, reasoning="That is all I need."),
    ]


_ANSWER = "It snows in Zürich ❄"
_FORECAST = {"city": "Zürich", "celsius": -3, "warnings": ["ice", "wind"]}

STREAM = Scenario(
    "stream", [Reply(_ANSWER, pace=0.01)], ["It", " snows", " in", " Zürich", " ❄"], _was_streamed
)
# `codex exec` reads a stream, but reports only whole messages.
STREAM_IN_ONE_PIECE = replace(STREAM, result=[_ANSWER])

TOOLS = Scenario(
    "tools",
    _tool_loop(
        ToolCall("find_city", {"person": "Ada"}), ToolCall("get_weather", {"city": "Zürich"})
    ),
    _ANSWER,
    _each_step_came_back,
    tool_results=["Zürich", "Snow, -3 °C"],
)
# Codex brings its own tools, and puts timings and the exit code above a command's output.
SHELL_TOOLS = replace(
    TOOLS,
    replies=_tool_loop(
        ToolCall("exec_command", {"cmd": "cat Ada.txt"}),
        ToolCall("exec_command", {"cmd": "cat Zürich.txt"}),
    ),
    unwrap=lambda content: content.rpartition("\nOutput:\n")[2],
)

STRUCTURED = Scenario(
    "structured", [Reply(json.dumps(_FORECAST))], _FORECAST, _schema_reached_the_model
)
# pydantic-ai asks for structured output as a call to a tool of its own.
STRUCTURED_BY_TOOL = replace(
    STRUCTURED, replies=[Reply(tool_calls=[ToolCall("final_result", _FORECAST)])]
)
