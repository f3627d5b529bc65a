"""What the upstream says in each scenario, and what must then be true at both ends."""

import json
from dataclasses import replace
from functools import partial

from deepseek_asgi.testing import Reply, ToolCall
from deepseek_asgi.testing.script import Received
from tests.clients import checks
from tests.clients.checks import Scenario
from tests.clients.failures import MESSAGES_CUT_STREAM, TOO_LONG
from tests.clients.processes import FLASH
from tests.search import searching


def _leak(call: ToolCall, tool_result: str, **fields: object) -> Scenario:
    """A scenario in which the model writes a call into its text, as V4.1 spells one."""
    lines = [f'<｜DSML｜ invoke name="{call.name}">']
    lines += [
        f'<｜DSML｜ parameter name="{name}" string="true">{value}</｜DSML｜ parameter>'
        for name, value in call.arguments.items()
    ]
    markup = "\n".join(["<｜DSML｜ calls>", *lines, "</｜DSML｜ invoke>", "</｜DSML｜ calls>"])
    replies = [Reply(f"{_PREAMBLE}\n\n{markup}", reasoning="I need a tool."), Reply(_ANSWER)]
    came_back = partial(checks.leaked_call_came_back, call, tool_result)
    return replace(Scenario("leaked-call", replies, _ANSWER, came_back), **fields)


def _file_tool_output(content: str) -> str:
    """Claude Code numbers the lines that it reads, and follows an edit's outcome with advice."""
    return content.removeprefix("1\t").partition(" (")[0]


def _command_output(content: str) -> str:
    """Codex puts timings and the exit code above it."""
    return content.rpartition("\nOutput:\n")[2]


def _tool_loop(first: ToolCall, second: ToolCall) -> list[Reply]:
    return [
        Reply(reasoning="I need Ada's city first.", tool_calls=[first]),
        Reply(reasoning="She is in Zürich.\nNow its weather.", tool_calls=[second]),
        Reply(_ANSWER, reasoning="That is all I need."),
    ]


_ANSWER = "It snows in Zürich ❄"
_PREAMBLE = "Let me look."
_SECOND_ANSWER = "It still snows."
_FORECAST = {"city": "Zürich", "celsius": -3, "warnings": ["ice", "wind"]}

STREAM = Scenario(
    "stream",
    [Reply(_ANSWER, pace=0.01)],
    ["It", " snows", " in", " Zürich", " ❄"],
    checks.was_streamed,
)
# `codex exec` reads a stream, but reports only whole messages.
STREAM_IN_ONE_PIECE = replace(STREAM, result=[_ANSWER])

REASONING = Scenario(
    "reasoning",
    [Reply(_ANSWER, reasoning="It is winter there.")],
    {"reasoning": "It is winter there.", "text": _ANSWER},
    checks.was_streamed,
)

TOOLS = Scenario(
    "tools",
    _tool_loop(
        ToolCall("find_city", {"person": "Ada"}), ToolCall("get_weather", {"city": "Zürich"})
    ),
    _ANSWER,
    checks.each_step_came_back,
    tool_results=["Zürich", "Snow, -3 °C"],
)
# Codex brings its own tools.
SHELL_TOOLS = replace(
    TOOLS,
    replies=_tool_loop(
        ToolCall("exec_command", {"cmd": "cat Ada.txt"}),
        ToolCall("exec_command", {"cmd": "cat Zürich.txt"}),
    ),
    unwrap=_command_output,
)


def _second_loop(call: ToolCall) -> list[Reply]:
    return [
        Reply(reasoning="It may have changed.", tool_calls=[call]),
        Reply(_SECOND_ANSWER, reasoning="It has not."),
    ]


# After a tool loop, the driver adds a system message and a question, and reverses its tools.
FOLLOW_UP = Scenario(
    "follow-up",
    [*TOOLS.replies, *_second_loop(ToolCall("get_weather", {"city": "Zürich"}))],
    [_ANSWER, _SECOND_ANSWER],
    checks.model_was_shown(_ANSWER, "Answer in one sentence.", "And now?"),
    action="follow_up",
)
# Codex is resumed with another sandbox, which it tells the model in a developer message.
SHELL_FOLLOW_UP = replace(
    FOLLOW_UP,
    replies=[
        *SHELL_TOOLS.replies,
        *_second_loop(ToolCall("exec_command", {"cmd": "cat Zürich.txt"})),
    ],
    check_upstream=checks.model_was_shown(_ANSWER, "`read-only`", "`workspace-write`", "And now?"),
)
# The driver asks again under another system prompt, so the cache is lost by the client's own doing.
NEW_PROMPT = Scenario(
    "new-prompt",
    [Reply(_ANSWER), Reply(_SECOND_ANSWER)],
    [_ANSWER, _SECOND_ANSWER],
    checks.model_was_shown("Answer in one sentence."),
    action="new_prompt",
)

