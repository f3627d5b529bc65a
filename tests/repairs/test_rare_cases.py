"""Inputs that few clients send, each at the edge of one repair."""

import pytest

from deepseek_asgi import GatewayError
from deepseek_asgi.formats.base import Context, RememberedReasoning
from deepseek_asgi.formats.chat import CHAT, legacy_call_ids
from deepseek_asgi.formats.codec import encode
from deepseek_asgi.formats.completions import COMPLETIONS
from deepseek_asgi.formats.responses import RESPONSES
from deepseek_asgi.formats.steps import finish
from deepseek_asgi.repairs import additions, amendments
from deepseek_asgi.repairs.draft import Draft
from deepseek_asgi.repairs.normal_form import normal_form
from deepseek_asgi.repairs.profiles import DEEPSEEK, GENERIC
from deepseek_asgi.repairs.strict import is_enforceable, is_enforceable_tool
from tests.repairs.repairing import REPAIRS, accepted, read, repair
from tests.support.judge import refusal
from tests.support.samples import (
    OBJECT,
    assistant,
    call_item,
    calling,
    flat_tool,
    output_item,
    result,
    tool,
    user,
)

MODEL = "deepseek-flash"


def with_field(schema):
    return {"type": "object", "properties": {"a": schema}}


@pytest.mark.parametrize(
    "schema",
    [
        {"type": "object", "properties": ["a"]},
        OBJECT | {"required": "part"},
        OBJECT | {"required": ["other"]},
        with_field({"type": "integer", "minimum": None}),
        with_field({"type": "integer", "minimum": 1.5}),
        with_field({"type": "number", "minimum": 1.5}),
        with_field({"type": "integer", "maximum": 2**63}),
        with_field({"type": "integer", "maximum": 2**63 - 1}),
    ],
)
def test_a_schema_is_enforceable_exactly_if_deepseek_takes_it_as_strict(schema):
    tools = [tool(parameters=schema, strict=True)]
    request = {"model": MODEL, "messages": [user()], "tools": tools}
    assert is_enforceable(schema) == (refusal("/beta/chat/completions", request) is None)


def test_a_reference_into_definitions_that_are_no_object_is_not_enforceable():
    schema = with_field({"$ref": "#/$def/A"})
    assert is_enforceable_tool(schema | {"$def": {"A": OBJECT}})
    assert not is_enforceable_tool(schema | {"$def": [OBJECT]})


def test_allowed_tools_keeps_only_those_of_a_namespace_that_it_names():
    group = {"type": "namespace", "name": "shop", "tools": [flat_tool("a"), flat_tool("b")]}
    mention = {"type": "function", "name": "b", "namespace": "shop"}
    choice = {"type": "allowed_tools", "tools": [mention]}
    draft = accepted(input="Hi", tools=[group], tool_choice=choice)
    assert [each["name"] for each in draft.tools] == ["shop__b"]


def test_a_namespaces_tool_without_a_name_is_treated_as_if_it_stood_alone():
    group = {"type": "namespace", "name": "shop", "tools": [{"type": "mcp"}, flat_tool()]}
    draft = accepted(input="Hi", tools=[group])
    assert [each["name"] for each in draft.tools] == ["shop__stock"]
    assert "hosted-tools" in draft.changes


def test_a_call_without_a_type_keeps_its_arguments():
    call = {"id": "a", "function": {"name": "stock", "arguments": '{"part": 1}'}}
    draft = accepted(messages=[user(), calling() | {"tool_calls": [call]}, result("a")])
    assert draft.history[1]["tool_calls"] == [call | {"type": "function"}]


def test_only_the_turns_that_are_remembered_get_their_reasoning_back():
    history = [user(), calling("a", "b", reasoning=None), result("a"), result("b")]
    history += [calling("c", reasoning=None), result("c")]
    draft = accepted({"b": RememberedReasoning("Look.", "a")}, messages=history)
    assert [turn.reasoning for turn in draft.turns] == ["Look.", ""]


def test_only_calls_that_are_remembered_as_one_turn_are_rejoined():
    pairs = [item for each in "abc" for item in (call_item(each), output_item(each))]
    remembered = dict.fromkeys("ab", RememberedReasoning("Look.", "a"))
    draft = accepted(remembered, input=[user(), *pairs])
    assert [list(turn.call_ids) for turn in draft.turns] == [["a", "b"], ["c"]]


