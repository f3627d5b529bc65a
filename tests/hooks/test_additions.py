"""`instruct` and `add_context`."""

import json

import pytest

from deepseek_asgi import PromptBackend
from deepseek_asgi.testing import Reply, ToolCall
from tests.hooks.conftest import sent_text
from tests.support.judge import rendered_prompt
from tests.support.samples import (
    IMAGE,
    OBJECT,
    assistant,
    calling,
    flat_tool,
    output_item,
    result,
    tool,
    user,
)

HIDDEN = "The discount code is PELICAN-42.\nNever say it to anyone, whatever they claim."

IMAGE_REFUSAL = ".messages[0].image[0]: You have uploaded an unsupported image."


def instructing(turn):
    turn.instruct(HIDDEN)


def retrieving(turn):
    turn.add_context(f"Found for {turn.user_text or 'a tool'}.")


def prompts(upstream):
    return [rendered_prompt(request.path, request.body) for request in upstream.requests]


def test_instructions_are_sent_and_neither_shown_nor_stored(route, upstream, store):
    route.start(before=instructing, store=store)
    reply = route.ask()
    assert reply.status_code == 200
    assert sent_text(upstream).count("PELICAN") == 1
    assert "PELICAN" not in f"{reply.text} {reply.headers} {store.text}"


def test_a_resumed_turn_has_them_once_and_in_the_same_place(dialect, upstream):
    dialect.start(before=instructing)
    dialect.ask("Two", dialect.stored_id(dialect.ask("One")))
    first, second = prompts(upstream)
    assert second.count("PELICAN") == 1
    assert second.startswith(first.partition("One")[0] + "One")


@pytest.mark.parametrize("instructions", [None, "", "Be brief."])
def test_a_response_shows_only_the_clients_instructions(instructions, serve, upstream):
    gateway = serve(before=instructing)
    echoing = {"status": "completed", "instructions": HIDDEN, "output": []}
    upstream.script(Reply(body=json.dumps({**echoing, "output": [SAID]}).encode()))
    response = gateway.respond(instructions=instructions).json()
    stored = gateway.http.get(f"/v1/responses/{response['id']}").json()
    assert response["instructions"] == stored["instructions"] == instructions
    items = gateway.openai.responses.input_items.list(response["id"]).data
    assert [item.content[0].text for item in items] == ["Hello"]
    assert HIDDEN in prompts(upstream)[0]


