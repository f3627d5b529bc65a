"""Compaction in its three forms."""

import pytest

from deepseek_asgi.formats.responses.compaction import pack_plain
from deepseek_asgi.testing import Reply, ToolCall
from tests.long_histories.conftest import HISTORY, OVER_1000, TRIGGER, item_in, prompt
from tests.support.responses import checked
from tests.support.samples import OBJECT, PIXEL, assistant, call_item, flat_tool, output_item, user
from tests.support.servers import changes_of, events_of, eventually
from tests.support.shared import assert_valid

SUMMARY = "There are 7 bolts. 螺栓七个。"
MODEL = {"model": "deepseek-flash"}


def error_in(reply):
    if reply.status_code != 200:
        return reply.json()["error"]
    return next(event for event in events_of(reply) if event["type"] == "error")


@pytest.mark.parametrize("via_chat", [False, True])
def test_the_summary_stands_for_the_history_on_another_gateway(form, via_chat, serve, upstream):
    upstream.script(SUMMARY)
    output = form.output(serve(responses_via_chat=via_chat), store=False)
    assert "Seven bolts" in prompt(upstream, 0)

    other = serve(responses_via_chat=via_chat, api_key="another")
    reply = other.respond([*output, user("And washers?")], store=False)
    assert checked(reply)["status"] == "completed"
    assert "Seven bolts" not in prompt(upstream)
    assert prompt(upstream).count(SUMMARY) == 1
    assert prompt(upstream).index(SUMMARY) < prompt(upstream).index("And washers?")
    assert not {"hosted-items", "foreign-compaction", "items-left-out"} & {*changes_of(reply)}


@pytest.mark.parametrize("model", ["deepseek-flash", "deepseek-v4-pro"])
@pytest.mark.parametrize("choice", ["auto", "required", "none"])
def test_the_summary_call_begins_as_the_last_turn_did(form, model, choice, gateway, upstream):
    settings = {"model": model, "instructions": "Be kind.", "tool_choice": choice}
    settings |= {"tools": [flat_tool()], "reasoning": {"effort": "low"}}
    upstream.answer = lambda request: Reply(tool_calls=[ToolCall("stock", {"part": "bolt"})])
    gateway.respond(HISTORY[:2], **settings)
    last_turn = prompt(upstream).rsplit("<｜Assistant｜>", 1)[0]
    upstream.reset()
    upstream.script(SUMMARY)

    form.ask(gateway, max_output_tokens=20, **settings)
    assert prompt(upstream, 0).startswith(last_turn)
    assert upstream.requests[0].body.get("tool_choice") != "required"
    assert "max_output_tokens" not in upstream.requests[0].body


def test_a_stored_response_lends_its_settings_to_the_summary(gateway, upstream):
    settings = {"instructions": "Be kind.", "tools": [flat_tool()], "reasoning": {"effort": "none"}}
    first = gateway.openai.responses.create(**MODEL, input="How many bolts?", **settings)
    compacted = gateway.openai.responses.compact(**MODEL, previous_response_id=first.id)
    assert prompt(upstream, 1).startswith(prompt(upstream, 0))
    assert [item.type for item in compacted.output] == ["message", "compaction"]


def test_the_route_gives_the_users_messages_and_the_item(gateway, upstream):
    history = [*HISTORY, user("x" * 100_000), assistant(), user("Thanks.")]
    reply = gateway.post("/responses/compact", input=history)
    assert_valid("CompactResource", reply.json())
    *messages, item = reply.json()["output"]
    texts = [message["content"][0]["text"] for message in messages]
    assert texts == ["Count parts.", "How many bolts?", "Thanks."]
    assert item["type"] == "compaction"
    assert changes_of(reply)[0] == "compaction"
    assert gateway.http.get(f"/v1/responses/{reply.json()['id']}").status_code == 404


def test_a_trigger_gets_one_item_and_none_of_the_summary(gateway, upstream):
    upstream.script(SUMMARY)
    with gateway.openai.responses.stream(**MODEL, input=[*HISTORY, TRIGGER]) as stream:
        events = list(stream)
    assert [item.type for item in stream.get_final_response().output] == ["compaction"]
    assert list(dict.fromkeys(event.type for event in events)) == [
        "response.created",
        "response.in_progress",
        "response.output_item.added",
        "response.compaction.compacting",
        "response.output_item.done",
        "response.completed",
    ]


