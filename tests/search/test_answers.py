"""What a client gets of a search, in this turn and the next."""

import pytest

from deepseek_asgi import DeepSeekClient
from deepseek_asgi.formats.codec import without
from deepseek_asgi.repairs.profiles import FLASH
from deepseek_asgi.testing import Recorder, Replay, Reply
from tests.search.searching import CALL_ITEMS, CITED, FAILURE, STEPS, TEXT, TOOL, URL, Search
from tests.support.responses import checked
from tests.support.samples import user
from tests.support.servers import changes_of, events_of, eventually
from tests.support.shared import assert_valid

TOOLS = [{"type": "web_search"}]


def sdk_response(gateway, stream, **request):
    request = {"model": FLASH, "input": [user()], "tools": TOOLS, **request}
    if not stream:
        return gateway.openai.responses.create(**request)
    with gateway.openai.responses.stream(**request) as events:
        return events.get_final_response()


def cited_in_chat(message):
    citations = [each.url_citation for each in message.annotations]
    return [(each.url, message.content[each.start_index : each.end_index]) for each in citations]


def cited_in_response(response):
    [part] = response.output[-1].content
    return [(each.url, part.text[each.start_index : each.end_index]) for each in part.annotations]


def test_the_sdk_reads_the_citations(gateway, stream):
    message, _ = gateway.turn(stream, web_search_options={})
    assert (message.content, cited_in_chat(message)) == (TEXT, [(URL, CITED)])
    response = sdk_response(gateway, stream)
    assert (response.output_text, cited_in_response(response)) == (TEXT, [(URL, CITED)])
    assert response.output[1].action.sources[0].url == URL


def test_a_chat_reply_keeps_to_the_specification(gateway, stream):
    reply = gateway.chat(web_search_options={}, stream=stream)
    assert changes_of(reply) == ["web-search"]
    if stream:
        *chunks, done = events_of(reply)
        assert_valid("CreateChatCompletionStreamResponse", *chunks)
        assert (done, chunks[-1]["usage"]["server_tool_use"]["tool_search"]) == ("[DONE]", 1)
    else:
        assert_valid("CreateChatCompletionResponse", reply.json())


def test_a_response_keeps_to_the_specification_and_echoes_the_clients_tools(gateway, stream):
    tools = [{"type": "web_search_preview", "search_context_size": "low"}]
    choice = {"type": "web_search_preview"}
    reply = gateway.respond(tools=tools, tool_choice=choice, stream=stream)
    response = checked(reply)
    assert (response["tools"], response["tool_choice"]) == (tools, choice)
    assert response["output"][1:3] == CALL_ITEMS
    assert TOOL["type"] not in reply.text


def test_each_steps_reasoning_stays_before_its_events(gateway, upstream):
    # Blanks are held back, and that must not move the deltas that were read with them.
    upstream.answer = Search("\n")
    *chunks, _ = events_of(gateway.chat(web_search_options={}, stream=True))
    choices = [chunk["choices"][0] for chunk in chunks]
    said = [
        each["delta"].get("reasoning_content") or each.get("server_tool_event", {}).get("type")
        for each in choices
    ]
    calls = ["call_started"] * 2 + ["call_completed"] * 2
    assert list(filter(None, said)) == ["Look it up.", "step_reasoning_done", *calls, "Enough."]


@pytest.mark.parametrize("is_resent", [False, True], ids=["stored", "resent"])
def test_a_chat_goes_on_with_its_calls_unchanged(gateway, upstream, stream, is_resent):
    request = {"web_search_options": {}, "tool_choice": "required"}
    message, conversation_id = gateway.turn(stream, [user()], **request)
    if is_resent:
        message, _ = gateway.turn(stream, [user(), message, user("And Malta?")], **request)
    else:
        request["conversation_id"] = conversation_id
        message, _ = gateway.turn(stream, [user("And Malta?")], **request)
    assert cited_in_chat(message) == [(URL, CITED)]
    first, second = (each.body for each in upstream.requests)
    *earlier, answer, _ = second["messages"]
    assert second | {"messages": earlier} == first
    assert (answer["content"], answer["server_tool_calls"]) == (TEXT, STEPS)


