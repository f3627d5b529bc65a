"""What the upstream says, and what must then be true at both ends.

Upstream requests are read through DeepSeek's own validator, not through the gateway's code. It
gives one view of both APIs: the conversation as the model would get it.
"""

import base64
import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial

from deepseek_asgi.formats.content import UNREADABLE
from deepseek_asgi.testing import Reply, ToolCall
from deepseek_asgi.testing.script import Received
from tests.clients.failures import MESSAGES_CUT_STREAM, TOO_LONG
from tests.clients.installation import HERE
from tests.clients.processes import FLASH, UPSTREAM_KEY, Failure, Raised
from tests.search import searching
from tests.support.judge import convert, rendered_prompt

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
    # The driver's function, if it isn't named after the scenario.
    action: str = ""


def check(
    scenario: Scenario, api: str, model: str, requests: list[Received], result: object
) -> None:
    refusals = [refusal.text for refusal in map(searching.judge, requests) if refusal]
    expect("The judge's refusals", refusals, [])
    if isinstance(result, Raised):
        raise Failure(f"The client raised {result.classes[0]}: {result.message}")
    expect("The number of upstream requests", len(requests), len(scenario.replies))
    for request in requests:
        expect("The path", request.path.removeprefix("/beta"), _PATHS[api])
        # Only Flash has a web search.
        is_search = searching.declares_search(request.body)
        expect("The model", request.body["model"], FLASH if is_search else model)
        expect("The key", request.headers["authorization"], f"Bearer {UPSTREAM_KEY}")
    scenario.check_upstream(scenario, requests)
    expect("The client's result", result, scenario.result)


def expect(subject: str, actual: object, expected: object) -> None:
    if actual != expected:
        raise Failure(f"{subject}:\n  expected {expected!r}\n  got      {actual!r}")


def _was_streamed(scenario: Scenario, requests: list[Received]) -> None:
    expect("`stream`", requests[0].body.get("stream"), True)


def _each_step_came_back(scenario: Scenario, requests: list[Received]) -> None:
    steps = []
    for reply, result in zip(scenario.replies[:-1], scenario.tool_results, strict=True):
        calls = [(call.id, call.name, call.arguments) for call in reply.tool_calls]
        steps += [("assistant", reply.reasoning, calls), ("tool", calls[0][0], result)]
    for done, request in enumerate(requests):
        conversation = convert(request.path, request.body).conversation
        expect(f"Thinking in request {done + 1}", conversation.thinking_mode, True)
        seen = list(_steps_in(conversation.messages, scenario.unwrap))
        expect(f"The steps in request {done + 1}", seen, steps[: 2 * done])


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
    expect("Fields of the schema that the model isn't shown", missing, [])


def _leaked_call_came_back(
    call: ToolCall, result: str, scenario: Scenario, requests: list[Received]
) -> None:
    messages = convert(requests[-1].path, requests[-1].body).conversation.messages
    steps = list(_steps_in(messages, scenario.unwrap))
    expect("The roles of the steps", [step[0] for step in steps], ["assistant", "tool"])
    # The call's id is the gateway's own.
    call_id = steps[1][1]
    made = ("assistant", scenario.replies[0].reasoning, [(call_id, call.name, call.arguments)])
    expect("The steps", steps, [made, ("tool", call_id, result)])
    texts = [message.content or "" for message in messages if message.role == "assistant"]
    expect("Earlier answers with markup", [text for text in texts if "DSML" in text], [])


def _leak(call: ToolCall, tool_result: str, **fields: object) -> Scenario:
    """A scenario in which the model writes a call into its text, as V4.1 spells one."""
    lines = [f'<｜DSML｜ invoke name="{call.name}">']
    lines += [
        f'<｜DSML｜ parameter name="{name}" string="true">{value}</｜DSML｜ parameter>'
        for name, value in call.arguments.items()
    ]
    markup = "\n".join(["<｜DSML｜ calls>", *lines, "</｜DSML｜ invoke>", "</｜DSML｜ calls>"])
    replies = [Reply(f"{_PREAMBLE}\n\n{markup}", reasoning="I need a tool."), Reply(_ANSWER)]
    came_back = partial(_leaked_call_came_back, call, tool_result)
    return replace(Scenario("leaked-call", replies, _ANSWER, came_back), **fields)


def _model_was_shown(*texts: str) -> Callable[[Scenario, list[Received]], None]:
    def check_last_prompt(scenario: Scenario, requests: list[Received]) -> None:
        prompt = rendered_prompt(requests[-1].path, requests[-1].body)
        missing = [text for text in texts if text not in prompt]
        expect("Texts that the model isn't shown", missing, [])

    return check_last_prompt


def _messages_in(request: Received) -> list[tuple[str, str, str]]:
    messages = convert(request.path, request.body).conversation.messages
    return [
        (each.role, getattr(each, "reasoning_content", None) or "", each.content or "")
        for each in messages
    ]