def test_a_summary_is_counted_like_any_other_call(form, serve, upstream):
    gateway = serve(callers={"*": {"token_budget": 100}})
    upstream.script("One two three.", "Four five.")
    reply = form.ask(gateway, reasoning={"effort": "none"})
    usage = (events_of(reply)[-1]["response"] if events_of(reply) else reply.json())["usage"]
    [record] = eventually(lambda: gateway.records)
    assert record.attempts == 1 + form.answers_too
    assert usage["output_tokens"] == record.completion_tokens == (5 if form.answers_too else 3)
    assert usage["input_tokens"] == record.prompt_tokens > 1300
    assert form.ask(gateway).status_code == 429


@pytest.mark.parametrize("resumes_by", ["keeping all", "dropping", "id", "conversation"])
def test_past_the_threshold_the_next_turn_has_the_same_prefix(
    resumes_by, stream, gateway, upstream
):
    settings = {"context_management": OVER_1000, "tools": [flat_tool()], "stream": stream}
    if resumes_by == "conversation":
        settings["conversation"] = gateway.openai.conversations.create().id
    history = [*HISTORY, user("And nuts?")]
    upstream.script(SUMMARY, "Nine nuts.")
    first = checked(gateway.respond(history, **settings))
    assert [item["type"] for item in first["output"]] == ["compaction", "reasoning", "message"]
    assert "And nuts?" not in prompt(upstream, 0)
    assert all(text in prompt(upstream, 1) for text in ("Count parts.", SUMMARY, "And nuts?"))
    assert not any("context_management" in request.body for request in upstream.requests)

    earlier = {"keeping all": history + first["output"], "dropping": first["output"]}
    if resumes_by == "id":
        settings["previous_response_id"] = first["id"]
    second = checked(gateway.respond([*earlier.get(resumes_by, ()), user("More?")], **settings))
    assert [item["type"] for item in second["output"]] == ["reasoning", "message"]
    assert prompt(upstream, 2).startswith(prompt(upstream, 1))


def test_under_the_threshold_nothing_changes(gateway, upstream):
    for management in ([{"type": "compaction"}], [{**OVER_1000[0], "compact_threshold": 2000}]):
        reply = gateway.respond([*HISTORY, user()], context_management=management)
        assert (changes_of(reply), "Seven bolts" in prompt(upstream)) == ([], True)
    assert len(upstream.requests) == 2


def test_a_tool_loop_goes_on_through_compactions_and_its_stored_history_shrinks(gateway, upstream):
    settings = {"context_management": OVER_1000, "tools": [flat_tool()]}
    upstream.answer = lambda request: (
        Reply(f"Summary {len(upstream.requests)}.")
        if "Write that summary" in str(request.body)
        else Reply(tool_calls=[ToolCall("stock", {"part": "bolt"})])
    )
    response = checked(gateway.respond(HISTORY[:2], **settings))
    for _ in range(20):
        result = output_item(response["output"][-1]["call_id"], "bolt " * 1000)
        response = checked(
            gateway.respond([result], previous_response_id=response["id"], **settings)
        )
    assert "Summary 38." in prompt(upstream, -2)
    assert "Summary 40." in prompt(upstream)
    for text in ("Summary", "Count parts.", "How many bolts?"):
        assert prompt(upstream).count(text) == 1
    stored = gateway.openai.responses.input_items.list(response["id"], order="asc")
    assert [item.type for item in stored] == [
        *("message", "message", "compaction", "reasoning", "function_call", "function_call_output")
    ]


def test_an_items_system_message_outlasts_the_next_compaction(gateway, upstream):
    first = checked(gateway.respond([*HISTORY, user("And nuts?")], context_management=OVER_1000))
    second = checked(gateway.respond([*first["output"], TRIGGER]))
    gateway.respond([*first["output"], TRIGGER, *second["output"], user("More?")])
    assert prompt(upstream).count("<conversation_summary>") == 1
    assert all(text in prompt(upstream) for text in ("Count parts.", "And nuts?", "More?"))


def test_an_answer_keeps_its_schema_and_the_summary_has_none(stream, gateway, upstream):
    text = {"format": {"type": "json_schema", "name": "a", "schema": OBJECT}}
    upstream.script(SUMMARY, Reply(""), '{"part": "nut"}')
    reply = gateway.respond(
        [*HISTORY, user()], context_management=OVER_1000, text=text, stream=stream
    )
    output = checked(reply)["output"]
    assert "text" not in upstream.requests[0].body
    assert output[0] == item_in(output)
    assert output[-1]["content"][0]["text"] == '{"part": "nut"}'


