"""`Scenario`, and the checks of what the upstream and the client got in one.

Upstream requests are read through DeepSeek's own validator, not through the gateway's code. It
gives one view of both APIs: the conversation as the model would get it.
"""

import base64
import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from deepseek_asgi.formats.content import UNREADABLE
from deepseek_asgi.testing import Reply, ToolCall
from deepseek_asgi.testing.script import Received
from tests.clients.installation import HERE
from tests.clients.processes import FLASH, UPSTREAM_KEY, Failure, Raised
from tests.search import searching
from tests.support.judge import convert, rendered_prompt

PATHS = {"chat": "/chat/completions", "responses": "/responses"}
# Words that a scenario scripts and its check looks for.
STOPPED_AT = "Ada lives in"
SUMMARY = "Ada's city is white."
QUERY = "Iceland population"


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
        expect("The path", request.path.removeprefix("/beta"), PATHS[api])
        # Only Flash has a web search.
        is_search = searching.declares_search(request.body)
        expect("The model", request.body["model"], FLASH if is_search else model)
        expect("The key", request.headers["authorization"], f"Bearer {UPSTREAM_KEY}")
    scenario.check_upstream(scenario, requests)
    expect("The client's result", result, scenario.result)


def expect(subject: str, actual: object, expected: object) -> None:
    if actual != expected:
        raise Failure(f"{subject}:\n  expected {expected!r}\n  got      {actual!r}")


def was_streamed(scenario: Scenario, requests: list[Received]) -> None:
    expect("`stream`", requests[0].body.get("stream"), True)


def each_step_came_back(scenario: Scenario, requests: list[Received]) -> None:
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


def schema_reached_the_model(scenario: Scenario, requests: list[Received]) -> None:
    prompt = rendered_prompt(requests[0].path, requests[0].body)
    missing = [field for field in scenario.result if f'"{field}"' not in prompt]
    expect("Fields of the schema that the model isn't shown", missing, [])


def leaked_call_came_back(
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


def model_was_shown(*texts: str) -> Callable[[Scenario, list[Received]], None]:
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


def first_turn_came_back(scenario: Scenario, requests: list[Received]) -> None:
    each_step_came_back(replace(scenario, replies=scenario.replies[:-1]), requests[:-1])
    answer = scenario.replies[-2]
    news = [("assistant", answer.reasoning, answer.text), ("user", "", "And now?")]
    expect("The second turn", _messages_in(requests[-1]), _messages_in(requests[-2]) + news)


def stopped_answer_came_back(scenario: Scenario, requests: list[Received]) -> None:
    expect("Whether the gateway closed the first call", requests[0].disconnected, True)
    messages = _messages_in(requests[1])
    expect("The roles", [role for role, _, _ in messages], ["user", "assistant", "user"])
    _, reasoning, text = messages[1]
    expect("The stopped answer's reasoning", reasoning, scenario.replies[0].reasoning)
    # The gateway may have read further than the client had when it stopped.
    if not (text.startswith(STOPPED_AT) and scenario.replies[0].text.startswith(text)):
        raise Failure(f"The stopped answer came back as {text!r}.")


def summary_took_over(scenario: Scenario, requests: list[Received]) -> None:
    step, answer, summary, _ = scenario.replies
    old_turn = [step.reasoning, *scenario.tool_results, answer.text]
    model_was_shown(*old_turn)(scenario, requests[:-1])
    model_was_shown(summary.text, "And now?")(scenario, requests)
    prompt = rendered_prompt(requests[-1].path, requests[-1].body)
    expect("What is left of the old turn", [text for text in old_turn if text in prompt], [])


def did_not_think(scenario: Scenario, requests: list[Received]) -> None:
    conversation = convert(requests[0].path, requests[0].body).conversation
    expect("Thinking", conversation.thinking_mode, False)


def nothing_to_check(scenario: Scenario, requests: list[Received]) -> None:
    """For a scenario with no replies, which has been found to make no upstream call."""


def picture_reached_flash(scenario: Scenario, requests: list[Received]) -> None:
    body = requests[-1].body
    contents = [each["content"] for each in body["messages"] if isinstance(each["content"], list)]
    urls = [part["image_url"]["url"] for each in contents for part in each if "image_url" in part]
    picture = base64.b64encode((HERE / "drivers" / "snow.png").read_bytes()).decode()
    if body["model"] == FLASH:
        expect("The images", urls, [f"data:image/png;base64,{picture}"])
    else:
        expect("The images for a model without vision", urls, [])
        model_was_shown(UNREADABLE)(scenario, requests)


def summary_followed_the_overflow(scenario: Scenario, requests: list[Received]) -> None:
    """Claude Code sums up the oldest steps, and keeps the latest as they are."""
    oldest, _, answer = scenario.replies[:3]
    model_was_shown(oldest.reasoning)(scenario, requests[:-1])
    model_was_shown(SUMMARY, answer.reasoning, "And now?")(scenario, requests)
    prompt = rendered_prompt(requests[-1].path, requests[-1].body)
    expect("Whether the oldest step is left", oldest.reasoning in prompt, False)


def cut_answer_was_dropped(scenario: Scenario, requests: list[Received]) -> None:
    answers = [text for role, _, text in _messages_in(requests[-1]) if role == "assistant"]
    expect("Earlier answers in the second try", answers, [])


def tool_was_loaded(scenario: Scenario, requests: list[Received]) -> None:
    prompts = [rendered_prompt(request.path, request.body) for request in requests]
    has_schema = ['"name": "WebSearch"' in prompt for prompt in prompts]
    expect("Which prompts have the deferred tool's schema", has_schema, [False, True])


def search_came_back(scenario: Scenario, requests: list[Received]) -> None:
    searches = [request.body for request in requests if searching.declares_search(request.body)]
    queries = [QUERY in search["messages"][-1]["content"] for search in searches]
    expect("Which searches have the query", queries, [True])
    # The address is only in the search's sources, and the words are only in its answer.
    model_was_shown(searching.URL, searching.CITED)(scenario, requests)
