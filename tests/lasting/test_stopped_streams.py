"""An ordinary stream whose client leaves."""

import time

import pytest

from deepseek_asgi import Gateway, GatewayError
from deepseek_asgi.testing import Reply
from tests.lasting.conftest import (
    STALLED,
    WORDS,
    as_owner,
    ended,
    is_text,
    leave_in_mid_answer,
    read_events,
    text_of,
)
from tests.support.responses import checked
from tests.support.samples import user
from tests.support.servers import eventually, read_until
from tests.support.shared import assert_valid


def item_ids(events):
    return [e["item"]["id"] for e in events if e["type"] == "response.output_item.added"]


@pytest.mark.usefixtures("steady_clock")
def test_its_ids_work_at_once_in_the_next_turn_on_another_replica(replica, upstream):
    one, other = replica(), replica()
    upstream.script(STALLED)
    events = leave_in_mid_answer(one)
    references = [{"type": "item_reference", "id": each} for each in item_ids(events)]
    checked(other.respond([user("Hello"), *references, user("Go on")]))
    _, reasoning, message, _ = upstream.requests[-1].body["input"]
    assert reasoning["content"][0]["text"] == "Think first."
    assert WORDS.startswith(message["content"][0]["text"] or "nothing")
    eventually(lambda: upstream.requests[0].disconnected)

    response = ended(other, events[0]["response"]["id"])
    assert_valid("Response", response)
    assert (response["status"], response["store"]) == ("cancelled", True)
    checked(other.respond("Go on", previous_response_id=response["id"]))
    assert upstream.requests[-1].body == upstream.requests[-2].body
    assert [record.outcome for record in eventually(lambda: one.records)] == ["cancelled"]


@pytest.mark.parametrize("via_chat", [False, True])
@pytest.mark.parametrize("count", range(1, 13))
def test_wherever_it_is_stopped_the_next_turn_is_one_that_deepseek_takes(
    serve, upstream, count, via_chat
):
    gateway = serve(responses_via_chat=via_chat)
    upstream.script(Reply("One two three", reasoning="Think first.", pace=0.05))
    request = {
        "model": "deepseek-flash",
        "input": "Hi",
        "stream": True,
        "reasoning": {"summary": "auto"},
    }
    events = read_events(
        gateway, "POST", "/responses", lambda event: event["sequence_number"] >= count, json=request
    )
    assert_valid("Response", ended(gateway, events[0]["response"]["id"]))
    checked(gateway.respond([user(), *({"id": each} for each in item_ids(events)), user()]))


def test_in_a_conversation_the_question_and_what_was_written_stay(gateway, upstream):
    conversation = gateway.openai.conversations.create().id
    upstream.script(STALLED)
    events = leave_in_mid_answer(gateway, conversation=conversation)
    response = ended(gateway, events[0]["response"]["id"])
    question, _, answer = gateway.openai.conversations.items.list(conversation, order="asc")
    assert question.content[0].text == "Hello"
    assert (answer.content[0].text, answer.status) == (text_of(response), "incomplete")


def object_to_all(turn, answer):
    raise GatewayError(403, "No.")


@pytest.mark.parametrize("store", ["memory"], indirect=True)
@pytest.mark.parametrize("why_not", ["store-false", "objection", "chat"])
def test_nothing_is_stored_if_it_must_not_be(replica, upstream, store, why_not):
    gateway = replica(after=object_to_all if why_not == "objection" else None)
    upstream.script(STALLED)
    if why_not == "chat":
        with gateway.open_socket(gateway.openai.api_key, stream=True) as connection:
            read_until(connection, b"word0")
    else:
        leave_in_mid_answer(gateway, store=why_not != "store-false")
    eventually(lambda: gateway.records)
    assert "Hello" not in str(as_owner(store, "export"))


async def test_closing_an_in_process_stream_stores_it_too(upstream):
    upstream.script(STALLED)
    async with Gateway() as gateway:
        responses = gateway.openai("ann").responses
        async with await responses.create(
            model="deepseek-flash", input="Hi", stream=True
        ) as stream:
            created = await anext(stream)
        assert (await responses.retrieve(created.response.id)).status == "cancelled"


def slowly(turn, answer):
    # Longer than the wait for an id that no replica has announced.
    time.sleep(1 if answer.outcome == "cancelled" else 0)


@pytest.mark.parametrize("after", [None, slowly])
@pytest.mark.usefixtures("steady_clock")
def test_the_next_turn_of_a_conversation_sees_it(replica, upstream, after):
    one, other = replica(after=after), replica()
    conversation = one.openai.conversations.create().id
    upstream.script(STALLED)
    leave_in_mid_answer(one, "First", conversation=conversation)
    checked(other.respond("Second", conversation=conversation))
    first, _, partial, second = upstream.requests[-1].body["input"]
    assert (first["content"], partial["status"], second["content"]) == (
        "First",
        "incomplete",
        "Second",
    )


def test_it_keeps_its_place_ahead_of_a_turn_that_ended_sooner(gateway, upstream):
    conversation = gateway.openai.conversations.create().id
    upstream.script(STALLED)

    def ask_meanwhile(event):
        return is_text(event) and checked(gateway.respond("Second", conversation=conversation))

    request = {
        "model": "deepseek-flash",
        "input": "First",
        "stream": True,
        "conversation": conversation,
    }
    events = read_events(gateway, "POST", "/responses", ask_meanwhile, json=request)
    ended(gateway, events[0]["response"]["id"])
    items = gateway.openai.conversations.items.list(conversation, order="asc")
    questions = [item.content[0].text for item in items if getattr(item, "role", "") == "user"]
    assert questions == ["First", "Second"]


@pytest.mark.parametrize("use", ["previous", "reference", "get", "delete"])
@pytest.mark.usefixtures("steady_clock")
def test_its_ids_work_at_once_behind_a_slow_hook(serve, upstream, use):
    gateway = serve(after=slowly)
    upstream.script(STALLED)
    events = leave_in_mid_answer(gateway)
    response_id = events[0]["response"]["id"]
    path = f"/v1/responses/{response_id}"
    match use:
        case "previous":
            checked(gateway.respond(previous_response_id=response_id))
        case "reference":
            checked(gateway.respond([user(), {"id": item_ids(events)[-1]}, user()]))
        case "get":
            assert gateway.http.get(path).json()["status"] == "cancelled"
        case "delete":
            assert [gateway.http.delete(path).status_code, gateway.http.get(path).status_code] == [
                200,
                404,
            ]
