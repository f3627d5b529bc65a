import json
from typing import NamedTuple

import pytest

from deepseek_asgi.formats.content import text_of
from deepseek_asgi.repairs.answers.table import ANSWER_RULES
from tests.answers.cases import chat_request, responses_request
from tests.support.responses import checked
from tests.support.servers import events_of, eventually
from tests.support.shared import assert_valid

NAMES = {rule.name for rule in ANSWER_RULES}


class Answer(NamedTuple):
    text: str
    calls: tuple
    reasoning: str
    stored_id: str


class Route:
    """One of the ways to an answer: a format, whole or streamed, through a real server."""

    def __init__(self, serve, name, stream):
        self.is_chat, self.stream = name == "chat", stream
        self.start = lambda **keywords: serve(responses_via_chat=name == "via-chat", **keywords)
        self.gateway = self.start()

    def send(self, case, **fields):
        if self.is_chat:
            return self.gateway.chat(stream=self.stream, **chat_request(case) | fields)
        return self.gateway.respond(stream=self.stream, **responses_request(case) | fields)

    def ask(self, case, **fields):
        reply = self.send(case, **fields)
        return self._chat_answer(reply) if self.is_chat else _responses_answer(reply)

    def error(self, case, **fields):
        """The error that a request ends in, and all that came before it."""
        reply = self.send(case, **fields)
        if reply.status_code != 200:
            return reply.json()["error"], ""
        [error] = [event["error"] for event in events_of(reply) if "error" in event]
        return error, reply.text[: reply.text.index(error["message"])]

    def record(self):
        return eventually(lambda: self.gateway.records)[-1]

    def changes(self):
        return " ".join(name for name in self.record().changes if name in NAMES)

    def _chat_answer(self, reply):
        assert reply.status_code == 200, reply.text
        if self.stream:
            *objects, done = events_of(reply)
            assert done == "[DONE]", done
            assert_valid("CreateChatCompletionStreamResponse", *objects)
        else:
            objects = [reply.json()]
            assert_valid("CreateChatCompletionResponse", *objects)
        choices = [choice for each in objects for choice in each["choices"]]
        deltas = [choice.get("delta", choice.get("message")) for choice in choices]
        calls = {}
        for delta in deltas:
            for position, piece in enumerate(delta.get("tool_calls", ())):
                function = piece["function"]
                call = calls.setdefault(piece["index"] if self.stream else position, [""] * 2)
                call[0] += function.get("name", "")
                call[1] += function["arguments"]
        [reason] = [choice["finish_reason"] for choice in choices if choice["finish_reason"]]
        assert (reason == "tool_calls") == bool(calls)
        return Answer(
            "".join(delta.get("content") or "" for delta in deltas),
            tuple((name, json.loads(arguments)) for name, arguments in calls.values()),
            "".join(delta.get("reasoning_content") or "" for delta in deltas),
            objects[-1]["conversation_id"],
        )


def _responses_answer(reply):
    response = checked(reply)

    def text(kind):
        items = [item for item in response["output"] if item["type"] == kind]
        return "".join(text_of(item["content"], "") for item in items)

    calls = [item for item in response["output"] if item["type"] == "function_call"]
    if "event-stream" in reply.headers["content-type"]:
        deltas = dict.fromkeys(("output_text", "reasoning_text", "function_call_arguments"), "")
        for event in events_of(reply):
            if event["type"].endswith(".delta"):
                deltas[event["type"].split(".")[1]] += event["delta"]
        arguments = "".join(call["arguments"] for call in calls)
        assert list(deltas.values()) == [text("message"), text("reasoning"), arguments]
    return Answer(
        text("message"),
        tuple((call["name"], json.loads(call["arguments"])) for call in calls),
        text("reasoning"),
        response["id"],
    )


@pytest.fixture(params=["chat", "responses", "via-chat"])
def route(request, serve, stream):
    return Route(serve, request.param, stream)