def test_the_answer_is_retried_without_a_second_summary(stream, serve, upstream):
    upstream.script(SUMMARY, Reply(status=503, headers={"retry-after": "0"}), "Nine nuts.")
    gateway = serve(max_retries=1)
    reply = gateway.respond([*HISTORY, user()], context_management=OVER_1000, stream=stream)
    assert [item["type"] for item in checked(reply)["output"]] == [
        *("compaction", "reasoning", "message")
    ]
    assert len(upstream.requests) == 3


def test_a_model_that_calls_a_tool_is_asked_again_without_tools(form, gateway, upstream):
    upstream.script(Reply(tool_calls=[ToolCall("stock", {"part": "bolt"})]), SUMMARY)
    output = form.output(gateway, tools=[flat_tool()])
    assert upstream.requests[1].body["tool_choice"] == "none"
    assert not any(item["type"] == "function_call" for item in output)
    gateway.respond(output)
    assert SUMMARY in prompt(upstream)


@pytest.mark.parametrize(
    ("answer", "code"),
    [
        (Reply("There are", finish_reason="length"), "compaction_failed"),
        (Reply("There are", finish_reason="content_filter"), "content_filter"),
        (Reply(" "), "unusable_answer"),
        (Reply("There are seven", fault="cut", after=6), "upstream_"),
        (Reply(status=402), "insufficient_quota"),
    ],
)
def test_a_failed_summary_is_an_error_and_loses_nothing(answer, code, form, gateway, upstream):
    first = checked(gateway.respond(HISTORY))
    upstream.answer = lambda request: answer
    reply = form.ask(gateway, [], previous_response_id=first["id"])
    assert error_in(reply)["code"].startswith(code)
    assert "dsa1." not in reply.text

    upstream.script("Fine.")
    checked(gateway.respond("More?", previous_response_id=first["id"]))
    assert "Seven bolts" in prompt(upstream)


def test_a_stream_that_is_left_during_the_summary_keeps_the_history(gateway, upstream):
    upstream.script(Reply(SUMMARY, fault="stall", after=6))
    with gateway.openai.responses.create(**MODEL, input=[*HISTORY, TRIGGER], stream=True) as events:
        response_id = next(events).response.id
    eventually(lambda: upstream.requests[0].disconnected)
    reply = gateway.respond("More?", previous_response_id=response_id)
    assert changes_of(reply) == []
    assert "Seven bolts" in prompt(upstream)


def test_a_background_response_compacts_too(gateway, upstream):
    upstream.script(SUMMARY, "Nine nuts.")
    reply = gateway.respond(
        [*HISTORY, user()], context_management=OVER_1000, background=True, stream=True
    )
    response = gateway.openai.responses.retrieve(checked(reply)["id"])
    assert (response.output[0].type, response.output_text) == ("compaction", "Nine nuts.")


def test_a_call_that_has_no_result_yet_can_be_compacted(gateway, upstream):
    reply = gateway.respond([user(), call_item("a"), TRIGGER], tools=[flat_tool()])
    reply = gateway.respond([*checked(reply)["output"], output_item("a", "Eleven.")])
    checked(reply)
    assert "Eleven." in prompt(upstream)


def test_an_old_attachment_beside_a_summary_does_not_end_the_conversation(gateway, upstream):
    history = [user([{"type": "input_image", "image_url": PIXEL}]), assistant()]
    output = gateway.post("/responses/compact", input=history).json()["output"]
    reply = gateway.respond([*output, user("More?")], model="deepseek-v4-pro")
    assert (reply.status_code, "unreadable-part" in changes_of(reply)) == (200, True)


@pytest.mark.parametrize("keywords", [{}, {"responses_via_chat": True}, {"profile": "generic"}])
def test_one_of_openais_items_gets_a_note(keywords, serve, upstream):
    theirs = {"type": "compaction", "id": "cmp_1", "encrypted_content": "gAAAAABo"}
    gateway = serve(base_url=upstream.url, **keywords)
    reply = gateway.respond([user("Before."), theirs, user("After.")])
    assert "foreign-compaction" in changes_of(reply)
    assert all(text in prompt(upstream) for text in ("Before.", "can't be read here", "After."))


def ours(content):
    return {"type": "compaction", "encrypted_content": content}


