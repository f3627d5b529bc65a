"""Which message each change is laid to, for every format and every kind of cause."""

import json

import pytest
from websockets.sync.client import connect

from deepseek_asgi.testing import Reply, ToolCall
from tests.support.samples import (
    assistant,
    call_item,
    calling,
    flat_tool,
    output_item,
    result,
    schema_format,
    thought_item,
    tool,
    user,
)
from tests.support.servers import TIMEOUT, changes_of, free_port
from tests.support.shared import shared


def saying(role, text="Be brief."):
    return {"role": role, "content": text}


@pytest.mark.parametrize(
    ("messages", "edits"),
    [
        ([user()], []),
        (
            [saying("developer"), saying("system"), saying("developer"), user()],
            [
                "messages[0]>messages[0] changed developer-role",
                "messages[2]>messages[2] changed developer-role",
            ],
        ),
        (
            [user(), calling("a", "b"), user("Wait."), result("a"), result("b")],
            [
                "messages[3]>messages[2] moved late-result",
                "messages[4]>messages[3] moved late-result",
            ],
        ),
        ([user(), calling("a"), user()], [">messages[2] added missing-result"]),
        ([user(), calling("a"), result("a"), result("a")], ["messages[3]> removed stray-result"]),
        ([result("a"), user()], ["messages[0]>messages[0] changed stray-result"]),
        (
            [user(), calling("a", "a"), result("a"), result("a")],
            [
                "messages[1]>messages[1] changed repeated-call-id",
                "messages[3]>messages[3] changed repeated-call-id",
            ],
        ),
        (
            [user("Whole"), assistant(), user("Cut \ud83d")],
            ["messages[2]>messages[2] changed lone-surrogate"],
        ),
    ],
)
def test_a_repair_is_laid_to_the_messages_that_it_touched(gateway, messages, edits):
    assert gateway.chat(messages).status_code == 200
    assert gateway.inspector.edits() == edits


def test_fields_and_tools_have_causes_too(gateway):
    gateway.chat(tools=[tool("a"), tool("b"), tool("c.d")])
    gateway.chat(
        tools=[tool("c.d"), tool("a"), tool("b")], max_completion_tokens=5, service_tier="flex"
    )
    assert gateway.inspector.edits("tools") == ["tools[0]>tools[2] moved tool-order tool-names"]
    assert sorted(gateway.inspector.edits("fields")) == [
        ">max_tokens added max-completion-tokens",
        "max_completion_tokens> removed max-completion-tokens",
        "service_tier>service_tier same ignored-service_tier",
    ]


def test_the_store_and_the_hook_are_told_apart_from_the_client(inspect):
    def before(turn):
        turn.instruct("Be kind.")
        turn.add_context("Bolts are in aisle 7.")
        turn.map_text(lambda text: text.replace("secret", "[hidden]"))

    gateway = inspect(before=before)
    first = gateway.respond("Hello").json()
    gateway.respond([user("Hello"), user("A secret")], previous_response_id=first["id"])
    assert gateway.inspector.edits() == [
        ">input[0] added hook",
        ">input[1] added store",
        ">input[2] added hook",
        ">input[3] added store",
        ">input[4] added store",
        "input[1]>input[6] changed hook",
        ">input[7] added hook",
    ]
    assert gateway.inspector.edits("fields") == ["previous_response_id> removed store"]
    own = [each for each in gateway.inspector.latest()["conversation"] if not each["origin"]]
    assert [each["parts"][0]["text"] for each in own] == ["Hello", "A secret"]


def test_a_stored_chat_comes_ahead_of_the_same_words_sent_anew(gateway):
    conversation_id = gateway.chat([user("Go on")]).json()["conversation_id"]
    gateway.chat([user("Go on")], conversation_id=conversation_id)
    assert gateway.inspector.edits() == [">messages[0] added store", ">messages[1] added store"]


def test_a_text_completion_shows_what_a_hook_put_ahead_of_its_prompt(inspect):
    gateway = inspect(before=lambda turn: turn.instruct("Count."))
    gateway.post("/completions", prompt="1, 2,")
    assert gateway.inspector.edits() == ["prompt>prompt changed hook"]
    assert gateway.inspector.latest()["summary"]["preview"] == "1, 2,"