# Two turns, the first with a tool call, whose history the gateway keeps in a conversation.
CONVERSATION = Scenario(
    "conversation",
    [TOOLS.replies[0], TOOLS.replies[-1], Reply(_SECOND_ANSWER)],
    [_ANSWER, _SECOND_ANSWER],
    checks.first_turn_came_back,
    tool_results=["Zürich"],
)
# The client writes and reads the conversation's items itself, then pops one and clears the rest.
SESSION = replace(
    CONVERSATION,
    name="session",
    result={
        "answers": CONVERSATION.result,
        "items": [
            *("user", "reasoning", "function_call", "function_call_output"),
            *("reasoning", "assistant", "user", "reasoning", "assistant"),
        ],
        "popped": _SECOND_ANSWER,
        "last two": ["user", "reasoning"],
        "is kept": False,
    },
)
# The client has a turn with a tool call compacted, and asks again.
COMPACTION = Scenario(
    "compaction",
    [*CONVERSATION.replies[:2], Reply(checks.SUMMARY), Reply(_SECOND_ANSWER)],
    [_ANSWER, _SECOND_ANSWER],
    checks.summary_took_over,
    tool_results=["Zürich"],
)
SHELL_COMPACTION = replace(COMPACTION, replies=[SHELL_TOOLS.replies[0], *COMPACTION.replies[1:]])
# The first answer never ends. Fourteen events of a Responses stream reach its third word.
STOP = Scenario(
    "stop",
    [
        Reply(f"{checks.STOPPED_AT} Zürich{', far away' * 10}.", fault="stall", after=14),
        Reply(_SECOND_ANSWER),
    ],
    {"answer": _SECOND_ANSWER, "sent": ["user", "item_reference", "item_reference", "user"]},
    checks.stopped_answer_came_back,
)

LEAKED_CALL = _leak(ToolCall("find_city", {"person": "Ada"}), "Zürich", action="tools")
LEAKED_COMMAND = _leak(
    ToolCall("exec_command", {"cmd": "printf 'Snow' | tee forecast.txt"}),
    "Snow",
    action="write_file",
    unwrap=_command_output,
    result={"messages": [_PREAMBLE, _ANSWER], "files": {"forecast.txt": "Snow"}, "markup": []},
)

STRUCTURED = Scenario(
    "structured", [Reply(json.dumps(_FORECAST))], _FORECAST, checks.schema_reached_the_model
)
# pydantic-ai asks for structured output as a call to a tool of its own.
STRUCTURED_BY_TOOL = replace(
    STRUCTURED, replies=[Reply(tool_calls=[ToolCall("final_result", _FORECAST)])]
)

# Anthropic's SDK names a model of Anthropic's, and doesn't ask for thinking.
CLAUDE_MODEL = Scenario(
    "claude-model",
    [Reply(_ANSWER)],
    {"model": "claude-opus-5-6", "blocks": ["text"], "text": _ANSWER, "stop reason": "end_turn"},
    checks.did_not_think,
    action="claude_model",
)
COUNT_TOKENS = Scenario(
    "count-tokens",
    [],
    {"estimated": True, "grows": True},
    checks.nothing_to_check,
    action="count_tokens",
)
MODELS = Scenario("models", [], [[FLASH, "model", 1970]] * 2, checks.nothing_to_check)

# Claude Code brings its own tools. It would add `replace_all` to the history if it were left out.
_READ = ToolCall("Read", {"file_path": "Ada.txt"})
_MOVE = {"file_path": "Ada.txt", "old_string": "Zürich", "new_string": "Oslo", "replace_all": False}
EDIT = Scenario(
    "edit",
    _tool_loop(_READ, ToolCall("Edit", _MOVE)),
    {"answer": _ANSWER, "file": "Oslo"},
    checks.each_step_came_back,
    tool_results=["Zürich", "The file Ada.txt has been updated successfully."],
    unwrap=_file_tool_output,
)
# A new process continues the session from its transcript.
RESUME = replace(
    EDIT,
    name="resume",
    replies=[*EDIT.replies, Reply(_SECOND_ANSWER)],
    result=[_ANSWER, _SECOND_ANSWER],
    check_upstream=checks.first_turn_came_back,
)
OVERFLOW_COMPACTION = replace(
    RESUME,
    name="compaction",
    replies=[
        *EDIT.replies,
        TOO_LONG,
        Reply(f"<summary>{checks.SUMMARY}</summary>"),
        RESUME.replies[-1],
    ],
    check_upstream=checks.summary_followed_the_overflow,
    action="resume",
)
IMAGE = Scenario(
    "image",
    [Reply(tool_calls=[ToolCall("Read", {"file_path": "snow.png"})]), Reply(_ANSWER)],
    _ANSWER,
    checks.picture_reached_flash,
)
CUT_ONCE = Scenario(
    "cut-once",
    [MESSAGES_CUT_STREAM.reply, Reply(_SECOND_ANSWER)],
    _SECOND_ANSWER,
    checks.cut_answer_was_dropped,
    action="answer",
)
_LOAD_SEARCH = Reply(tool_calls=[ToolCall("ToolSearch", {"query": "select:WebSearch"})])
TOOL_SEARCH = Scenario(
    "tool-search", [_LOAD_SEARCH, Reply(_ANSWER)], _ANSWER, checks.tool_was_loaded, action="search"
)
_SEARCH_REQUEST = {"messages": [], "tools": [searching.TOOL], "stream": True}
WEB_SEARCH = Scenario(
    "web-search",
    [
        _LOAD_SEARCH,
        Reply(tool_calls=[ToolCall("WebSearch", {"query": checks.QUERY})]),
        searching.Search()(Received(checks.PATHS["chat"], _SEARCH_REQUEST, {})),
        Reply(_ANSWER),
    ],
    _ANSWER,
    checks.search_came_back,
    action="search",
)
LEAKED_READ = _leak(_READ, "Zürich", action="tools", unwrap=_file_tool_output)
STRUCTURED_OUTPUT = replace(
    STRUCTURED, replies=[Reply(tool_calls=[ToolCall("StructuredOutput", _FORECAST)])]
)