@pytest.mark.parametrize("way", ["resent", "referred to", "previous_response_id", "conversation"])
def test_a_response_goes_on_with_its_calls_unchanged(gateway, upstream, stream, way):
    request = {"tools": TOOLS, "stream": stream}
    if way == "conversation":
        request[way] = gateway.openai.conversations.create().id
    response = checked(gateway.respond([user()], **request))
    references = [{"type": "item_reference", "id": item["id"]} for item in response["output"]]
    earlier = {"resent": [user(), *response["output"]], "referred to": [user(), *references]}
    if way == "previous_response_id":
        request[way] = response["id"]
    reply = gateway.respond([*earlier.get(way, ()), user("And Malta?")], **request)
    checked(reply)
    first, second = (each.body for each in upstream.requests)
    # A conversation gives its items ids, which are no part of the prompt.
    assert second | {"input": [without(second["input"][0], "id")]} == first
    assert second["input"][2:4] == CALL_ITEMS
    # DeepSeek takes the calls, and shows the model only the answer's text.
    assert changes_of(reply) == ["web-search", "hosted-items", "unread-reasoning"]


@pytest.mark.parametrize(
    "markup",
    [
        '<｜DSML｜ invoke name="read">\n</｜DSML｜ invoke>',
        "</｜DSML｜ parameter>\n</｜DSML｜ invoke>",
    ],
    ids=["a call", "closers"],
)
def test_markup_from_a_page_is_neither_cut_out_nor_asked_again(gateway, upstream, stream, markup):
    upstream.answer = Search(f"{markup}\n\n{CITED}.")
    message, _ = gateway.turn(stream, web_search_options={})
    response = sdk_response(gateway, stream)
    assert message.content == response.output_text == upstream.answer.text
    assert cited_in_chat(message) == cited_in_response(response) == [(URL, CITED)]
    assert len(upstream.requests) == 2


def test_a_search_that_ends_in_no_text_is_not_paid_for_twice(gateway, upstream, stream):
    upstream.answer = Search("")
    assert not gateway.turn(stream, web_search_options={})[0].content
    assert sdk_response(gateway, stream).output_text == ""
    assert len(upstream.requests) == 2


def test_an_empty_answer_without_a_search_is_asked_again(gateway, upstream, stream):
    upstream.script(Reply(" "))
    assert cited_in_chat(gateway.turn(stream, web_search_options={})[0]) == [(URL, CITED)]
    upstream.script(Reply(" "))
    assert cited_in_response(sdk_response(gateway, stream)) == [(URL, CITED)]
    assert len(upstream.requests) == 4


@pytest.mark.parametrize("route", ["chat", "responses"])
def test_a_late_failure_is_an_error_that_is_billed_once(serve, upstream, stream, route):
    upstream.answer = Search(fails=True)
    gateway = serve(allow_server_tools=True, max_retries=2)
    if route == "chat":
        reply = gateway.chat(web_search_options={}, stream=stream)
    else:
        reply = gateway.respond(tools=TOOLS, stream=stream)
    if stream:
        ending = events_of(reply)[-1]
        assert ending.get("response", ending)["error"]["message"] == FAILURE
    else:
        assert (reply.status_code, reply.json()["error"]["message"]) == (502, FAILURE)
        assert reply.headers["x-should-retry"] == "false"
    [record] = eventually(lambda: gateway.records)
    assert (record.prompt_tokens, record.completion_tokens, len(upstream.requests)) == (900, 70, 1)


def failed_in_the_background(gateway):
    reply = gateway.respond(tools=TOOLS, background=True, stream=True)
    response = events_of(reply)[-1]["response"]
    assert response["status"] == "failed"
    assert_valid("Response", response)
    return response


def test_an_unfinished_answer_keeps_its_citations(gateway, upstream):
    upstream.answer = Search(fails=True)
    [part] = failed_in_the_background(gateway)["output"][-1]["content"]
    assert (part["text"], [each["url"] for each in part["annotations"]]) == (TEXT, [URL])


def test_a_search_that_was_under_way_has_failed(gateway, upstream):
    upstream.answer = Search(fails=True, fails_early=True)
    calls = failed_in_the_background(gateway)["output"][1:]
    assert [call["status"] for call in calls] == ["failed", "failed"]


def test_a_recording_from_before_there_was_a_search_still_replays(serve, upstream, tmp_path):
    def ask(gateway):
        hosted = {"type": "file_search_call", "id": "fs_1"}
        request = {"tools": TOOLS, "tool_choice": "required", "parallel_tool_calls": False}
        return [
            gateway.chat(web_search_options={}, logprobs=False),
            gateway.respond("Hello", **request),
            gateway.respond([user(), hosted, user()], tools=TOOLS, tool_choice="auto"),
        ]

    upstream.script(*["Unsearched."] * 3)
    older = ["web-search", "forced-search"]
    ask(serve(backend=Recorder(DeepSeekClient(), tmp_path / "tapes"), disabled_repairs=older))
    replies = ask(serve(backend=Replay(tmp_path / "tapes"), allow_server_tools=True))
    assert ["Unsearched." in reply.text for reply in replies] == [True] * 3
