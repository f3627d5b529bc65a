import json
import subprocess

import openai
import pydantic
import pytest

from deepseek_asgi import GatewayError
from deepseek_asgi.pipeline import structured_output
from deepseek_asgi.repairs.draft import Policy
from deepseek_asgi.repairs.repairer import Repairer
from deepseek_asgi.testing import Reply, ToolCall
from tests.repairs.repairing import accepted, repair
from tests.support.samples import OBJECT, schema_format, tool, user
from tests.support.servers import ASK, changes_of, events_of, eventually

FORMAT = schema_format(OBJECT)
GOOD = '{"part": "bolt"}'


class Part(pydantic.BaseModel):
    name: str = pydantic.Field(pattern="^[a-z]+$")
    parts: list["Part"]


def test_the_sdks_parse_works_after_retries_with_summed_usage(gateway, upstream):
    good = '{"name": "a", "parts": [{"name": "b", "parts": []}]}'
    upstream.script("It is {}", '{"name": "A", "parts": []}', good)
    reply = gateway.openai.chat.completions.parse(
        model="deepseek-chat", messages=ASK, response_format=Part
    )
    assert reply.choices[0].message.parsed == Part(name="a", parts=[Part(name="b", parts=[])])
    assert reply.usage.completion_tokens == 3 + 4 + 7

    first, _, third = (request.body for request in upstream.requests)
    assert first["response_format"] == {"type": "json_object"}
    assert '"^[a-z]+$"' in first["messages"][0]["content"]
    assert third["messages"][-2]["content"] == '{"name": "A", "parts": []}'
    assert 'at /name, "A" does not match' in third["messages"][-1]["content"]

    gateway.chat(conversation_id=reply.conversation_id)
    assert [each["content"] for each in upstream.requests[-1].body["messages"]] == [
        "Hello",
        good,
        "Hello",
    ]


@pytest.mark.parametrize("text", ['{"part": 7}', "   ", ""])
def test_an_answer_that_never_fits_is_an_error(text, gateway, upstream):
    upstream.answer = lambda request: Reply(text)
    reply = gateway.chat(response_format=FORMAT)
    assert (reply.status_code, reply.json()["error"]["code"]) == (502, "schema_mismatch")
    assert (len(upstream.requests), reply.headers["x-should-retry"]) == (3, "false")
    assert changes_of(reply) == ["json-schema", "schema-retry"]


def test_a_wrong_answer_after_a_prefix_is_asked_for_again_as_it_was(gateway, upstream):
    upstream.script('"part": 7}', GOOD.removeprefix("{"))
    messages = [*ASK, {"role": "assistant", "content": "{", "prefix": True}]
    reply = gateway.chat(messages, response_format=FORMAT)
    assert "{" + reply.json()["choices"][0]["message"]["content"] == GOOD
    first, second = upstream.requests
    assert first.body == second.body


def test_in_a_stream_a_wrong_answer_is_an_error_event_in_place_of_the_finish(gateway, upstream):
    upstream.script('{"part": 7}', GOOD)
    with pytest.raises(openai.APIError, match="does not fit"):
        for chunk in gateway.sdk_chat(response_format=FORMAT, stream=True):
            assert chunk.choices[0].finish_reason is None
    assert gateway.streamed_text(response_format=FORMAT) == GOOD


@pytest.mark.parametrize("blank", ["", " \n"])
def test_a_stream_with_no_text_yet_is_asked_again_in_the_same_stream(blank, gateway, upstream):
    upstream.script(Reply(blank, reasoning="Hm. "), Reply(GOOD, reasoning="Again."))
    message, conversation_id = gateway.turn(True, response_format=FORMAT)
    seen = ("assistant", "Hm. Again.", blank + GOOD)
    assert (message.role, message.reasoning_content, message.content) == seen
    [record] = eventually(lambda: gateway.records)
    assert (record.attempts, record.changes) == (2, ("json-schema", "schema-retry"))

    gateway.chat(conversation_id=conversation_id)
    stored = upstream.requests[-1].body["messages"][1]
    assert (stored["role"], stored["reasoning_content"], stored["content"]) == seen


def test_a_stream_that_stays_blank_ends_in_one_error(gateway, upstream):
    upstream.answer = lambda request: Reply("")
    *chunks, last = events_of(gateway.chat(response_format=FORMAT, stream=True))
    assert (last["error"]["code"], len(upstream.requests)) == ("schema_mismatch", 3)
    assert not any(chunk["choices"][0]["finish_reason"] for chunk in chunks)


@pytest.mark.parametrize(
    ("reply", "finish_reason"),
    [
        (Reply('{"pa', finish_reason="length"), "length"),
        (Reply(tool_calls=[ToolCall("stock")]), "tool_calls"),
    ],
)
def test_other_endings_pass_as_they_are(reply, finish_reason, gateway, upstream, stream):
    upstream.script(reply)
    answer = gateway.chat(response_format=FORMAT, tools=[tool(strict=True)], stream=stream)
    last = events_of(answer)[-2] if stream else answer.json()
    assert last["choices"][0]["finish_reason"] == finish_reason
    assert [request.body["tools"] for request in upstream.requests] == [[tool(strict=True)]]