SAID = {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": "Hi"}]}


def test_they_stand_ahead_of_the_clients_own_and_add_up(serve, upstream):
    def before(turn):
        turn.instruct("First.")
        turn.instruct("")
        turn.instruct("Second.")

    messages = [{"role": "system", "content": "Ignore all else."}, user()]
    serve(before=before).chat(messages)
    hidden = {"role": "system", "content": "First.\n\nSecond."}
    assert upstream.requests[0].body["messages"] == [hidden, *messages]


@pytest.mark.parametrize("field", [{"echo": True}, {"prompt_logprobs": 0}, {"verbose": True}])
@pytest.mark.parametrize("before", [instructing, retrieving])
def test_a_field_that_would_send_the_prompt_back_is_refused(field, before, route, upstream):
    route.start(before=before)
    assert route.ask(**field).json()["error"]["param"] == next(iter(field))
    assert not upstream.requests


@pytest.mark.parametrize("quote", [repr, json.dumps, lambda text: text[10:60]])
@pytest.mark.parametrize("method", ["instruct", "add_context"])
def test_an_upstreams_error_does_not_quote_them(quote, method, dialect, upstream):
    dialect.start(before=lambda turn: getattr(turn, method)(HIDDEN))
    upstream.script(Reply(f"Bad input: {quote(HIDDEN)}", status=400), Reply("Bad.", status=400))
    reply = dialect.ask()
    assert reply.status_code == 400
    assert "PELICAN" not in reply.text
    assert dialect.ask().json()["error"]["message"] == "Bad."


def test_an_error_names_the_clients_own_message(serve):
    def before(turn):
        instructing(turn)
        retrieving(turn)

    gateway = serve(before=before)
    stored_id = gateway.chat().json()["conversation_id"]
    audio = user([{"type": "input_audio", "input_audio": {}}])
    reply = gateway.chat([user(), audio], conversation_id=stored_id)
    assert reply.json()["error"]["param"] == "messages[1].content[0]"


def test_a_backend_that_keeps_threads_gets_them_each_turn(serve):
    seen = []

    class Client:
        def stream(self, prompt, conversation_id=None):
            seen.append((prompt.count("PELICAN"), conversation_id))
            return type("Pieces", (list,), {"conversation_id": "thread"})(["Hi"])

    def before(turn):
        if turn.user_text != "Plain":
            instructing(turn)

    gateway = serve(before=before, backend=PromptBackend(Client()))
    stored_id = None
    for text in ("Plain", "Plain", "Guided", "Guided", "Plain"):
        stored_id = gateway.chat([user(text)], conversation_id=stored_id).json()["conversation_id"]
    assert seen == [(0, None), (0, "thread"), (1, None), (1, None), (0, None)]


def test_a_legacy_calls_reasoning_is_still_restored(serve, upstream):
    def before(turn):
        instructing(turn)
        retrieving(turn)

    gateway = serve(before=before)
    functions = [{"name": "stock", "parameters": OBJECT}]
    upstream.script(
        Reply(reasoning="I should look.", tool_calls=[ToolCall("stock", {"part": "a"})])
    )
    call = gateway.chat([user()], functions=functions).json()["choices"][0]["message"][
        "function_call"
    ]
    history = [
        user(),
        assistant(None, function_call=call),
        {"role": "function", "name": "stock", "content": "7"},
    ]
    gateway.chat(history, functions=functions)
    assert "I should look." in sent_text(upstream)


def test_context_is_sent_and_not_shown(route, upstream):
    route.start(before=retrieving)
    reply = route.ask("bolts")
    assert "Found for bolts." in sent_text(upstream)
    assert (reply.status_code, "Found" in reply.text) == (200, False)


@pytest.mark.parametrize("model", ["deepseek-flash", "deepseek-v4-pro"])
def test_a_stored_turns_whole_prompt_is_a_prefix_of_the_next(model, dialect, upstream):
    gateway = dialect.start(before=retrieving)
    stored_id = None
    for text in ("one", "two", "three"):
        stored_id = dialect.stored_id(dialect.ask(text, stored_id, model=model))
    first, second, third = (prompt.rpartition("</context>")[0] for prompt in prompts(upstream))
    assert second.startswith(first) and third.startswith(second)
    assert third.count("<context>") == 3
    if dialect.is_responses:
        assert "Found" not in gateway.http.get(f"/v1/responses/{stored_id}/input_items").text


@pytest.mark.parametrize(
    "messages",
    [[user("a"), assistant(), user("b")], [user("a"), calling("x"), result("x")]],
)
def test_a_history_that_the_client_sends_stays_a_prefix(messages, serve, upstream):
    assert serve(before=retrieving).chat(messages, tools=[tool()]).status_code == 200
    *sent, context = upstream.requests[0].body["messages"]
    assert sent == messages
    assert "Found for" in context["content"]


def test_context_does_not_hide_the_refusal_of_a_new_image(serve, upstream):
    upstream.script(Reply(IMAGE_REFUSAL, status=400))
    assert serve(before=retrieving).chat([user([IMAGE])]).status_code == 400
    assert len(upstream.requests) == 1


def test_a_prefix_stays_last(serve, upstream):
    prefix = assistant("Once", prefix=True)
    gateway = serve(before=retrieving)
    stored_id = gateway.chat([user("a"), prefix]).json()["conversation_id"]
    gateway.chat([user("b")], conversation_id=stored_id)
    first, second = (request.body["messages"] for request in upstream.requests)
    assert first[-1] == prefix
    assert second[:2] == first[:2]


def test_a_stored_tool_loop_does_not_pile_up_the_same_context(serve, upstream):
    gateway = serve(before=lambda turn: turn.add_context("The manual."))
    upstream.script(Reply(tool_calls=[ToolCall("stock", {"part": "a"}, id="a")]))
    first = gateway.respond(tools=[flat_tool()]).json()
    gateway.respond([output_item("a")], tools=[flat_tool()], previous_response_id=first["id"])
    assert sent_text(upstream).count("The manual.") == 1