def _first_turn_came_back(scenario: Scenario, requests: list[Received]) -> None:
    _each_step_came_back(replace(scenario, replies=scenario.replies[:-1]), requests[:-1])
    answer = scenario.replies[-2]
    news = [("assistant", answer.reasoning, answer.text), ("user", "", "And now?")]
    expect("The second turn", _messages_in(requests[-1]), _messages_in(requests[-2]) + news)


def _stopped_answer_came_back(scenario: Scenario, requests: list[Received]) -> None:
    expect("Whether the gateway closed the first call", requests[0].disconnected, True)
    messages = _messages_in(requests[1])
    expect("The roles", [role for role, _, _ in messages], ["user", "assistant", "user"])
    _, reasoning, text = messages[1]
    expect("The stopped answer's reasoning", reasoning, scenario.replies[0].reasoning)
    # The gateway may have read further than the client had when it stopped.
    if not (text.startswith(_STOPPED_AT) and scenario.replies[0].text.startswith(text)):
        raise Failure(f"The stopped answer came back as {text!r}.")


def _summary_took_over(scenario: Scenario, requests: list[Received]) -> None:
    step, answer, summary, _ = scenario.replies
    old_turn = [step.reasoning, *scenario.tool_results, answer.text]
    _model_was_shown(*old_turn)(scenario, requests[:-1])
    _model_was_shown(summary.text, "And now?")(scenario, requests)
    prompt = rendered_prompt(requests[-1].path, requests[-1].body)
    expect("What is left of the old turn", [text for text in old_turn if text in prompt], [])


def _did_not_think(scenario: Scenario, requests: list[Received]) -> None:
    conversation = convert(requests[0].path, requests[0].body).conversation
    expect("Thinking", conversation.thinking_mode, False)


def _nothing_to_check(scenario: Scenario, requests: list[Received]) -> None:
    """For a scenario with no replies, which has been found to make no upstream call."""


def _picture_reached_flash(scenario: Scenario, requests: list[Received]) -> None:
    body = requests[-1].body
    contents = [each["content"] for each in body["messages"] if isinstance(each["content"], list)]
    urls = [part["image_url"]["url"] for each in contents for part in each if "image_url" in part]
    picture = base64.b64encode((HERE / "drivers" / "snow.png").read_bytes()).decode()
    if body["model"] == FLASH:
        expect("The images", urls, [f"data:image/png;base64,{picture}"])
    else:
        expect("The images for a model without vision", urls, [])
        _model_was_shown(UNREADABLE)(scenario, requests)


def _summary_followed_the_overflow(scenario: Scenario, requests: list[Received]) -> None:
    """Claude Code sums up the oldest steps, and keeps the latest as they are."""
    oldest, _, answer = scenario.replies[:3]
    _model_was_shown(oldest.reasoning)(scenario, requests[:-1])
    _model_was_shown(_SUMMARY, answer.reasoning, "And now?")(scenario, requests)
    prompt = rendered_prompt(requests[-1].path, requests[-1].body)
    expect("Whether the oldest step is left", oldest.reasoning in prompt, False)


def _cut_answer_was_dropped(scenario: Scenario, requests: list[Received]) -> None:
    answers = [text for role, _, text in _messages_in(requests[-1]) if role == "assistant"]
    expect("Earlier answers in the second try", answers, [])


def _tool_was_loaded(scenario: Scenario, requests: list[Received]) -> None:
    prompts = [rendered_prompt(request.path, request.body) for request in requests]
    has_schema = ['"name": "WebSearch"' in prompt for prompt in prompts]
    expect("Which prompts have the deferred tool's schema", has_schema, [False, True])


def _search_came_back(scenario: Scenario, requests: list[Received]) -> None:
    searches = [request.body for request in requests if searching.declares_search(request.body)]
    queries = [_QUERY in search["messages"][-1]["content"] for search in searches]
    expect("Which searches have the query", queries, [True])
    # The address is only in the search's sources, and the words are only in its answer.
    _model_was_shown(searching.URL, searching.CITED)(scenario, requests)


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
_STOPPED_AT = "Ada lives in"
_PREAMBLE = "Let me look."
_SECOND_ANSWER = "It still snows."
_SUMMARY = "Ada's city is white."
_QUERY = "Iceland population"
_FORECAST = {"city": "Zürich", "celsius": -3, "warnings": ["ice", "wind"]}

STREAM = Scenario(
    "stream", [Reply(_ANSWER, pace=0.01)], ["It", " snows", " in", " Zürich", " ❄"], _was_streamed
)
# `codex exec` reads a stream, but reports only whole messages.
STREAM_IN_ONE_PIECE = replace(STREAM, result=[_ANSWER])

REASONING = Scenario(
    "reasoning",
    [Reply(_ANSWER, reasoning="It is winter there.")],
    {"reasoning": "It is winter there.", "text": _ANSWER},
    _was_streamed,
)

