import pytest

from deepseek_asgi.testing import Reply, ToolCall
from tests.repairs.repairing import accepted
from tests.support.judge import convert
from tests.support.samples import OBJECT, assistant, call, result, tool, user
from tests.support.servers import events_of
from tests.support.shared import assert_valid

OFF = {"type": "disabled"}
NAMED = {"type": "function", "function": {"name": "stock"}}


def holding(schema, **fields):
    return {"type": "object", "properties": {"a": schema}, **fields}


@pytest.mark.parametrize("choice", ["required", NAMED])
@pytest.mark.parametrize(
    ("fields", "changes"),
    [
        ({}, ("forced-tool",)),
        ({"thinking": {"type": "enabled"}}, ("forced-tool-over-thinking",)),
        ({"reasoning_effort": "low"}, ("forced-tool-over-thinking",)),
        ({"thinking": OFF}, ()),
    ],
)
def test_a_forced_call_wins_over_thinking(choice, fields, changes):
    draft = accepted(tools=[tool()], tool_choice=choice, **fields)
    assert (draft.body["thinking"], draft.body["tool_choice"], draft.changes) == (
        OFF,
        choice,
        changes,
    )


@pytest.mark.parametrize("mode", ["auto", "required"])
def test_allowed_tools(mode):
    choice = {"type": "allowed_tools", "allowed_tools": {"mode": mode, "tools": [NAMED]}}
    body = accepted(tools=[tool("other"), tool()], tool_choice=choice).body
    assert (body["tools"], body["tool_choice"]) == ([tool()], mode)


def test_strict_is_kept_where_deepseek_can_enforce_it():
    draft = accepted(tools=[tool(strict=True)], response_format={"type": "text"})
    assert (draft.body["tools"], draft.beta) == ([tool(strict=True)], True)


@pytest.mark.parametrize("keyword", ["$defs", "definitions", "$def"])
def test_the_model_sees_the_nested_types_of_a_strict_tool(keyword):
    words = f'Not a reference: "$ref":"#/{keyword}/City"'
    definitions = {
        "Place": holding({"$ref": f"#/{keyword}/City"}),
        "City": {"type": "string", "description": words},
    }
    schema = holding({"$ref": f"#/{keyword}/Place"}, **{keyword: definitions})
    draft = accepted(tools=[tool(parameters=schema, strict=True)])
    [seen] = convert("/chat/completions", draft.body).conversation.tools
    assert draft.beta
    assert seen.parameters["properties"]["a"] == {"$ref": "#/$def/Place"}
    assert seen.parameters["$def"]["Place"]["properties"]["a"] == {"$ref": "#/$def/City"}
    assert seen.parameters["$def"]["City"]["description"] == words


def test_strict_is_kept_beside_an_unused_definition_and_a_pointer_to_a_property():
    properties = {"a": {"$ref": "#/$defs/A"}, "b": {"$ref": "#/properties/a"}}
    definitions = {"A": {"type": "string"}, "Unused": {"type": "object"}}
    schema = {"type": "object", "properties": properties, "$defs": definitions}
    [sent] = accepted(tools=[tool(parameters=schema, strict=True)]).tools
    assert (sent["strict"], sent["parameters"]["$def"]) == (True, {"A": {"type": "string"}})


def referring(reference, **fields):
    return [tool(parameters=holding({"$ref": reference}, **fields), strict=True)]


@pytest.mark.parametrize(
    "tools",
    [
        [tool(strict=True), tool("other")],
        referring("#/$defs/A", **{"$defs": {"A": {"type": "string", "format": "date-time"}}}),
        referring("#/$defs/A/items", **{"$defs": {"A": {"type": "array", "items": OBJECT}}}),
        referring("#/components/A", components={"A": {"type": "string"}}),
        [tool(parameters=holding({"type": "string", "format": "date-time"}), strict=True)],
        [tool(parameters=holding({"enum": ["a"]}), strict=True)],
        [tool(parameters=holding({"anyOf": [{"$ref": "#"}, {"type": "null"}]}), strict=True)],
        [tool(parameters=holding({"anyOf": [{"type": ["string", "null"]}]}), strict=True)],
        [tool(parameters=holding({"type": ["array", "null"], "items": OBJECT}), strict=True)],
    ],
)
def test_otherwise_only_strict_is_dropped(tools):
    sent = accepted(tools=tools).body["tools"]
    assert sent == [
        tool(each["function"]["name"], each["function"]["parameters"]) for each in tools
    ]


