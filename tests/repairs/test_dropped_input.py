"""Whatever a client sends is in the rendered prompt, or is reported, or is refused."""

import json
from functools import cache

import pytest

from deepseek_asgi import GatewayError
from deepseek_asgi.formats.responses import RESPONSES
from deepseek_asgi.formats.steps import finish
from deepseek_asgi.formats.translators.responses_via_chat import ResponsesViaChat
from deepseek_asgi.repairs.profiles import DEEPSEEK, FLASH, GENERIC, PRO
from tests.repairs.repairing import REPAIRS, accepted, path_of, read, repair
from tests.support.judge import refusal, rendered_prompt
from tests.support.samples import (
    assistant,
    call_item,
    calling,
    flat_tool,
    output_item,
    result,
    thought_item,
    tool,
    user,
)
from tests.support.servers import changes_of
from tests.support.shared import shared

MARK = "WALNUT"
NOTE = "[An attachment that this model can't read was here.]"
PIXEL = "data:image/gif;base64,R0lGODlhAQABAIAAAAAAAP///yH5BAEAAAAALAAAAAABAAEAAAIBRAA7"
# How Flash's prompt shows an image.
IMAGE_MARK = "<｜image｜>"
# The changes that tell a client that the model doesn't see something.
REPORTS = {
    "hosted-tools",
    "hosted-items",
    "foreign-compaction",
    "unknown-tools",
    "unknown-items",
    "unreadable-part",
    "unread-reasoning",
    "encrypted-reasoning",
    "items-left-out",
    "parts-left-out",
    "ignored-messages.audio",
    "ignored-messages.tools",
}
UNKNOWN = {"type": "telescope", "name": MARK, "text": MARK, "content": MARK}

each_model = pytest.mark.parametrize("model", [FLASH, PRO])
each_way = pytest.mark.parametrize("via_chat", [False, True], ids=["native", "via chat"])


@cache
def schemas():
    return json.loads(shared("openai/openapi.json").read_text())["components"]["schemas"]


def alternatives(schema):
    """The object schemas, or others, among which a schema of the specification chooses."""
    if "$ref" in schema:
        return alternatives(schemas()[schema["$ref"].rpartition("/")[2]])
    options = schema.get("oneOf") or schema.get("anyOf") or schema.get("allOf")
    if options:
        return [leaf for option in options for leaf in alternatives(option)]
    return [schema]


def sample(schema, depth=0):
    """A value of a schema, with the mark in each of its texts."""
    schema = alternatives(schema)[0]
    if "enum" in schema:
        return schema["enum"][0]
    if schema.get("type") == "array":
        return [sample(schema["items"], depth + 1)] if depth < 3 else []
    if "properties" in schema:
        names = {"type", *schema.get("required", ())}.intersection(schema["properties"])
        return {name: sample(schema["properties"][name], depth + 1) for name in sorted(names)}
    return {"string": MARK, "integer": 1, "number": 1, "boolean": False}.get(schema.get("type"), {})


def samples(*names):
    """A sample of each type that these schemas allow."""
    return [
        sample(option) | {"type": kind}
        for name in names
        for option in alternatives(schemas()[name])
        for kind in alternatives(option["properties"]["type"])[0]["enum"]
    ]


def parts():
    listed = samples(
        "InputContent",
        "OutputMessageContent",
        "ReasoningTextContent",
        "SummaryTextContent",
        "ChatCompletionRequestUserMessageContentPart",
        "ChatCompletionRequestAssistantMessageContentPart",
    )
    return [
        *listed,
        UNKNOWN,
        {"type": "telescope", "data": MARK},
        {"type": "input_image", "image_url": PIXEL},
        {"type": "image_url", "image_url": {"url": PIXEL}},
        {"type": "input_file", "file_data": MARK},
        {"type": "file", "file": {"file_data": PIXEL}},
        {"type": "encrypted_content", "encrypted_content": MARK},
    ]


def translated(request, profile=DEEPSEEK):
    draft = read(RESPONSES, json.dumps(request).encode())
    return finish(REPAIRS.repair(draft, profile, translator=ResponsesViaChat()))