def test_a_messages_request_is_compared_as_it_was_sent(gateway):
    uses = [{"type": "tool_use", "id": each, "name": "stock", "input": {}} for each in "ab"]
    results = [{"type": "tool_result", "tool_use_id": each, "content": "7"} for each in "ab"]
    messages = [
        user(),
        saying("assistant", uses),
        saying("user", [*results, {"type": "text", "text": "And nuts?"}]),
        saying(
            "assistant",
            [{"type": "redacted_thinking", "data": "x"}, {"type": "text", "text": "Two."}],
        ),
        user("Thanks."),
    ]
    system = [{"type": "text", "text": "x-anthropic-billing-header: 1\nBe brief."}]
    reply = gateway.post("/messages", system=system, messages=messages, max_tokens=9, top_k=3)
    assert reply.status_code == 200
    rows = gateway.inspector.latest()["sections"]["messages"]["rows"]
    assert [(row["before"], row["after"], row["state"]) for row in rows] == [
        (["system"], ["messages[0]"], "changed"),
        (["messages[0]"], ["messages[1]"], "same"),
        (["messages[1]"], ["messages[2]"], "translated"),
        (["messages[2]"], ["messages[3]", "messages[4]", "messages[5]"], "translated"),
        (["messages[3]"], ["messages[6]"], "changed"),
        (["messages[4]"], ["messages[7]"], "same"),
    ]
    assert [row["before"] for row in rows if "blocks-left-out" in row["causes"]] == [
        ["messages[3]"]
    ]
    assert "top_k> removed ignored-top_k messages-via-chat" in gateway.inspector.edits("fields")


def test_a_field_is_not_said_to_be_ignored_if_that_holds_only_without_the_others(gateway):
    fields = {"messages": [user()], "max_tokens": 9, "output_config": {"effort": "low"}}
    gateway.post("/messages", **fields)
    assert "ignored-output_config.effort" in gateway.inspector.latest()["causes"]
    gateway.post("/messages", **fields, thinking={"type": "adaptive"})
    assert "ignored-output_config.effort" not in gateway.inspector.latest()["causes"]


def test_after_a_failover_each_upstream_has_its_own_repairs(inspect, upstream, monkeypatch):
    monkeypatch.delenv("DEEPSEEK_BASE_URL")
    dead = {
        "base_url": f"http://127.0.0.1:{free_port()}",
        "profile": "generic",
        "models": {"*": "local"},
    }
    gateway = inspect(
        upstreams=[dead, {"base_url": upstream.url, "api_key_variable": "DEEPSEEK_API_KEY"}]
    )
    assert gateway.chat().status_code == 200
    assert gateway.inspector.edits("fields", attempt=0) == ["model>model changed upstream-model"]
    assert gateway.inspector.edits("fields", attempt=1) == []
    assert [each["delivery"] for each in gateway.inspector.latest()["attempts"]] == [
        "unreached",
        "got",
    ]


def test_responses_via_chat_joins_the_items_of_a_turn(inspect):
    gateway = inspect(responses_via_chat=True)
    items = [user(), thought_item(), call_item("a", arguments="{cut"), output_item("a")]
    assert gateway.respond(items, instructions="Be brief.", tools=[flat_tool()]).status_code == 200
    rows = gateway.inspector.latest()["sections"]["messages"]["rows"]
    assert [(row["before"], row["after"], row["causes"][1:]) for row in rows] == [
        (["instructions"], ["messages[0]"], []),
        (["input[0]"], ["messages[1]"], []),
        (["input[1]", "input[2]"], ["messages[2]"], ["arguments-wrapped"]),
        (["input[3]"], ["messages[3]"], []),
    ]


def test_a_background_response_keeps_its_body_and_its_answer(gateway, upstream):
    upstream.script(Reply("Later.", delay=0.05))
    gateway.respond("In the background", background=True)
    assert sorted(gateway.inspector.edits("fields")) == [
        ">stream added background",
        "background> removed background",
    ]
    shown = gateway.inspector.latest()
    assert (shown["summary"]["answer"], "In the background" in shown["curl"]) == ("Later.", True)


