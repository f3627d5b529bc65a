"""What vLLM, SGLang, llama.cpp and OpenRouter say differently from DeepSeek."""

import hashlib
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from deepseek_asgi import DeepSeekClient, Failover
from deepseek_asgi.testing import Reply, Simulator
from tests.support.responses import checked
from tests.support.samples import call, calling, chunk, completion, exactly, result, tool, user
from tests.support.servers import TIMEOUT, changes_of, events_of, eventually

OVERFLOW = "context_length_exceeded"
FLAGGED = {"reasons": ["violence"], "flagged_input": "..."}


@pytest.fixture
def spare():
    with Simulator() as simulator:
        yield simulator


@pytest.mark.parametrize("place", ["status", "whole", "streamed"])
@pytest.mark.parametrize(
    ("error", "code"),
    [
        ({"code": 403, "message": "Your input was flagged for violence."}, "content_filter"),
        ({"code": 403, "message": "Moderated.", "metadata": FLAGGED}, "content_filter"),
        ({"code": 400, "message": "No such grammar.", "type": "BadRequestError"}, None),
        ({"code": "400", "message": "No such grammar."}, "400"),
        ({"code": 400, "message": "This endpoint's maximum context length is 9 tokens."}, OVERFLOW),
        (
            {"code": 400, "message": "The input is longer than the model's context length."},
            OVERFLOW,
        ),
        ({"code": 400, "message": "It is longer than the maximum model length of 9."}, OVERFLOW),
        ({"code": 400, "message": "Too long.", "type": "exceed_context_size_error"}, OVERFLOW),
        ({"code": 502, "message": "Failed.", "metadata": {"raw": f"{OVERFLOW}!"}}, OVERFLOW),
        ({"code": 500, "message": "Failed to parse tool call arguments: x"}, "invalid_value"),
    ],
)
def test_an_error_about_one_request_is_that_callers(error, code, place, serve, upstream, spare):
    servers = [DeepSeekClient("k", each.url, profile="generic") for each in (upstream, spare)]
    gateway = serve(backend=Failover(servers))
    status = int(error["code"]) if place == "status" else 200
    upstream.script(exactly({"error": error}, status=status, stream=place == "streamed"))
    reply = gateway.chat(stream=place == "streamed")
    said = reply.json()["error"]
    assert (reply.status_code, said["code"]) == (400, code)
    assert said["message"].startswith(error["message"])
    assert (OVERFLOW in said["message"]) == (code == OVERFLOW)
    assert gateway.chat().status_code == 200
    assert (len(upstream.requests), len(spare.requests)) == (2, 0)


def test_an_error_in_a_whole_replys_choice_is_read_too(serve, upstream):
    failed = completion("error", content="")
    failed["choices"][0]["error"] = {"code": 403, "message": "Your input was flagged."}
    upstream.script(exactly(failed))
    assert serve(profile="generic").chat().json()["error"]["code"] == "content_filter"


def test_any_other_403_is_still_the_accounts(gateway, upstream):
    upstream.script(exactly({"error": {"code": 403, "message": "Key disabled."}}, status=403))
    assert gateway.chat().json()["error"]["code"] == "upstream_forbidden"


@pytest.mark.parametrize("reason", ["abort", "error"])
def test_an_aborted_answer_is_an_error_and_is_not_stored(reason, gateway, upstream, stream):
    upstream.script(Reply("One two", finish_reason=reason))
    reply = gateway.chat(stream=stream)
    assert "error" in (events_of(reply)[-1] if stream else reply.json())
    assert "conversation_id" not in reply.text