def fate(request, via_chat=False):
    try:
        draft = translated(request) if via_chat else repair(request)
    except GatewayError:
        return "refused"
    if refusal(path_of(draft), draft.body):
        return "refused"
    prompt = rendered_prompt(path_of(draft), draft.body)
    if MARK in prompt or IMAGE_MARK in prompt:
        return "seen"
    return "reported" if REPORTS.intersection(draft.changes) else "lost"


@each_model
@each_way
def test_no_item_is_lost(model, via_chat):
    filled_in = {
        "reasoning": thought_item(MARK),
        "tool_search_call": {"call_id": "a", "execution": "client", "arguments": {"for": MARK}},
    }
    # The store resolves a reference before any repair.
    items = [item for item in samples("InputItem") if item["type"] != "item_reference"]
    items = [item | filled_in.get(item["type"], {}) for item in items]
    items += [
        UNKNOWN,
        UNKNOWN | {"role": "user"},
        {"type": "agent_message", "content": MARK},
        {"type": "reasoning", "summary": [], "encrypted_content": MARK},
        {"type": "reasoning", "summary": [{"type": "summary_text", "text": MARK}]},
    ]
    if model == PRO and not via_chat:
        # DeepSeek documents that Pro reads this one. The validator has no web search.
        items = [item for item in items if item["type"] != "web_search_call"]
    assert len(items) > 30
    for item in items:
        request = {"model": model, "input": [user(), item, user()], "tools": [flat_tool()]}
        assert fate(request, via_chat) in ("seen", "reported"), item


@each_model
@pytest.mark.parametrize(
    "settings",
    [{}, {"tools": [flat_tool()], "tool_choice": "none"}, {"reasoning": {"effort": "none"}}],
)
def test_reasoning_that_deepseek_leaves_out_is_reported(model, settings):
    history = [user(), thought_item(MARK), assistant(), user()]
    assert fate({"model": model, "input": history, **settings}) == "reported"


def test_reasoning_that_deepseek_reads_is_not_reported():
    assert accepted(input=[user(), thought_item(), call_item("a"), output_item("a")]).changes == ()
    history = [user(), thought_item(), assistant(), user()]
    assert accepted(input=history, tools=[flat_tool()]).changes == ()


@each_model
@each_way
def test_no_responses_tool_is_lost(model, via_chat):
    search = {"type": "tool_search", "execution": "client", "description": MARK}
    tools = [*samples("Tool"), search]
    if model == PRO and not via_chat:
        # DeepSeek runs this one itself, so it is not in the validator's prompt.
        tools = [each for each in tools if not each["type"].startswith("web_search")]
        tools += samples("WebSearchPreviewTool")
    assert len(tools) > 15
    for each in [*tools, UNKNOWN]:
        expected = ("refused",) if via_chat and each is UNKNOWN else ("seen", "reported")
        adding = {"type": "additional_tools", "role": "developer", "tools": [each]}
        assert fate({"model": model, "input": "a", "tools": [each]}, via_chat) in expected, each
        assert fate({"model": model, "input": [adding, user()]}, via_chat) in expected, each


@each_model
def test_no_chat_tool_is_lost(model):
    def fate_of(each):
        return fate({"model": model, "messages": [user()], "tools": [each]})

    nested = samples("ChatCompletionTool", "CustomToolChatCompletions")
    flat = samples("FunctionTool", "CustomToolParam")
    assert [fate_of(each) for each in nested + flat] == ["seen"] * 4
    assert fate_of(UNKNOWN) == "refused"


@each_model
@pytest.mark.parametrize("role", ["system", "developer", "user", "assistant"])
@pytest.mark.parametrize("field", ["messages", "input"])
def test_no_part_of_a_message_is_lost(model, role, field):
    for part in parts():
        message = {"role": role, "content": [part]}
        for history in ([user(), message], [user(), message, assistant(), user()]):
            assert fate({"model": model, field: history}) != "lost", part
            if field == "input":
                assert fate({"model": model, field: history}, via_chat=True) != "lost", part