@pytest.mark.parametrize(
    ("body", "code"),
    [
        ({"input": [TRIGGER]}, "invalid_value"),
        ({"input": [user(), TRIGGER, user()]}, "invalid_value"),
        ({"context_management": {"type": "compaction"}}, "invalid_value"),
        ({"context_management": [{**OVER_1000[0], "compact_threshold": "a"}]}, "invalid_value"),
        ({"input": [ours("dsa1.plain.eyJzdW1t")]}, "invalid_encrypted_content"),
        ({"input": [ours("dsa1.plain.e30=")]}, "invalid_encrypted_content"),
        ({"input": [ours("dsa1.plain.é")]}, "invalid_encrypted_content"),
        ({"input": [ours("dsa1.sealed.é")]}, "invalid_encrypted_content"),
    ],
)
def test_bad_input_is_refused_before_any_call(body, code, gateway, upstream):
    reply = gateway.respond(**body)
    assert (reply.status_code, reply.json()["error"]["code"]) == (400, code)
    assert not upstream.requests


def test_a_request_that_would_be_refused_pays_for_no_summary(gateway, upstream):
    question = user([{"type": "input_file", "file_url": "http://127.0.0.1/a.pdf"}])
    reply = gateway.respond([*HISTORY, question], context_management=OVER_1000)
    assert (reply.status_code, len(upstream.requests)) == (400, 0)


def test_an_sdk_is_told_not_to_pay_for_a_summary_again(gateway, upstream):
    upstream.script(SUMMARY, Reply(status=503))
    reply = gateway.respond([*HISTORY, user()], context_management=OVER_1000)
    assert (reply.status_code, reply.headers["x-should-retry"]) == (503, "false")


def test_no_summary_is_made_that_would_save_next_to_nothing(gateway, upstream):
    history = [user(), assistant(), user()]
    gateway.respond(history, instructions="word" * 2000, context_management=OVER_1000)
    assert len(upstream.requests) == 1


def test_a_system_message_beside_the_question_is_sent_once(gateway, upstream):
    history = [*HISTORY, {"role": "developer", "content": "Use metres."}, user()]
    output = checked(gateway.respond(history, context_management=OVER_1000))["output"]
    for earlier in (history, []):
        gateway.respond([*earlier, *output, user("More?")])
        assert prompt(upstream).count("Use metres.") == 1
        assert prompt(upstream).startswith(prompt(upstream, 1).removesuffix("<think>"))


def test_a_forced_search_keeps_its_prefix(serve, upstream):
    upstream.judge = lambda request: None
    gateway = serve(allow_server_tools=True)
    settings = {"tools": [{"type": "web_search"}], "tool_choice": "required"}
    gateway.respond(HISTORY[:2], **settings)
    gateway.post("/responses/compact", input=HISTORY, **settings)
    turn, summary = (request.body for request in upstream.requests)
    assert summary["input"][:3] == turn["input"]
    assert summary.get("reasoning") == turn.get("reasoning")


def test_a_file_in_an_item_may_have_gone_by_the_next_turn(serve, upstream):
    upstream.judge = lambda request: None
    gateway = serve(allow_files=True, before=lambda turn: turn.instruct("Be kind."))
    file = gateway.openai.files.create(file=("a.txt", b"Nuts"), purpose="user_data")
    question = user([{"type": "input_file", "file_id": file.id}])
    output = checked(gateway.respond([*HISTORY, question], context_management=OVER_1000))["output"]
    gateway.openai.files.delete(file.id)
    assert "file-gone" in changes_of(gateway.respond([*output, user("More?")]))
    assert gateway.respond([*output, question]).status_code == 404


def test_the_limit_on_values_holds_for_all_items_together(gateway, upstream):
    def item(summary):
        return ours(pack_plain({"summary": summary, "unknown": [0] * 300_000}))

    assert gateway.respond([item("a")]).status_code == 200
    assert gateway.respond([item("a"), item("b")]).status_code == 413


def test_a_question_that_is_too_large_to_carry_is_compacted_a_turn_later(gateway, upstream):
    upstream.judge = lambda request: None
    question = user([{"type": "input_image", "image_url": PIXEL + "A" * 5_000_000}])
    first = checked(gateway.respond([*HISTORY, question], context_management=OVER_1000))
    assert first["output"][0]["type"] == "reasoning"
    reply = gateway.respond(previous_response_id=first["id"], context_management=OVER_1000)
    assert len(item_in(checked(reply)["output"])["encrypted_content"]) < 1000


def test_the_routes_messages_have_the_same_ids_each_time(gateway):
    replies = [gateway.post("/responses/compact", input=[user(), user()]) for _ in range(2)]
    first, second = ([item["id"] for item in each.json()["output"][:2]] for each in replies)
    assert (first, len(set(first))) == (second, 2)