def test_each_turn_on_a_websocket_has_its_own_message(served):
    address = f"ws://127.0.0.1:{served.port}/v1/responses"
    previous = {}
    with connect(address, additional_headers={"authorization": "Bearer s3cret"}) as socket:
        for text in ("One", "Two"):
            event = {
                "type": "response.create",
                "model": "deepseek-flash",
                "input": text,
                "store": False,
            }
            socket.send(json.dumps(event | previous))
            while (reply := json.loads(socket.recv(TIMEOUT)))["type"] != "response.completed":
                assert reply["type"] != "error"
            previous = {"previous_response_id": reply["response"]["id"]}
    assert "type> removed route" in served.inspector.edits("fields")
    assert served.inspector.edits()[:3] == [f">input[{at}] added store" for at in range(3)]
    shown = served.inspector.latest()
    assert (shown["summary"]["preview"], shown["summary"]["address"]) == (
        "Two",
        "WebSocket /v1/responses",
    )
    assert '"input": "Two"' in shown["curl"]
    assert "response.create" not in shown["curl"]


def test_each_attempt_has_a_diff_of_its_own(gateway, upstream):
    upstream.script("Not JSON", '{"part": "bolt"}')
    schema = {"type": "object", "required": ["part"]}
    assert "schema-retry" in changes_of(gateway.chat(response_format=schema_format(schema)))
    assert not [each for each in gateway.inspector.edits(attempt=0) if "schema-retry" in each]
    assert gateway.inspector.edits(attempt=1)[-1].endswith("added schema-retry")


def test_the_last_edits_before_sending_have_their_own_causes(inspect):
    gateway = inspect(isolate_callers=True, safety_check="high")
    gateway.chat(n=2, seed=1, temperature=1)
    edits = gateway.inspector.edits("fields", attempt=1)
    assert ">user_id added isolate_callers" in edits
    assert ">safety_check added safety_check" in edits
    assert "n> removed several-choices" in edits
    assert "temperature>temperature same ignored-temperature" in edits


def test_a_compaction_is_the_cause_of_its_own_request(gateway):
    gateway.post("/responses/compact", input=[user(), assistant()])
    assert gateway.inspector.edits()[-1].endswith("added summary")


def test_reasoning_from_the_store_is_laid_to_its_repair(gateway, upstream):
    upstream.script(Reply(tool_calls=[ToolCall("stock", {})]))
    message = gateway.chat(tools=[tool()]).json()["choices"][0]["message"]
    [call] = message["tool_calls"]
    gateway.chat(
        [user("Hello"), assistant("", tool_calls=[call]), result(call["id"])], tools=[tool()]
    )
    assert gateway.inspector.edits() == ["messages[1]>messages[1] changed reasoning-restored"]


@pytest.mark.parametrize(
    ("cases", "via_chat"), [("messages", False), ("requests", False), ("requests", True)]
)
def test_real_requests_are_accounted_for_from_end_to_end(inspect, upstream, cases, via_chat):
    """Each side's messages appear once each, and every difference has a cause that was reported."""
    gateway = inspect(responses_via_chat=via_chat)
    upstream.judge = lambda request: None
    lines = shared(f"cases/{cases}.jsonl").read_text().splitlines()
    for line in lines[:: 1 + len(lines) // 25]:
        case = json.loads(line)
        upstream.reset()
        gateway.http.post(case["path"], json=case["body"])
        shown = gateway.inspector.latest()
        if not upstream.requests:
            continue
        known = {*shown["summary"]["changes"], "messages-via-chat"}
        for section in shown["sections"].values():
            for row in section["rows"]:
                assert set(row["causes"]) <= known, line
                assert row["causes"] or row["state"] == "same", line
        rows = shown["sections"]["messages"]["rows"]
        for side, body in (("before", case["body"]), ("after", upstream.requests[-1].body)):
            field = "messages" if "messages" in body else "input"
            if isinstance(body.get(field), list):
                places = [place for row in rows for place in row[side] if "[" in place]
                assert sorted(places) == sorted(
                    f"{field}[{at}]" for at in range(len(body[field]))
                ), line
