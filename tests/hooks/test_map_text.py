"""`map_text`."""

import json
import re

import pytest

from deepseek_asgi import GatewayError
from deepseek_asgi.hooks.client_text import TextMapper
from tests.hooks.conftest import sent_text
from tests.support.samples import (
    IMAGE,
    PIXEL,
    assistant,
    call,
    call_item,
    flat_tool,
    output_item,
    result,
    thought_item,
    tool,
    user,
)

S = "4111-SECRET"
ARGUMENTS = json.dumps({"part": S, "deep": [{"id": S}]})
CHAT = {
    "messages": [
        {"role": "system", "content": S},
        {"role": "developer", "content": [{"type": "text", "text": S}]},
        user([{"type": "text", "text": S}, IMAGE]),
        assistant(S, reasoning_content=S, tool_calls=[call("a", arguments=ARGUMENTS), call("b")]),
        result("a", S),
        result("b", [{"type": "text", "text": S}]),
        assistant(None, refusal=S),
        {**user(S), "a_new_field": {"note": S}},
    ],
    "tools": [tool(description=S, parameters={"type": "object", "description": S})],
    "prediction": {"type": "content", "content": S},
    "metadata": {"id": S},
}
RESPONSES = {
    "instructions": S,
    "input": [
        user([{"type": "input_text", "text": S}, {"type": "input_image", "image_url": PIXEL}]),
        {**thought_item(S), "summary": [{"type": "summary_text", "text": S}]},
        call_item("a", arguments=ARGUMENTS),
        {"type": "custom_tool_call", "call_id": "b", "name": "run", "input": S},
        output_item("a", S),
        {
            "type": "custom_tool_call_output",
            "call_id": "b",
            "output": [{"type": "input_text", "text": S}],
        },
        {"type": "shell_call_output", "call_id": "c", "output": [{"stdout": S, "stderr": S}]},
        call_item("d"),
        output_item("d", [{"type": "encrypted_content", "encrypted_content": S}]),
        {
            "type": "agent_message",
            "content": [{"type": "encrypted_content", "encrypted_content": S}],
        },
        user(S),
    ],
    "tools": [flat_tool(description=S), {"type": "custom", "name": "run", "description": S}],
    "metadata": {"note": S},
}


def redacting(turn):
    turn.map_text(lambda text: text.replace(S, '"gone"'))


@pytest.mark.parametrize(
    ("path", "body"),
    [
        ("/chat/completions", CHAT),
        ("/responses", RESPONSES),
        ("/responses", {"input": S}),
        ("/completions", {"prompt": [S, S], "suffix": S}),
        # So large that its encoded text would be copied from the client's body.
        ("/chat/completions", {"messages": [user(S + "x" * 50_000)]}),
    ],
)
def test_no_original_is_sent_stored_or_echoed(path, body, serve, upstream, store, stream):
    reply = serve(before=redacting, store=store).post(path, **body, stream=stream)
    assert reply.status_code == 200, reply.text
    assert "gone" in sent_text(upstream)
    assert S not in sent_text(upstream, 0) + sent_text(upstream) + store.text + reply.text


@pytest.mark.parametrize(("path", "body"), [("/chat/completions", CHAT), ("/responses", RESPONSES)])
def test_names_ids_and_media_are_not_text(path, body, serve, upstream):
    texts = []
    gateway = serve(before=lambda turn: turn.map_text(lambda text: texts.append(text) or text))
    assert gateway.post(path, **body).status_code == 200
    assert texts == [S]


@pytest.mark.parametrize(
    ("arguments", "mapped"),
    [
        ('{"a" : "x@y",  "n": 1.50}', '{"a" : "\\"at\\"",  "n": 1.50}'),
        ('{"x@y": ["x\\u0040y", "\\u00e9"]}', '{"x@y": ["\\"at\\"", "\\u00e9"]}'),
        ('{"cut": "x@y', '{"cut": ""at"'),
        ({"name": "x@y"}, {"name": '"at"'}),
    ],
)
def test_arguments_stay_json_and_keep_their_form(arguments, mapped):
    mapper = TextMapper(lambda text: text.replace("x@y", '"at"'))
    assert mapper.request({"input": [{"arguments": arguments}]}) == {
        "input": [{"arguments": mapped}]
    }


def test_a_stored_turn_is_rewritten_only_once(dialect, upstream):
    dialect.start(before=lambda turn: turn.map_text(lambda text: f"<{text}>"))
    upstream.script("Answer")
    dialect.ask("Two", dialect.stored_id(dialect.ask("One")))
    found = re.findall(r'"(<*(?:One|Answer|Two)>*)"', sent_text(upstream))
    assert found == ["<One>", "Answer", "<Two>"]


def test_nor_is_an_item_that_is_named_rewritten_again(serve, upstream):
    gateway = serve(before=lambda turn: turn.map_text(lambda text: f"<{text}>"))
    [item] = gateway.openai.responses.input_items.list(gateway.respond("One").json()["id"]).data
    gateway.respond([{"type": "item_reference", "id": item.id}])
    assert '"<One>"' in sent_text(upstream)


def test_functions_apply_in_order_and_not_to_the_hosts_own_text(serve, upstream):
    seen = []

    def before(turn):
        turn.instruct("hidden")
        seen.append(turn.user_text)
        turn.map_text(str.upper)
        turn.map_text(lambda text: f"{text} a")
        turn.add_context(f"for {turn.user_text}")

    serve(before=before, after=lambda turn, answer: seen.append(turn.user_text)).chat()
    assert seen == ["Hello", "HELLO a"]
    contents = [message["content"] for message in upstream.requests[0].body["messages"]]
    assert contents == ["hidden", "HELLO a", "<context>\nfor HELLO a\n</context>"]


def test_the_function_can_refuse_for_any_text(serve, upstream):
    def check(text):
        if S in text:
            raise GatewayError(400, "No card numbers.", code="policy")
        return text

    reply = serve(before=lambda turn: turn.map_text(check)).chat([user(S), assistant(), user()])
    assert (reply.json()["error"]["code"], list(upstream.requests)) == ("policy", [])