@each_model
def test_no_part_of_a_tool_result_or_an_agents_message_stops_the_agent(model):
    for part in parts():
        chat = {"model": model, "messages": [user(), calling("a"), result("a", [part])]}
        assert fate(chat) in ("seen", "reported"), part
        history = [user(), thought_item(), call_item("a"), output_item("a", [part])]
        told = {"model": model, "input": [{"type": "agent_message", "content": [part]}]}
        for via_chat in (False, True):
            assert fate({"model": model, "input": history}, via_chat) in ("seen", "reported"), part
            draft = translated(told) if via_chat else repair(told)
            prompt = rendered_prompt(path_of(draft), draft.body)
            assert MARK in prompt or IMAGE_MARK in prompt or NOTE in prompt, part


@pytest.mark.parametrize("field", [{"audio": {"id": MARK}}, {"tools": [tool(MARK)]}])
def test_no_field_of_a_chat_message_is_lost(field):
    assert fate({"model": FLASH, "messages": [user(), assistant(**field), user()]}) == "reported"


def test_an_image_in_the_newest_result_is_a_note_on_pro(gateway, upstream):
    shot = [{"type": "text", "text": "Taken."}, {"type": "image_url", "image_url": {"url": PIXEL}}]
    reply = gateway.chat([user(), calling("a"), result("a", shot)], model=PRO)
    assert (reply.status_code, changes_of(reply)) == (200, ["unreadable-part"])
    prompt = rendered_prompt("/chat/completions", upstream.requests[0].body)
    assert f"<tool_result>Taken.\n\n{NOTE}</tool_result>" in prompt


def agent_message(text):
    parts = [
        {"type": "input_text", "text": "New task:"},
        {"type": "encrypted_content", "encrypted_content": text},
    ]
    return {"type": "agent_message", "author": "/root", "recipient": "/root/a", "content": parts}


@each_model
@each_way
def test_an_agent_gets_its_task_in_this_turn_and_the_next(serve, upstream, model, via_chat):
    gateway = serve(responses_via_chat=via_chat)
    first = gateway.respond([agent_message("Count bolts.")], model=model)
    second = gateway.respond("Well?", model=model, previous_response_id=first.json()["id"])
    assert "agent-message" in changes_of(second)
    told = "<｜User｜>[Message from /root to /root/a]\n\nNew task:\n\nCount bolts.<｜Assistant｜>"
    prompts = [rendered_prompt(each.path, each.body) for each in upstream.requests]
    assert [told in prompt for prompt in prompts] == [True, True]


def test_an_agents_message_that_only_openai_can_decrypt_is_a_note():
    draft = accepted(input=[agent_message("gAAAAABp1x9Z")])
    assert draft.history[0]["content"][-1]["text"] == NOTE


def test_an_agents_message_may_come_while_a_call_runs():
    history = [user(), thought_item(), call_item("a"), agent_message("Done."), output_item("a")]
    assert accepted(input=history, tools=[flat_tool()]).changes == ("agent-message", "late-result")


def test_another_server_gets_an_agents_message_too():
    request = json.dumps({"model": "a", "input": [agent_message("Count bolts.")]}).encode()
    [message] = finish(REPAIRS.repair(read(RESPONSES, request), GENERIC)).history
    assert (message["role"], message["content"][-1]["text"]) == ("user", "Count bolts.")


@pytest.mark.parametrize("content", [{}, {"content": None}, {"content": ""}])
def test_a_message_with_parts_and_no_content_is_refused(gateway, upstream, content):
    history = [user(), {"role": "user", "parts": [{"type": "text", "text": "Hi"}], **content}]
    replies = [gateway.chat(history), gateway.respond(history)]
    assert [(each.status_code, each.json()["error"]["param"]) for each in replies] == [
        (400, "messages[1].parts"),
        (400, "input[1].parts"),
    ]
    assert "`parts`" in replies[0].json()["error"]["message"]
    assert not upstream.requests


def test_a_message_with_parts_beside_its_content_is_served():
    assert accepted(messages=[user() | {"parts": [{"text": "Bolts left?"}]}]).changes == ()
