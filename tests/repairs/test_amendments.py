"""Requests that DeepSeek refuses, and that are mended from what its error says."""

import base64
import json
import struct
import subprocess
import sys
import zlib
from pathlib import Path

import httpx2
import pytest

from deepseek_asgi import Caller
from deepseek_asgi.testing import Replay, Reply
from tests.support.samples import assistant, call_item, calling, output_item, result, user
from tests.support.servers import changes_of, eventually
from tests.support.shared import shared

RECORDINGS = Path(__file__).parents[1] / "backends/recordings-1/older-repairs/deepseek"
NOTE = "[An image that this model can't read was here.]"


def overflow(prompt):
    return Reply(
        f"This model's maximum context length is 1000 tokens. However, you requested {prompt + 500}"
        f" tokens ({prompt} in the messages, 500 in the completion).",
        status=400,
    )


@pytest.mark.parametrize(
    "refusal",
    [
        overflow(700),
        Reply(
            "maximum context length is 1000 tokens and your request has 700 input tokens",
            status=400,
        ),
        Reply(
            "maximum context length of 1000 tokens. You requested a total of 1200 tokens: "
            "700 tokens from the input messages",
            status=400,
        ),
    ],
    ids=["DeepSeek", "vLLM", "SGLang"],
)
def test_a_cap_that_overflows_is_lowered_to_the_room_that_is_left(
    gateway, upstream, stream, refusal
):
    upstream.script(refusal, "Seven.", refusal, "Seven.", refusal, "Seven.")
    replies = [
        gateway.chat(max_completion_tokens=500, stream=stream),
        gateway.respond(max_output_tokens=500, stream=stream),
        gateway.post("/completions", prompt="1,", max_tokens=500, stream=stream),
    ]
    assert all("Seven." in reply.text and "cap-to-fit" in changes_of(reply) for reply in replies)
    bodies = [request.body for request in upstream.requests]
    assert [body.get("max_tokens") or body["max_output_tokens"] for body in bodies] == [
        500,
        300,
    ] * 3


@pytest.mark.parametrize(
    ("script", "disabled"),
    [([1000], []), ([1200], []), ([700, 800], []), ([700], ["cap-to-fit"])],
    ids=["no room", "too long", "only once", "switched off"],
)
def test_otherwise_the_overflow_is_the_clients(serve, upstream, script, disabled):
    upstream.script(*map(overflow, script))
    error = serve(disabled_repairs=disabled).chat(max_tokens=500).json()["error"]
    assert (error["code"], len(upstream.requests)) == ("context_length_exceeded", len(script))


def test_a_key_that_ends_in_digits_garbles_no_count_and_is_still_hidden(serve, upstream):
    upstream.script(Reply("Key ****1000, or sk-...1000, has 1000 or 21000.", status=400))
    error = serve(api_key="sk-abcdef1000").chat().json()["error"]
    assert error["message"] == "Key ********, or sk-...****, has 1000 or 21000."


def test_an_overflow_that_was_recorded_with_no_second_request_replays_as_it_was(serve):
    [recorded] = [
        recording
        for file in RECORDINGS.glob("*.json")
        if "maximum context" in json.dumps(recording := json.loads(file.read_text()))
    ]
    error = serve(backend=Replay(RECORDINGS)).post("/chat/completions", **recorded["request"])
    assert (error.status_code, error.json()["error"]["code"]) == (400, "context_length_exceeded")


def data_url(kind, content):
    return f"data:image/{kind};base64,{base64.b64encode(content).decode()}"


def png(height):
    def block(name, content):
        checksum = struct.pack(">I", zlib.crc32(name + content))
        return struct.pack(">I", len(content)) + name + content + checksum

    header = block(b"IHDR", struct.pack(">IIBBBBB", 8, height, 8, 0, 0, 0, 0))
    pixels = block(b"IDAT", zlib.compress(bytes(9 * height)))
    return data_url("png", b"\x89PNG\r\n\x1a\n" + header + pixels + block(b"IEND", b""))


