"""A backend that is written as docs/architecture.md says, and has only what it must."""

import asyncio
import json
from contextlib import aclosing

import pytest

from deepseek_asgi import allow_anyone, create_app
from deepseek_asgi.backends.base import Backend, UpstreamResponse
from deepseek_asgi.errors import RetryableError
from deepseek_asgi.pipeline import holding, retry
from deepseek_asgi.repairs.answers import request_info
from deepseek_asgi.repairs.profiles import DEEPSEEK
from tests.long_histories.conftest import HISTORY, item_in
from tests.support.samples import call, chunk, completion, tool
from tests.support.servers import ASK, TIMEOUT, events_of


class Scripted(Backend):
    """Each answer is a list of batches, in which an exception is raised."""

    profile = DEEPSEEK
    formats = frozenset({"chat"})
    responses_via_chat = True
    max_retries = 1

    def __init__(self, *answers):
        self.answers = list(answers)

    def send(self, request):
        response = UpstreamResponse()
        response.batches = self._batches(self.answers.pop(0))
        return response

    async def _batches(self, answer):
        for batch in answer:
            if isinstance(batch, BaseException):
                raise batch
            yield batch


def test_its_model_list_is_asked_for_again_after_a_passing_failure(serve, monkeypatch):
    monkeypatch.setattr(retry, "FIRST_DELAY", 0)
    backend = Scripted([RetryableError(503, "Busy.")], [[{"data": [{"id": "mine"}]}]])
    assert "mine" in [model.id for model in serve(backend=backend).openai.models.list()]


def test_it_has_no_secret_to_seal_a_summary_with(serve):
    gateway = serve(backend=Scripted([[completion(content="Seven bolts.")]]))
    item = item_in(gateway.post("/responses/compact", input=HISTORY).json()["output"])
    assert item["encrypted_content"].startswith("dsa1.plain.")


def test_a_call_that_ends_just_as_its_holding_does_is_sent_once(serve, monkeypatch):
    monkeypatch.setattr(holding, "HOLD_SECONDS", 0)
    monkeypatch.setattr(request_info, "VALIDATION_SECONDS", TIMEOUT)
    begun = chunk(tool_calls=[{"index": 0, **call("a", arguments='{"arguments": ')}])
    rest = chunk(tool_calls=[{"index": 0, "function": {"arguments": '{"part": "bolt"}}'}}])
    backend = Scripted([[begun], [rest, chunk("tool_calls")]])
    *chunks, done = events_of(serve(backend=backend).chat(tools=[tool()], stream=True))
    deltas = [choice["delta"] for each in chunks for choice in each["choices"]]
    pieces = [piece["function"] for delta in deltas for piece in delta.get("tool_calls", ())]
    assert json.loads("".join(piece["arguments"] for piece in pieces)) == {"part": "bolt"}
    assert done == "[DONE]"


async def test_a_read_that_is_cancelled_while_a_call_is_held_lets_no_call_out():
    begun = chunk(tool_calls=[{"index": 0, **call("a", arguments='{"arguments": ')}])
    records = []

    async def on_usage(record):
        records.append(record)

    # As when an event loop ends, and cancels all its tasks.
    backend = Scripted([[begun], asyncio.CancelledError()])
    app = create_app(auth=allow_anyone, backend=backend, on_usage=on_usage)
    sent = []
    body = {"model": "deepseek-flash", "messages": ASK, "tools": [tool()], "stream": True}
    received = asyncio.Queue()
    received.put_nowait({"type": "http.request", "body": json.dumps(body).encode()})

    async def send(message):
        sent.append(message.get("body", b""))

    scope = {"type": "http", "method": "POST", "path": "/v1/chat/completions", "headers": []}
    async with aclosing(app):
        with pytest.raises(asyncio.CancelledError):
            await app({**scope, "query_string": b""}, received.get, send)
    assert b"tool_calls" not in b"".join(sent)
    assert [record.error for record in records] == ["cancelled"]
