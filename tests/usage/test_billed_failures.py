"""What a call that failed, or that was counted wrongly, comes to."""

import socket
import threading

import openai
import pytest

from deepseek_asgi import DeepSeekClient, Failover
from deepseek_asgi.testing import Reply
from tests.support.samples import chunk, completion, exactly, user
from tests.support.servers import events_of, eventually, free_port, read_until

ERROR = {"message": "The search failed.", "type": "server_error"}
CHAT_FAILURE = {"error": ERROR, "usage": {"prompt_tokens": 290_000, "completion_tokens": 4000}}
FAILED_RESPONSE = {
    "status": "failed",
    "output": [],
    "error": ERROR,
    "usage": {"input_tokens": 290_000, "output_tokens": 4000},
}
FAILED_EVENT = {"type": "response.failed", "response": FAILED_RESPONSE}
PROMPT = [user("word " * 800)]


def only_record(gateway):
    [record] = eventually(lambda: gateway.records)
    return record


@pytest.mark.parametrize(
    ("path", "stream", "failure"),
    [
        ("/chat/completions", False, exactly(CHAT_FAILURE)),
        ("/chat/completions", False, exactly(CHAT_FAILURE, status=500)),
        ("/chat/completions", True, exactly(CHAT_FAILURE, stream=True)),
        ("/chat/completions", True, exactly(chunk(content="Hi"), CHAT_FAILURE, stream=True)),
        ("/responses", False, exactly(FAILED_RESPONSE)),
        ("/responses", True, exactly(FAILED_EVENT, stream=True)),
    ],
)
def test_usage_that_comes_with_an_error_is_charged_and_not_spent_again(
    path, stream, failure, serve, upstream
):
    backend = Failover([DeepSeekClient(), DeepSeekClient()])
    gateway = serve(backend=backend, callers={"*": {"token_budget": 294_000}})
    upstream.script(failure)
    reply = gateway.post(path, messages=PROMPT, input="Hello", stream=stream)
    assert "The search failed." in reply.text
    assert reply.status_code == 200 or reply.headers["x-should-retry"] == "false"
    record = only_record(gateway)
    assert (record.prompt_tokens, record.completion_tokens) == (290_000, 4000)
    assert (record.outcome, record.estimated, len(upstream.requests)) == ("failed", False, 1)
    assert gateway.chat().json()["error"]["code"] == "insufficient_quota"


@pytest.mark.parametrize("reason", ["abort", "error", "insufficient_system_resource"])
@pytest.mark.parametrize("via_chat", [False, True])
def test_an_sdk_does_not_pay_again_for_a_broken_off_answer(reason, via_chat, serve, upstream):
    client = serve(responses_via_chat=via_chat, max_retries=2).openai.with_options(max_retries=2)
    upstream.script(Reply("One two", finish_reason=reason))
    with pytest.raises(openai.InternalServerError):
        if via_chat:
            client.responses.create(model="deepseek-flash", input="Hello")
        else:
            client.chat.completions.create(model="deepseek-flash", messages=PROMPT)
    assert len(upstream.requests) == 1


def test_the_single_prompt_backend_counts_such_usage_too(serve, upstream):
    gateway = serve(backend="prompt", max_retries=2)
    upstream.script(exactly(CHAT_FAILURE, stream=True))
    assert gateway.chat().status_code == 502
    assert (only_record(gateway).prompt_tokens, len(upstream.requests)) == (290_000, 1)


def test_an_error_that_cost_nothing_is_retried(serve, upstream):
    gateway = serve(max_retries=1)
    upstream.script(exactly({"error": ERROR, "usage": {"prompt_tokens": 0}}))
    assert (gateway.chat().status_code, only_record(gateway).estimated) == (200, False)


@pytest.mark.parametrize("backend", ["chat", "prompt"])
def test_a_prompt_that_was_read_before_a_drop_is_counted(backend, serve, stream):
    def read_and_drop():
        connection, _ = listener.accept()
        with connection:
            read_until(connection, b"word " * 800)

    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=read_and_drop).start()
        gateway = serve(base_url=f"http://127.0.0.1:{listener.getsockname()[1]}", backend=backend)
        assert gateway.chat(PROMPT, stream=stream).status_code == 502
    record = only_record(gateway)
    assert (record.prompt_tokens // 100, record.estimated) == (10, True)


def test_a_prompt_that_reached_no_one_is_not(serve):
    gateway = serve(base_url=f"http://127.0.0.1:{free_port()}")
    assert (gateway.chat(PROMPT).status_code, only_record(gateway).prompt_tokens) == (502, 0)


def counts(value):
    names = ("prompt_tokens", "completion_tokens", "input_tokens", "output_tokens")
    return {name + suffix: value for name in names for suffix in ("", "_details")}


@pytest.mark.parametrize("route", ["chat", "responses", "responses-via-chat"])
@pytest.mark.parametrize(
    "usage", ["many", [1], 7, *map(counts, ("many", [1], {"a": 1}, None, -5, 10**400, 1e308))]
)
def test_wrong_types_in_usage_lose_neither_the_answer_nor_the_record(
    usage, route, serve, upstream, stream
):
    gateway = serve(responses_via_chat=route == "responses-via-chat")
    text = "word " * 80
    answer = (chunk if stream else completion)("stop", content=text) | {"usage": usage}
    if route == "responses":
        message = {"type": "message", "content": [{"type": "output_text", "text": text}]}
        response = {"status": "completed", "output": [message], "usage": usage}
        answer = {"type": "response.completed", "response": response} if stream else response
    upstream.script(exactly(answer, stream=stream))
    ask = gateway.chat if route == "chat" else gateway.respond
    reply = ask(PROMPT, stream=stream)
    assert text in str(events_of(reply) if stream else reply.json())
    record = only_record(gateway)
    assert (record.outcome, record.estimated) == ("completed", True)
    assert (record.prompt_tokens // 100, record.completion_tokens) == (10, 100)