TOOLS = Scenario(
    "tools",
    _tool_loop(
        ToolCall("find_city", {"person": "Ada"}), ToolCall("get_weather", {"city": "Zürich"})
    ),
    _ANSWER,
    _each_step_came_back,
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
    _model_was_shown(_ANSWER, "Answer in one sentence.", "And now?"),
    action="follow_up",
)
# Codex is resumed with another sandbox, which it tells the model in a developer message.
SHELL_FOLLOW_UP = replace(
    FOLLOW_UP,
    replies=[
        *SHELL_TOOLS.replies,
        *_second_loop(ToolCall("exec_command", {"cmd": "cat Zürich.txt"})),
    ],
    check_upstream=_model_was_shown(_ANSWER, "`read-only`", "`workspace-write`", "And now?"),
)
# The driver asks again under another system prompt, so the cache is lost by the client's own doing.
NEW_PROMPT = Scenario(
    "new-prompt",
    [Reply(_ANSWER), Reply(_SECOND_ANSWER)],
    [_ANSWER, _SECOND_ANSWER],
    _model_was_shown("Answer in one sentence."),
    action="new_prompt",
)

# Two turns, the first with a tool call, whose history the gateway keeps in a conversation.
CONVERSATION = Scenario(
    "conversation",
    [TOOLS.replies[0], TOOLS.replies[-1], Reply(_SECOND_ANSWER)],
    [_ANSWER, _SECOND_ANSWER],
    _first_turn_came_back,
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
    [*CONVERSATION.replies[:2], Reply(_SUMMARY), Reply(_SECOND_ANSWER)],
    [_ANSWER, _SECOND_ANSWER],
    _summary_took_over,
    tool_results=["Zürich"],
)
SHELL_COMPACTION = replace(COMPACTION, replies=[SHELL_TOOLS.replies[0], *COMPACTION.replies[1:]])
# The first answer never ends. Fourteen events of a Responses stream reach its third word.
STOP = Scenario(
    "stop",
    [
        Reply(f"{_STOPPED_AT} Zürich{', far away' * 10}.", fault="stall", after=14),
        Reply(_SECOND_ANSWER),
    ],
    {"answer": _SECOND_ANSWER, "sent": ["user", "item_reference", "item_reference", "user"]},
    _stopped_answer_came_back,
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
    "structured", [Reply(json.dumps(_FORECAST))], _FORECAST, _schema_reached_the_model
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
    _did_not_think,
    action="claude_model",
)
COUNT_TOKENS = Scenario(
    "count-tokens", [], {"estimated": True, "grows": True}, _nothing_to_check, action="count_tokens"
)
MODELS = Scenario("models", [], [[FLASH, "model", 1970]] * 2, _nothing_to_check)

# Claude Code brings its own tools. It would add `replace_all` to the history if it were left out.
_READ = ToolCall("Read", {"file_path": "Ada.txt"})
_MOVE = {"file_path": "Ada.txt", "old_string": "Zürich", "new_string": "Oslo", "replace_all": False}
EDIT = Scenario(
    "edit",
    _tool_loop(_READ, ToolCall("Edit", _MOVE)),
    {"answer": _ANSWER, "file": "Oslo"},
    _each_step_came_back,
    tool_results=["Zürich", "The file Ada.txt has been updated successfully."],
    unwrap=_file_tool_output,
)
# A new process continues the session from its transcript.
RESUME = replace(
    EDIT,
    name="resume",
    replies=[*EDIT.replies, Reply(_SECOND_ANSWER)],
    result=[_ANSWER, _SECOND_ANSWER],
    check_upstream=_first_turn_came_back,
)
OVERFLOW_COMPACTION = replace(
    RESUME,
    name="compaction",
    replies=[*EDIT.replies, TOO_LONG, Reply(f"<summary>{_SUMMARY}</summary>"), RESUME.replies[-1]],
    check_upstream=_summary_followed_the_overflow,
    action="resume",
)
IMAGE = Scenario(
    "image",
    [Reply(tool_calls=[ToolCall("Read", {"file_path": "snow.png"})]), Reply(_ANSWER)],
    _ANSWER,
    _picture_reached_flash,
)
CUT_ONCE = Scenario(
    "cut-once",
    [MESSAGES_CUT_STREAM.reply, Reply(_SECOND_ANSWER)],
    _SECOND_ANSWER,
    _cut_answer_was_dropped,
    action="answer",
)
_LOAD_SEARCH = Reply(tool_calls=[ToolCall("ToolSearch", {"query": "select:WebSearch"})])
TOOL_SEARCH = Scenario(
    "tool-search", [_LOAD_SEARCH, Reply(_ANSWER)], _ANSWER, _tool_was_loaded, action="search"
)
_SEARCH_REQUEST = {"messages": [], "tools": [searching.TOOL], "stream": True}
WEB_SEARCH = Scenario(
    "web-search",
    [
        _LOAD_SEARCH,
        Reply(tool_calls=[ToolCall("WebSearch", {"query": _QUERY})]),
        searching.Search()(Received(_PATHS["chat"], _SEARCH_REQUEST, {})),
        Reply(_ANSWER),
    ],
    _ANSWER,
    _search_came_back,
    action="search",
)
LEAKED_READ = _leak(_READ, "Zürich", action="tools", unwrap=_file_tool_output)
STRUCTURED_OUTPUT = replace(
    STRUCTURED, replies=[Reply(tool_calls=[ToolCall("StructuredOutput", _FORECAST)])]
)
