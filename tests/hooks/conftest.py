"""One way to ask in every format, whole or streamed."""

import json

import pytest

from tests.support.samples import user
from tests.support.servers import events_of


class Route:
    def __init__(self, name, stream, serve):
        self.name, self.stream, self._serve = name, stream, serve
        self.is_responses = name in ("responses", "via-chat")

    def start(self, **keywords):
        self.gateway = self._serve(responses_via_chat=self.name == "via-chat", **keywords)
        return self.gateway

    def ask(self, text="Hello", stored_id=None, **body):
        body["stream"] = self.stream
        if self.name == "completions":
            return self.gateway.post("/completions", prompt=text, **body)
        if self.is_responses:
            return self.gateway.respond(text, previous_response_id=stored_id, **body)
        return self.gateway.chat([user(text)], conversation_id=stored_id, **body)

    def stored_id(self, reply):
        objects = [each for each in events_of(reply) if each != "[DONE]"] or [reply.json()]
        last = objects[-1].get("response", objects[-1])
        return (last["store"] and last["id"]) if self.is_responses else last["conversation_id"]

    def error_of(self, reply):
        """The error in a reply, or the one that ends its stream."""
        objects = [reply.json()] if reply.status_code != 200 else events_of(reply)
        [error] = [each["error"] for each in objects if each != "[DONE]" and each.get("error")]
        return error


@pytest.fixture(params=["chat", "responses", "via-chat", "completions"])
def route(request, stream, serve):
    return Route(request.param, stream, serve)


@pytest.fixture(params=["chat", "responses", "via-chat"])
def dialect(request, stream, serve):
    """The same, for the formats that have a history."""
    return Route(request.param, stream, serve)


@pytest.fixture
def store():
    """A memory store whose `text` is all that was ever written to it."""
    from deepseek_asgi import MemoryStore

    class Watched(MemoryStore):
        text = ""

        async def put(self, caller_id, entries, ttl):
            self.text += b"".join(entries.values()).decode(errors="replace")
            await super().put(caller_id, entries, ttl)

    return Watched()


def sent_text(upstream, position=-1):
    return json.dumps(upstream.requests[position].body, ensure_ascii=False)