@pytest.mark.parametrize("ends_with_headers", [False, True])
@pytest.mark.parametrize(("name", "connections"), [("llama.cpp", 2), ("uvicorn", 1)])
def test_a_streams_connection_is_kept_unless_the_server_is_known_to_close_it(
    name, connections, ends_with_headers, serve, stack
):
    opening = f"data: {json.dumps(chunk(content='Hi'))}\n\n"
    ending = f"data: {json.dumps(chunk('stop'))}\n\ndata: [DONE]\n\n"
    head = (
        f"HTTP/1.1 200 OK\r\nserver: {name}\r\ncontent-type: text/event-stream\r\n"
        f"content-length: {len(opening + ending)}\r\n\r\n"
    )
    clients, may_end = set(), threading.Semaphore(0)

    class Handler(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"

        def do_POST(self):
            clients.add(self.client_address)
            self.rfile.read(int(self.headers["content-length"]))
            if ends_with_headers:
                self.wfile.write((head + opening + ending).encode())
            else:
                self.wfile.write((head + opening).encode())
                may_end.acquire(timeout=TIMEOUT)
                self.wfile.write(ending.encode())

    server = stack.enter_context(ThreadingHTTPServer(("127.0.0.1", 0), Handler))
    threading.Thread(target=server.serve_forever, args=[0.01]).start()
    stack.callback(server.shutdown)
    gateway = serve(base_url=f"http://127.0.0.1:{server.server_port}", profile="generic")
    for _ in range(2):
        chunks = gateway.sdk_chat(stream=True)
        may_end.release()
        assert list(chunks)[-1].choices[0].finish_reason == "stop"
    assert len(clients) == connections


def thinking_call(stream):
    if not stream:
        return exactly(completion("tool_calls", reasoning="Look here.", tool_calls=[call("c1")]))
    calls = [call("c1") | {"index": 0}]
    pieces = [chunk(role="assistant", reasoning="Look"), chunk(reasoning=" here.")]
    return exactly(*pieces, chunk("tool_calls", tool_calls=calls), stream=True)


def test_reasoning_is_reasoning_content_for_the_client_and_the_memory(gateway, upstream, stream):
    upstream.script(thinking_call(stream))
    message, _ = gateway.turn(stream, [user()], tools=[tool()])
    assert message.reasoning_content == message.reasoning == "Look here."
    gateway.chat([user(), calling("c1", reasoning=None), result("c1")], tools=[tool()])
    assert upstream.requests[1].body["messages"][1]["reasoning_content"] == "Look here."


def test_reasoning_counts_in_an_estimate(serve, upstream, stream):
    gateway = serve(profile="generic")
    answer = chunk if stream else completion
    upstream.script(exactly(answer("length", reasoning="word " * 800), stream=stream))
    gateway.chat(stream=stream)
    [record] = eventually(lambda: gateway.records)
    assert (record.completion_tokens, record.estimated) == (1000, True)


def test_an_unknown_field_is_sent_once_and_stored_whole(gateway, upstream):
    pieces = [chunk(note=text, marks=[text]) for text in "aé七"]
    upstream.script(exactly(*pieces, chunk("stop", content="Hi"), stream=True))
    *chunks, last, _ = events_of(gateway.chat(stream=True))
    assert [each["choices"][0]["delta"]["marks"] for each in chunks] == [["a"], ["é"], ["七"]]
    gateway.chat(conversation_id=last["conversation_id"])
    stored = upstream.requests[1].body["messages"][1]
    assert (stored["note"], stored["marks"]) == ("aé七", ["a", "é", "七"])


@pytest.mark.parametrize(
    "fields",
    [
        {"thinking": {"type": "disabled"}},
        {"thinking": False},
        {"reasoning_effort": "none"},
        {"model": "deepseek-chat"},
    ],
)
def test_thinking_off_reaches_a_spare(fields, serve, upstream, spare):
    servers = [DeepSeekClient(), DeepSeekClient("k", spare.url, profile="generic")]
    upstream.script(Reply(status=503))
    reply = serve(backend=Failover(servers)).chat(chat_template_kwargs={"own": 1}, **fields)
    sent = spare.requests[0].body
    assert sent["chat_template_kwargs"] == {"own": 1, "thinking": False, "enable_thinking": False}
    assert (sent["reasoning"], "thinking-off" in changes_of(reply)) == ({"enabled": False}, True)
    assert upstream.requests[0].body["chat_template_kwargs"] == {"own": 1}


@pytest.mark.parametrize(
    "fields", [{}, {"thinking": False, "chat_template_kwargs": {"thinking": True}}]
)
def test_no_switch_is_added_unasked_or_over_the_clients_own(fields, serve, spare):
    serve(base_url=spare.url, profile="generic").chat(**fields)
    assert spare.requests[0].body.get("chat_template_kwargs") == fields.get("chat_template_kwargs")


@pytest.mark.parametrize("field", ["user", "safety_identifier"])
def test_no_route_sends_an_address_to_deepseek(field, gateway, upstream):
    named = {field: "ann@example.com"}
    assert checked(gateway.respond(**named))[field] == "ann@example.com"
    gateway.post("/completions", prompt="1,", **named)
    gateway.chat(user_id="own", **named)
    hashed = hashlib.sha256(b"ann@example.com").hexdigest()
    assert [request.body[field] for request in upstream.requests] == [hashed] * 3