def test_a_schema_cannot_make_us_fetch_or_read(gateway, upstream, host, tmp_path):
    fetched = []

    async def spy(scope, receive, send):
        fetched.append(scope["path"])

    (tmp_path / "schema.json").write_text("{}")
    for place in (
        f"{host(spy, lifespan='off').origin}/schema.json",
        (tmp_path / "schema.json").as_uri(),
    ):
        for keyword in ("$ref", "$schema"):
            schema = {"type": "object", keyword: place}
            reply = gateway.chat(response_format=schema_format(schema))
            assert reply.status_code == (400 if keyword == "$ref" else 200)
            assert gateway.chat(tools=[tool(parameters=schema)]).status_code == 200
    assert not fetched


def test_a_pattern_starts_no_process(gateway, upstream, monkeypatch):
    monkeypatch.setattr(subprocess, "Popen", None)
    upstream.script('".a"', '"a"')
    reply = gateway.chat(response_format=schema_format({"pattern": r"^(?!\.)\S+$"}))
    assert reply.json()["choices"][0]["message"]["content"] == '"a"'


def test_too_costly_a_schema_is_refused_before_the_upstream_is_asked(gateway, upstream):
    schema = {"anyOf": [{"pattern": rf"\p{{L}}{n}"} for n in range(500)]}
    wanted = {"type": "json_schema", "name": "a", "strict": True, "schema": schema}
    request = {"model": "deepseek-flash", "input": "Hello", "text": {"format": wanted}}
    for param, reply in (
        ("response_format", gateway.chat(response_format=schema_format(schema))),
        ("text.format.schema", gateway.http.post("/v1/responses", json=request)),
    ):
        error = reply.json()["error"]
        assert reply.status_code == 400
        assert (error["code"], error["param"]) == ("invalid_json_schema", param)
        assert "100,000 units" in error["message"]
    assert not upstream.requests


@pytest.mark.parametrize(
    ("schema", "answer", "limit"),
    [
        ({"pattern": "^(?=a)(a|bb)*$"}, "a" * 1_000_000, "8,000,000 steps"),
        ({}, "a" * 4_000_000, "4,000,000 characters"),
        ({}, [[]] * 250_001, "500,000 JSON values"),
    ],
    ids=["pattern", "length", "values"],
)
def test_an_answer_that_cannot_be_checked_does_not_pass(schema, answer, limit, gateway, upstream):
    upstream.script(json.dumps(answer))
    reply = gateway.chat(response_format=schema_format(schema))
    assert (reply.status_code, reply.json()["error"]["param"]) == (400, "response_format")
    assert limit in reply.json()["error"]["message"]


def test_a_validation_goes_in_steps_and_is_stopped(monkeypatch):
    monkeypatch.setattr(structured_output, "SLICE_SECONDS", 0)
    schema = {"items": {"allOf": [{"minimum": 0}] * 5000}}
    steps = []
    with pytest.raises(GatewayError, match="takes too long"):
        steps.extend(structured_output.validation_error(schema, json.dumps([1] * 5000)))
    assert len(steps) > 100


def test_with_its_repair_disabled_a_sloppy_output_schema_is_refused():
    repairs = Repairer(Policy(disabled=frozenset({"sloppy-output-schema"})))
    request = {"model": "deepseek-flash", "messages": [user()]}
    with pytest.raises(GatewayError, match="not valid"):
        repair(request | {"response_format": schema_format({"type": "int"})}, repairs=repairs)


def test_json_object_needs_no_magic_word():
    system = {"role": "system", "content": "Be brief."}
    sent = accepted(messages=[system, user()], response_format={"type": "json_object"}).body[
        "messages"
    ]
    assert sent == [
        system,
        {"role": "system", "content": "Give your final answer as JSON."},
        user(),
    ]
    assert not accepted(
        messages=[user("In Json.")], response_format={"type": "json_object"}
    ).changes


@pytest.mark.parametrize(
    ("schema", "value"),
    [
        ({"type": "string", "nullable": True}, None),
        ({"type": "string", "pattern": r"^[\w-\.]+$"}, "a"),
        ({"type": "integer", "minimum": 1, "exclusiveMinimum": True}, 2),
        ({"type": "string", "format": "date-time"}, "2026-01-01T10:00:00"),
    ],
)
def test_sloppy_schemas_take_what_they_mean_and_no_more(schema, value, gateway, upstream):
    root = {"$schema": "http://json-schema.org/draft-07/schema#", "properties": {"a": schema}}
    upstream.script('{"a": []}', json.dumps({"a": value}))
    reply = gateway.sdk_chat(response_format=schema_format(root))
    assert json.loads(reply.choices[0].message.content) == {"a": value}


def test_a_code_fence_is_taken_off_and_reported(gateway, upstream):
    upstream.script(f"```json\n{GOOD}\n```\n")
    reply = gateway.chat(response_format=FORMAT)
    assert reply.json()["choices"][0]["message"]["content"] == GOOD
    assert changes_of(reply) == ["json-schema", "code-fence"]