GOOD = png(8)
REFUSED = {
    "an SVG": data_url("svg+xml", b"<svg/>"),
    "too tall": png(9000),
    "cut": GOOD[:-40],
    "not base64": GOOD[:40] + "@@" + GOOD[40:],
}


class Seen:
    """A gateway before DeepSeek's own checks of images."""

    def __init__(self, serve, standin, is_chat):
        def by_key(request):
            return Caller(request.headers["authorization"].split()[-1])

        self.gateway = serve(base_url=standin, api_key="unused", auth=by_key)
        self._standin, self._is_chat = standin, is_chat

    def images(self, *urls):
        if self._is_chat:
            return [{"type": "image_url", "image_url": {"url": url}} for url in urls]
        return [{"type": "input_image", "image_url": url} for url in urls]

    def send(self, history, **fields):
        """The reply, and what the upstream was sent for it."""
        httpx2.post(f"{self._standin}/_script", json=[])
        reply = (self.gateway.chat if self._is_chat else self.gateway.respond)(history, **fields)
        return reply, httpx2.get(f"{self._standin}/_seen").json()

    def result_with(self, *urls):
        if self._is_chat:
            return [calling("a"), result("a", self.images(*urls))]
        return [call_item("a"), output_item("a", self.images(*urls))]


@pytest.fixture(params=["chat", "responses"])
def seen(request, serve, standin):
    return Seen(serve, standin, request.param == "chat")


def test_only_the_refused_image_gets_a_note_and_it_is_refused_only_once(seen):
    for name, url in REFUSED.items():
        history = [user(seen.images(GOOD, url, GOOD)), assistant(), user()]
        reply, sent = seen.send(history, stream=True)
        assert [each["status"] for each in sent] == [400, 200], name
        assert "refused-image" in changes_of(reply)
        body = json.dumps(sent[-1]["body"])
        assert (body.count(NOTE), body.count(GOOD)) == (1, 2), name

        reply, [later] = seen.send([*history, assistant(), user()])
        assert "refused-image" in changes_of(reply)
        assert later["prompt"].split(NOTE)[0] == sent[-1]["prompt"].split(NOTE)[0]


def test_what_was_refused_for_one_caller_is_unknown_to_another(seen):
    history = [user(seen.images(REFUSED["cut"])), assistant(), user()]
    assert [len(seen.send(history, key=key)[1]) for key in ("ann", "bob", "ann")] == [2, 2, 1]


def test_an_agent_goes_on_after_results_with_refused_images(seen):
    reply, sent = seen.send([user(), *seen.result_with(*REFUSED.values(), GOOD)])
    assert reply.status_code == 200, reply.text
    body = json.dumps(sent[-1]["body"])
    assert (body.count(NOTE), body.count(GOOD)) == (len(REFUSED), 1)
    [record] = eventually(lambda: seen.gateway.records)
    assert (record.attempts, record.estimated) == (len(sent), False)


def test_the_user_is_told_of_a_new_image_and_the_next_message_works(seen):
    history = [user(seen.images(REFUSED["too tall"]))]
    reply, sent = seen.send(history)
    assert (reply.status_code, len(sent)) == (400, 1)
    assert "unsupported image" in reply.text
    assert seen.send([*history, user("Never mind.")])[0].status_code == 200
    assert seen.send(history)[0].status_code == 400


def test_the_shared_reported_requests_are_all_served(standin, command):
    gateway = command("--store", "memory", DEEPSEEK_BASE_URL=standin)
    arguments = [gateway.origin, standin, shared("cases/requests.jsonl"), "--show", "3"]
    check = [sys.executable, "-B", shared("tools/check_requests.py"), *arguments]
    done = subprocess.run(check, capture_output=True, text=True)
    assert done.stdout.startswith("served faithfully: 13/13"), done.stdout + done.stderr