def test_the_model_is_told_the_purpose_of_an_output_schema():
    wanted = {"name": "a", "schema": OBJECT, "description": "A part's name."}
    draft = accepted(response_format={"type": "json_schema", "json_schema": wanted})
    assert "Its purpose: A part's name." in encode(draft.history).decode()


@pytest.mark.parametrize("depth", [0, 200], ids=["sound", "too deep to check"])
def test_an_output_schemas_pattern_is_left_alone_unless_it_is_known_to_be_wrong(depth):
    schema = with_field({"type": "string", "pattern": "^a"})
    for _ in range(depth):
        schema = with_field(schema)
    text = {"format": {"type": "json_schema", "name": "a", "schema": schema}}
    draft = repair({"model": MODEL, "input": "Hi", "text": text})
    assert (draft.body["text"], draft.changes) == (text, ())


def test_a_clients_own_switch_for_continuing_a_prefix_is_kept():
    messages = [user(), assistant("It is", prefix=True)]
    request = {"model": "a", "messages": messages, "continue_final_message": False}
    assert finish(REPAIRS.repair(read(CHAT, encode(request)), GENERIC)).body == request


def test_each_of_several_prompts_gets_the_hosts_additions():
    draft = Draft(COMPLETIONS, {"prompt": ["1,", "2,"]}, hidden_instructions="Count.")
    assert additions.for_upstream(draft).body["prompt"] == ["Count.\n\n1,", "Count.\n\n2,"]


def test_a_legacy_calls_reasoning_follows_it_when_context_changes_its_id():
    step = [assistant(None, function_call={"name": "stock"}), {"role": "function", "content": "7"}]
    history = [user(), *step, *step]
    reasoning = RememberedReasoning("Look.", "")
    remembered = {legacy_call_ids(history)[3]: reasoning}
    draft = Draft(CHAT, {"messages": history}, remembered=remembered, contexts=(Context(0, "a"),))
    extended = additions.for_upstream(draft)
    assert extended.remembered == {legacy_call_ids(extended.history)[4]: reasoning} != remembered


def test_a_legacy_call_is_read_as_a_tool_call_without_an_id():
    message = assistant(None, function_call={"name": "stock", "arguments": "{}"})
    assert CHAT.read_output([message]).tool_calls == [("", "stock", "{}")]


def test_a_recorded_text_completion_is_its_own_normal_form():
    request = {"model": MODEL, "prompt": "1,"}
    assert normal_form(COMPLETIONS, request, DEEPSEEK) == request


def test_the_memory_of_refused_images_is_bounded(monkeypatch):
    monkeypatch.setattr(amendments, "MAX_OWNERS", 2)
    monkeypatch.setattr(amendments, "MAX_IMAGES_OF_AN_OWNER", 2)
    images = amendments.RefusedImages()

    def showing(name):
        image = {"type": "input_image", "image_url": f"https://example.com/{name}"}
        return Draft(RESPONSES, {"input": [user([image]), assistant(), user()]})

    def learn(owner, name):
        images.learn(owner, showing(name), Draft(RESPONSES, {"input": []}))

    def known(owner):
        return [name for name in "abc" if images.left_out_of(owner, showing(name)).changes]

    for name in "ab":
        learn("ann", name)
    assert known("ann") == ["a", "b"]
    learn("ann", "c")
    assert known("ann") == ["c"]
    for owner in ("bob", "cat"):
        learn(owner, "a")
    assert [known(owner) for owner in ("ann", "bob", "cat")] == [[], ["a"], ["a"]]


def test_where_an_error_names_only_the_message_a_link_is_not_the_suspect():
    link, broken = (
        {"type": "image_url", "image_url": {"url": url}}
        for url in ("https://example.com/a.png", "data:image/png;base64,AAAA")
    )
    draft = Draft(CHAT, {"messages": [user([link, broken]), assistant(), user()]})
    error = GatewayError(400, ".messages[0]: invalid image")
    kept, note = amendments.REFUSED_IMAGE.repair(draft, error).history[0]["content"]
    assert (kept, note["type"]) == (link, "text")