@pytest.mark.parametrize(
    ("sloppy", "repaired"),
    [
        ({}, {"type": "object", "properties": {}}),
        ([], {"type": "object", "properties": {}}),
        ({"anyOf": [OBJECT]}, {"anyOf": [OBJECT], "type": "object"}),
        ({"type": "object", "properties": [], "required": None}, {"type": "object"}),
        (
            holding({"type": "int", "description": "Count."}),
            holding({"type": "integer", "description": "Count."}),
        ),
        (
            holding({"type": "string", "required": True}),
            holding({"type": "string"}, required=["a"]),
        ),
        (holding({"$ref": "#/$defs/gone", "title": "A"}), holding({"title": "A"})),
        (holding({"$ref": "file:///none.json"}), holding({})),
        (holding({"type": "string", "pattern": "("}), holding({"type": "string"})),
        (holding({"minimum": 1, "exclusiveMinimum": True}), holding({"exclusiveMinimum": 1})),
        (holding({"items": [{"type": "string"}]}), holding({"prefixItems": [{"type": "string"}]})),
        (holding("string"), holding({"type": "string"})),
    ],
)
def test_sloppy_parameters_keep_their_meaning(sloppy, repaired):
    assert accepted(tools=[tool(parameters=sloppy)]).body["tools"] == [tool(parameters=repaired)]


def call_the_declared_tools(upstream, arguments='{"part": "a b"}'):
    def answer(request):
        names = [each["function"]["name"] for each in request.body["tools"]]
        return Reply(
            tool_calls=[ToolCall(name, arguments, f"c{at}") for at, name in enumerate(names)]
        )

    upstream.answer = answer


def test_names_are_kept_apart_and_restored(gateway, upstream, stream):
    names = ["a.b", "a/b", "a_b", "库存", "x" * 200]
    call_the_declared_tools(upstream)
    tools = [tool(name) for name in names]
    message, conversation_id = gateway.turn(stream, tools=tools)
    assert [each.function.name for each in message.tool_calls] == names

    choice = {"type": "function", "function": {"name": "a/b"}}
    gateway.turn(stream, [user()], tools=tools, tool_choice=choice, conversation_id=conversation_id)
    sent = upstream.requests[-1].body
    declared = [each["function"]["name"] for each in sent["tools"]]
    assert [each["function"]["name"] for each in sent["messages"][1]["tool_calls"]] == declared
    assert sent["tool_choice"]["function"]["name"] == declared[1]


def test_parallel_tool_calls_false_gives_one_call(gateway, upstream, stream):
    call_the_declared_tools(upstream)
    fields = {"tools": [tool("a"), tool("b")], "parallel_tool_calls": False}
    message, conversation_id = gateway.turn(stream, **fields)
    assert [(each.function.name, each.function.arguments) for each in message.tool_calls] == [
        ("a", '{"part": "a b"}')
    ]
    gateway.turn(stream, [result("c0")], conversation_id=conversation_id, **fields)
    assert [each["role"] for each in upstream.requests[-1].body["messages"]] == [
        "user",
        "assistant",
        "tool",
    ]


def test_a_custom_tool_goes_as_a_function_and_comes_back(gateway, upstream, stream):
    grammar = {"type": "grammar", "grammar": {"syntax": "regex", "definition": "SELECT .*"}}
    tools = [{"type": "custom", "custom": {"name": "db.sql", "format": grammar}}]
    call_the_declared_tools(upstream, '{"input": "SELECT \\"a\\"\\nFROM b"}')
    reply = gateway.chat(
        tools=tools, tool_choice={"type": "custom", "custom": {"name": "db.sql"}}, stream=stream
    )
    expected = {
        "id": "c0",
        "type": "custom",
        "custom": {"name": "db.sql", "input": 'SELECT "a"\nFROM b'},
    }
    if stream:
        deltas = [chunk["choices"][0]["delta"] for chunk in events_of(reply)[:-1]]
        assert [d["tool_calls"] for d in deltas if "tool_calls" in d] == [
            [{"index": 0, **expected}]
        ]
    else:
        assert reply.json()["choices"][0]["message"]["tool_calls"] == [expected]
        assert_valid("CreateChatCompletionResponse", reply.json())
    [declared] = upstream.requests[-1].body["tools"]
    assert "SELECT .*" in str(declared)

    gateway.chat([user(), assistant(None, tool_calls=[expected]), result("c0")], tools=tools)
    assert upstream.requests[-1].body["messages"][1]["tool_calls"] == [
        call("c0", declared["function"]["name"], '{"input":"SELECT \\"a\\"\\nFROM b"}')
    ]


def test_legacy_functions_are_answered_in_kind(gateway, upstream, stream):
    call_the_declared_tools(upstream)
    fields = {
        "functions": [tool()["function"], tool("other")["function"]],
        "function_call": {"name": "stock"},
    }
    message, conversation_id = gateway.turn(stream, **fields)
    assert message.tool_calls is None
    assert (message.function_call.name, message.function_call.arguments) == (
        "stock",
        '{"part": "a b"}',
    )
    assert upstream.requests[-1].body["tool_choice"] == NAMED

    answer = {"role": "function", "name": "stock", "content": "7"}
    reply = gateway.chat([answer], conversation_id=conversation_id, stream=stream, **fields)
    assert '"finish_reason":"function_call"' in reply.text
    _, called, answered = upstream.requests[-1].body["messages"]
    assert answered == result(called["tool_calls"][0]["id"])
